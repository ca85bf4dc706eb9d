//! The QEMU Machine Protocol.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::lab::{ECHO, Lab, eventually};

pub struct Client {
    socket: BufReader<UnixStream>,
    /// Each as its name, with its reason if it has one.
    events: Vec<String>,
}

impl Client {
    pub fn connect(lab: &Lab, name: &str) -> Self {
        let mut client = Self { socket: BufReader::new(lab.connect(name)), events: Vec::new() };
        assert_eq!(client.message().unwrap()["QMP"]["version"]["qemu"]["major"], 10);
        assert_eq!(client.send(r#"{"execute": "stop"}"#)["error"]["class"], "CommandNotFound");
        client.execute("qmp_capabilities", json!({}));
        client
    }

    fn message(&mut self) -> Option<Value> {
        let line = (&mut self.socket).lines().next()?.unwrap();
        let message: Value = serde_json::from_str(&line).unwrap();
        if let Some(name) = message["event"].as_str() {
            assert!(message["timestamp"]["seconds"].as_u64() > Some(1_700_000_000));
            self.events.push(format!("{name} {}", message["data"]["reason"].as_str().unwrap_or("")).trim().into());
        }
        Some(message)
    }

    fn send(&mut self, text: &str) -> Value {
        self.socket.get_mut().write_all(text.as_bytes()).unwrap();
        std::iter::from_fn(|| self.message()).find(|message| message["event"].is_null()).unwrap()
    }

    #[track_caller]
    pub fn execute(&mut self, name: &str, arguments: Value) -> Value {
        let response = self.send(&json!({"execute": name, "arguments": arguments, "id": [name]}).to_string());
        assert!(response["id"] == json!([name]) && response["error"].is_null(), "{response}");
        response["return"].clone()
    }

    fn last_events(mut self) -> String {
        while self.message().is_some() {}
        self.events.join(", ")
    }
}

#[test]
fn commands_act_and_every_client_hears_of_it() {
    let lab = Lab::with_kernel(ECHO);
    let machine = lab.start(
        "-bios k -S -qmp unix:a,server=on,wait=off -chardev socket,id=b,path=b,server,nowait -mon b,mode=control",
    );
    let (mut client, listener) = (Client::connect(&lab, "a"), Client::connect(&lab, "b"));
    for (command, status) in
        [("stop", "prelaunch"), ("cont", "running"), ("stop", "paused"), ("system_reset", "prelaunch")]
    {
        client.execute(command, json!({}));
        assert_eq!(
            client.execute("query-status", json!({})),
            json!({"status": status, "running": status == "running"})
        );
    }
    client.execute("quit", json!({}));
    let events = "RESUME, STOP, RESET host-qmp-system-reset, SHUTDOWN host-qmp-quit";
    assert_eq!([client.last_events(), listener.last_events()], [events; 2]);
    assert!(machine.finish().status.success());
}

#[test]
fn the_guests_end_is_an_event() {
    for (word, flags, events) in [
        ("0x5555", "", "RESUME, SHUTDOWN guest-shutdown"),
        ("0x7777", "-action reboot=shutdown", "RESUME, SHUTDOWN guest-reset"),
        ("0x3333", "-no-shutdown", "RESUME, SHUTDOWN guest-shutdown, STOP, SHUTDOWN host-signal"),
    ] {
        let lab = Lab::with_kernel(&format!("finish {word}"));
        let machine = lab.start(&format!("-bios k -S -qmp unix:a,server=on {flags}"));
        let mut client = Client::connect(&lab, "a");
        client.execute("cont", json!({}));
        if flags == "-no-shutdown" {
            eventually(|| (client.execute("query-status", json!({}))["status"] == "shutdown").then_some(()));
            machine.signal(rustix::process::Signal::TERM);
        }
        assert_eq!(client.last_events(), events);
        machine.finish().is(0, "");
    }
}

#[test]
fn queries_and_mistakes() {
    let lab = Lab::with_kernel("bnez a0, 1f; print 'y'; 1: wfi; j 1b");
    let _machine =
        lab.start("-bios k -smp 2 -name guest=vm -qmp unix:a,server=on -chardev ringbuf,id=r -serial chardev:r");
    let mut client = Client::connect(&lab, "a");
    assert_eq!(client.execute("query-name", json!({})), json!({"name": "vm"}));
    let cpus = client.execute("query-cpus-fast", json!({}));
    assert!(cpus[1]["cpu-index"] == 1 && cpus[1]["thread-id"].as_u64() > Some(0), "{cpus}");
    let chardev = json!({"label": "compat_monitor0", "filename": "unix:a,server=on", "frontend-open": true});
    assert_eq!(client.execute("query-chardev", json!({}))[0], chardev);
    assert_eq!(
        client.execute("human-monitor-command", json!({"command-line": "p $mhartid", "cpu-index": 1})),
        "0x1\r\n"
    );
    let read = json!({"device": "r", "size": 9, "format": "base64"});
    assert_eq!(eventually(|| Some(client.execute("ringbuf-read", read.clone())).filter(|text| text != "")), "eQ==");
    client.execute("pmemsave", json!({"val": 0x1000, "size": 4, "filename": "a \"b\"\n"}));
    assert_eq!(lab.read("a \"b\"\n"), 0x297_u32.to_le_bytes());
    for (request, class, text) in [
        ("[1]", "GenericError", "must be a JSON object"),
        ("}", "GenericError", "JSON parse error"),
        ("{'execute': 'x'}", "CommandNotFound", "The command x has not been found"),
        ("{'execute': 'qmp_capabilities'}", "CommandNotFound", "already complete"),
        ("{'execute': 'stop', 'arguments': {'a': 1}}", "GenericError", "Parameter 'a' is unexpected"),
        ("{'execute': 'human-monitor-command'}", "GenericError", "Parameter 'command-line' is missing"),
        ("{'execute': 'pmemsave', 'arguments': {'val': 'x'}}", "GenericError", "Invalid parameter type for 'val'"),
    ] {
        let error = &client.send(request)["error"];
        assert!(error["class"] == class && error["desc"].as_str().unwrap().contains(text), "{request}: {error}");
    }
}

#[test]
fn a_client_that_only_writes_and_then_reads_gets_its_answers() {
    let lab = Lab::new();
    let _machine = lab.start("-display none -qmp unix:a,server=on,wait=off");
    for _ in 0..3 {
        let mut socket = lab.connect("a");
        socket.write_all(br#"{"execute":"qmp_capabilities"}{"execute":"query-target"}{"unfinished"#).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        let text = std::io::read_to_string(socket).unwrap();
        assert!(text.ends_with("}}\r\n{\"return\": {}}\r\n{\"return\": {\"arch\": \"riscv64\"}}\r\n"), "{text}");
    }
}
