//! The server on the wire.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::Bench;
use crate::lab::Lab;
use crate::machine::PAGING;

struct Wire(BufReader<UnixStream>);

impl Wire {
    fn new(bench: &Bench) -> Self {
        Self(BufReader::new(bench.connect()))
    }

    fn raw(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    fn send(&mut self, body: &str) {
        self.raw(format!("${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add)).as_bytes());
    }

    fn reply(&mut self) -> String {
        let mut body = Vec::new();
        self.0.skip_until(b'$').unwrap();
        self.0.read_until(b'#', &mut body).unwrap();
        self.0.read_exact(&mut [0; 2]).unwrap();
        String::from_utf8_lossy(&body[..body.len() - 1]).into()
    }

    fn ask(&mut self, body: &str) -> String {
        self.send(body);
        self.reply()
    }
}

#[test]
fn an_interrupt_stops_harts_that_sleep_or_step_forever() {
    let mut bench = Bench::assembly("j 1f; j .; 1: bnez a0, 2f; print 'z'; 2: wfi; j 2b", "-smp 2 -S");
    let mut wire = Wire::new(&bench);
    wire.send("c");
    bench.emulator.expect("z");
    std::thread::sleep(Duration::from_millis(100));
    wire.raw(b"\x03");
    assert!(wire.reply().starts_with("T02"));
    assert_eq!(wire.ask("P20=0200008000000000"), "OK");
    wire.send("vCont;r80000002,80000004:1;c");
    wire.raw(b"\x03");
    assert!(wire.reply().starts_with("T02"));
}

#[test]
fn an_unmapped_address_cannot_be_read_but_takes_a_breakpoint() {
    let bench = Bench::assembly(PAGING, "-S");
    let mut wire = Wire::new(&bench);
    assert!(wire.ask("mffffffff80000100,4").starts_with('E'));
    assert_eq!(wire.ask("Z0,ffffffff80000100,2"), "OK");
    assert!(wire.ask("c").contains("swbreak"));
    assert_eq!(wire.ask("xffffffff80000202,4"), "bfUD3");
    assert_eq!(wire.ask("p20"), "00010080ffffffff");
    assert_eq!(wire.ask("p383"), "0000000000000000", "mcause");
    assert!(wire.ask("s").contains("20:02010080ffffffff"), "a step leaves a breakpoint");
}

#[test]
fn malformed_packets_end_neither_the_session_nor_the_machine() {
    let bench = Bench::assembly("finish", "-smp 2 -S");
    let mut wire = Wire::new(&bench);
    wire.raw(b"junk$g#00");
    wire.raw(&[b'$'; 3]);
    wire.raw(&vec![b'x'; 1 << 20]);
    wire.raw(b"#zz");
    assert_eq!(wire.ask("Hg2"), "OK");
    for bad in "m m, mzz,1 M0,1:zz G00 P20=00 P1041=0200000000000000 p1000 Hg9 Z0,1 Z0,0,2;X9,00 Z2,0,0 z0,0,2 vCont;q \
        vCont; vCont;s:9 vCont;t T-1 qXfer:features:read:other.xml:0,1 qXfer:auxv:read::0,1 qGetTLSAddr:1,0,0 X0,1:}"
        .split_whitespace()
    {
        assert!(wire.ask(bad).starts_with('E'), "{bad}");
    }
    assert_eq!(wire.ask("pf55"), "0100000000000000", "mhartid");
    assert!(wire.ask("m80000000,ffffffffffffffff").len() <= 0x20000);

    let mut random = fastrand::Rng::with_seed(4);
    let starts = "m M X p P G H Hg Hc T Z0, Z2, z1, qRcmd, qXfer:features:read:target.xml: vFile:pread: vFile:open: qSupported: qSymbol: qThreadExtraInfo,";
    let starts: Vec<_> = starts.split(' ').collect();
    let pieces = ["0", "1", "-1", "f", "ffffffffffffffff", ",", ",", ":", ";", "=", "p", ".", "X", "}"];
    for _ in 0..5000 {
        let tail: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        wire.send(&format!("{}{tail}", starts[random.usize(..starts.len())]));
        wire.send("qqemu.Supported");
        while wire.reply() != "PhyMemMode" {}
    }
    drop(wire);
    assert_eq!(Wire::new(&bench).ask("vCont;c"), "W00");
}

#[test]
fn a_dropped_connection_leaves_no_breakpoint_or_lock() {
    let code = "beqz a0, .; get t0; la t1, word; sw t0, (t1); finish; .balign 4; word: .word 0";
    let mut bench = Bench::assembly(code, "-smp 2 -S");
    let mut wire = Wire::new(&bench);
    assert_eq!(wire.ask("Z2,80000000,1000"), "OK");
    assert_eq!(wire.ask("Z0,80000002,2"), "OK");
    wire.send("vCont;c:1");
    drop(wire);
    bench.emulator.child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    bench.emulator.finish().is(0, "");
}

#[test]
fn a_bad_address_is_refused_at_once() {
    let (lab, taken) = (Lab::with_kernel("finish"), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port();
    for more in ["", ",process=ls"] {
        lab.run(&format!("-kernel k -gdb tcp::{port}{more}")).is_refusal(&["-gdb", &port.to_string(), "in use"]);
    }
    lab.run("-kernel k -gdb tcp::x").is_refusal(&["-gdb", "not a port"]);
    lab.run("-kernel k -gdb tcp::1,process=").is_refusal(&["-gdb", "file name"]);
    lab.run("-kernel k -gdb file:x").is_refusal(&["-gdb", "socket"]);
}
