//! The UART over each kind of character device.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use crate::lab::{ECHO, HARTWELL, Lab, Process, eventually};

#[track_caller]
fn receive(mut peer: impl Read, wanted: &[u8]) {
    let mut seen = vec![0; wanted.len()];
    peer.read_exact(&mut seen).unwrap();
    assert_eq!(seen.escape_ascii().to_string(), wanted.escape_ascii().to_string());
}

/// Has the guest echo some bytes from its prompt on, and end.
#[track_caller]
fn converse(machine: Process, mut peer: impl Read + Write) {
    receive(&mut peer, b">");
    peer.write_all(b"a\x01\xff\r\nq").unwrap();
    receive(peer, b"a\x01\xff\r\n");
    machine.finish().is(3, "");
}

/// Connects to the address that a waiting server names.
fn dial(machine: &mut Process) -> TcpStream {
    let line = machine.error_line();
    let port = line.split_once(":127.0.0.1:").and_then(|(_, rest)| rest.strip_suffix(",server=on\n")).expect(&line);
    TcpStream::connect(format!("127.0.0.1:{port}")).unwrap()
}

#[test]
fn a_server_waits_for_its_client_on_loopback() {
    let lab = Lab::with_kernel(ECHO);
    for flags in ["-serial tcp::0,server", "-serial chardev:a -chardev socket,id=a,port=0,server=on,nodelay=on"] {
        let mut machine = lab.start(&format!("-bios k {flags}"));
        let client = dial(&mut machine);
        converse(machine, client);
    }
    converse(lab.start("-bios k -serial unix:s,server=on"), lab.connect("s"));
    assert!(!lab.path("s").exists());

    let name = lab.path("abstract").display().to_string();
    let machine = lab.start(&format!("-bios k -serial unix:{name},server=on,abstract=on"));
    converse(machine, eventually(|| UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name).unwrap()).ok()));
}

#[test]
fn a_client_connects_or_inherits_its_socket() {
    let (lab, listener) = (Lab::with_kernel(ECHO), TcpListener::bind("127.0.0.1:0").unwrap());
    let machine = lab.start(&format!("-bios k -serial tcp:{}", listener.local_addr().unwrap()));
    converse(machine, listener.accept().unwrap().0);

    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = lab.command(HARTWELL, "-bios k -chardev socket,id=a,fd=0 -serial chardev:a");
    converse(Process::spawn(command.stdin(OwnedFd::from(theirs))), ours);
}

#[test]
fn clients_come_and_go_and_the_log_has_it_all() {
    let lab = Lab::with_kernel(ECHO);
    lab.write("log", "old ");
    let machine =
        lab.start("-bios k -chardev socket,id=a,path=s,server,nowait,logfile=log,logappend=on -serial chardev:a");
    eventually(|| (lab.read("log") == b"old >").then_some(()));
    for text in [b"1", b"2"] {
        let mut client = lab.connect("s");
        client.write_all(text).unwrap();
        receive(client, text);
    }
    lab.connect("s").write_all(b"3q").unwrap();
    machine.finish().is(3, "");
    assert_eq!(lab.read("log"), b"old >123");
}

#[test]
fn telnet_negotiates_and_keeps_commands_from_the_guest() {
    let lab = Lab::with_kernel(ECHO);
    let mut machine = lab.start("-bios k -serial telnet::0,server=on");
    let mut client = dial(&mut machine);
    receive(&mut client, b"\xff\xfb\x01\xff\xfb\x03\xff\xfb\x00\xff\xfd\x00>");
    client.write_all(b"\xff\xfd\x01a\xff\xff\xff\xf3q").unwrap();
    receive(client, b"a\xff\xff\0");
    machine.finish().is(3, "");
}

#[test]
fn named_pipes_files_and_datagrams() {
    let lab = Lab::with_kernel(ECHO);
    lab.sh("mkfifo p.in p.out; printf abq >input");
    let machine = lab.start("-bios k -serial pipe:p");
    let output = File::open(lab.path("p.out")).unwrap();
    lab.write("p.in", "xq");
    receive(output, b">x");
    machine.finish().is(3, "");

    lab.run("-bios k -chardev file,id=a,path=output,input-path=input -serial chardev:a").is(3, "");
    assert_eq!(lab.read("output"), b">ab");

    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    let machine = lab.start(&format!("-bios k -serial udp:{}", peer.local_addr().unwrap()));
    let (mut prompt, datagrams) = ([0], [&b""[..], b"q"]);
    let (_, guest) = peer.recv_from(&mut prompt).unwrap();
    assert!(prompt == *b">" && datagrams.iter().all(|datagram| peer.send_to(datagram, guest).is_ok()));
    machine.finish().is(3, "");
}

#[test]
fn a_pty_is_named_and_serves_whoever_opens_it() {
    let lab = Lab::with_kernel(ECHO);
    let mut machine = lab.start("-bios k -chardev pty,id=a,path=link,logfile=log -serial chardev:a");
    let line = machine.until(" (label a)\n");
    assert_eq!(std::fs::read_link(lab.path("link")).unwrap().to_str(), line.strip_prefix("char device redirected to "));
    eventually(|| std::fs::read(lab.path("log")).ok().filter(|log| log == b">"));
    for text in ["1\r", "2\nq"] {
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let mut terminal = File::from(rustix::fs::open(lab.path("link"), flags, rustix::fs::Mode::empty()).unwrap());
        terminal.write_all(text.as_bytes()).unwrap();
        // The prompt has reached the log, and may or may not have found the terminal open.
        let mut seen = Vec::new();
        while !seen.ends_with(&text.as_bytes()[..2]) {
            seen.push(0);
            terminal.read_exact(seen.last_chunk_mut::<1>().unwrap()).unwrap();
        }
    }
    machine.finish().is(3, "");
    assert!(lab.read("log") == b">1\r2\n" && !lab.path("link").is_symlink());
}

#[test]
fn a_refusal_names_the_device_and_loses_nothing() {
    let lab = Lab::with_kernel(ECHO);
    lab.write("precious", "data");
    for (flags, message) in [
        ("-serial unix:precious,server=on", "not a socket"),
        ("-serial file:precious -qmp unix:gone", "cannot connect to unix:gone"),
        ("-serial pipe:gone", "mkfifo"),
        ("-chardev socket,id=a,fd=99", "chardev 'a'"),
        ("-serial stdio -monitor stdio", "both use stdio"),
        ("-chardev file,id=a,path=precious -serial chardev:a -mon a", "mux=on"),
    ] {
        lab.run(&format!("-bios k {flags}")).is_refusal(&[message]);
    }
    assert_eq!(lab.read("precious"), b"data");
}

#[test]
fn a_signal_ends_the_wait_for_a_client() {
    let lab = Lab::with_kernel(ECHO);
    let mut machine = lab.start("-bios k -serial unix:s,server=on -qmp stdio");
    machine.until("\n");
    machine.signal(rustix::process::Signal::TERM);
    machine.finish().is(0, "");
}
