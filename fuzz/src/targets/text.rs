//! What users and their tools write: flags, boot scripts, monitor commands and gdb's packets.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::LazyLock;

use hartwell::cli::{self, Invocation, Launch};
use hartwell::commands::Session;
use hartwell::gdb::Server;
use hartwell::inspect::Linux;
use hartwell::machine::Machine;
use hartwell::script::{Script, Setting};

use super::{Target, confine, guest};

/// An argument on each line.
pub const FLAGS: Target = Target {
    name: "flags",
    seeds: || {
        let lines = [
            &guest::every_device(Path::new("flags"), "flags")[..],
            "-M virt,dumpdtb=a -cpu rv64,zba=off,sv48=on -smp 4,sockets=2 -m size=1.5G -kernel k -append x -nographic",
            "-S -bios b -L d -gdb tcp::1234 -d int,exec -dfilter 0x10+4,1..2 -D log -rtc base=2006-06-17T16:01:21",
            "-S -nic user,net=10.1.0.0/16,hostfwd=tcp::22-:22,dnssearch=a.b,mac=02:00:00:00:00:01,id=n -hda h \
             -object filter-dump,id=f,netdev=n,file=p,maxlen=64 -virtfs local,path=s,mount_tag=t,security_model=mapped",
            "-S -chardev socket,id=c,host=::1,port=1,server=on,wait=off -mon c,mode=control -serial telnet::2,server \
             -monitor unix:m,server,nowait -echr 0x14 -semihosting-config enable=on,arg=a,,b -icount shift=3 -name a",
            r#"-S -blockdev {"driver":"qcow2","node-name":"a","file":{"driver":"file","filename":"x"}}
               -device virtio-blk,drive=a,addr=2.0 -global virtio-mmio.force-legacy=false -accel tcg,tb-size=8
               -device loader,addr=0x80000000,data=7,data-len=4 -record r -profile file=p -device virtio-net,help"#,
        ];
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join("\n").into()).into()
    },
    run: |input| {
        let input = confine(input);
        let words: Vec<OsString> = input.split(|&byte| byte == b'\n').map(|it| OsStr::from_bytes(it).into()).collect();
        // JSON has another way to write a slash.
        !has(&input, "\\u") && cli::parse(&words).map_err(|error| format!("{error:#}")).is_ok()
    },
};

pub const SCRIPTS: Target = Target {
    name: "scripts",
    seeds: || {
        let source = "void counts(void) {} void _start(void) { counts(); }";
        guest::compile(Path::new("scripts"), "kernel.elf", source, "-g -Wl,-Ttext=0x80000000");
        let shell = "\u{feff}machine -kernel ${KERNEL} \\\n -m 64M\r\nsymbols kernel.elf\nlogin root 'a b'\n\
            run \"echo $$HOME\" prints '^a+(b|\\d){2}$' status 1 # why\nput kernel.elf tmp/\nget a b\nkey ctrl-c\nsave s";
        vec![include_bytes!("../../../docs/examples/kernel.boot").into(), shell.into()]
    },
    run: |input| {
        let path = Path::new("scripts/fuzz.boot");
        std::fs::write(path, confine(input)).unwrap();
        let flags = |flags: &[OsString]| match cli::parse(flags)? {
            Invocation::Launch(launch) => Ok(launch.config),
            Invocation::Print(text) => Err(std::io::Error::other(text).into()),
        };
        let variables = |name: &str| (name == "KERNEL").then(|| "kernel.elf".into());
        !has(input, "\\u") && Script::read(path, Setting { variables: &variables, flags, seed: None }).is_ok()
    },
};

pub const MONITOR: Target = Target {
    name: "monitor",
    seeds: || {
        let lines = [
            "x/4i 0x1000\nxp /3gx 0x80000000+8*(2-1)\np/c $pc^~1%7\ngva2gpa $sp\nx/2hd -4&0x1008",
            "cpu 1\ninfo registers -a\ninfo cpus\ninfo mem 0x8000000000080000\ntranslate 0 0xa000000000080000",
            "info mtree\ninfo pci\ninfo roms\ninfo traps 3\ncatch\nhelp \"info\"\nsystem_reset\nstop\nwhen",
        ];
        lines.map(Vec::from).into()
    },
    run: |input| {
        let text = String::from_utf8_lossy(input);
        let bare = text.replace(['\\', '"'], "");
        // These commands take paths.
        if ["save", "vm", "dump", "snapshots"].iter().any(|name| bare.contains(name)) {
            return false;
        }
        let (machine, linux) = paused_machine();
        let mut session = Session::new(machine.control(), linux);
        text.lines().filter(|line| session.execute(line).is_err()).count() == 0
    },
};

/// A packet's body on each line.
pub const GDB: Target = Target {
    name: "gdb",
    seeds: || {
        let lines = [
            "qSupported:multiprocess+;swbreak+\n?\nqfThreadInfo\nHg2\ng\np20\nP5=0100000000000000\nqThreadExtraInfo,1",
            "qXfer:features:read:target.xml:0,fff\nm1000,20\nx80000000,9\nM80000000,2:1305\nX80000002,2:}\x03a\nT1\nD",
            "Z0,1004,4;X3,220127\nZ2,80000000,8\nz2,80000000,8\nvCont;s:1\ns\nc\nQqemu.PhyMemMode:1\n!\nvAttach;1\nk",
        ];
        lines.map(Vec::from).into()
    },
    run: |input| {
        // These packets lead to commands that take paths.
        if has(input, "qRcmd") || has(input, "vFile") {
            return false;
        }
        let (machine, linux) = paused_machine();
        let _server = Server::start(PAUSED.gdb.as_ref().unwrap(), machine.control(), linux).unwrap();
        let frame = |body: &[u8]| {
            let sum = body.iter().copied().fold(0, u8::wrapping_add);
            [b"$", body, format!("#{sum:02x}").as_bytes()].concat()
        };
        let (mut client, mut replies) = (UnixStream::connect("gdb.socket").unwrap(), Vec::new());
        // The server may hang up before it has read all.
        let _ = client.write_all(&input.split(|&byte| byte == b'\n').flat_map(frame).collect::<Vec<_>>());
        let _ = client.shutdown(std::net::Shutdown::Write);
        let _ = client.read_to_end(&mut replies);
        replies.starts_with(b"+$")
    },
};

static PAUSED: LazyLock<Launch> = LazyLock::new(|| {
    let mut launch = guest::launch("-S -m 1M -smp 2 -bios none -gdb unix:gdb.socket,server=on,wait=off");
    launch.config.icount = None;
    launch
});

fn paused_machine() -> (Machine, Linux) {
    let machine = Machine::new(&PAUSED.config).unwrap();
    let ram = machine.control().with(|machine| machine.board().ram.clone()).unwrap();
    (machine, Linux::new(ram, None).unwrap())
}

fn has(input: &[u8], text: &str) -> bool {
    input.windows(text.len()).any(|window| window == text.as_bytes())
}
