//! Guests that make the host wait for ever, or give it endless work.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use crate::ENDINGS;
use crate::lab::{HARTWELL, Lab, Process, eventually};

const MACROS: &str = r#"
    .macro host operation, first, second, third
        lla a1, block
        sd \first, 0(a1); sd \second, 8(a1); sd \third, 16(a1)
        li a0, \operation
        .balign 16; .option push; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop
    .endm
    .macro open name, mode
        lla t0, 7f; li t1, \mode; li t2, 32
        host 1, t0, t1, t2
        j 8f; 7: .asciz "\name"; .balign 4, 0; 8:
    .endm
    .option norvc
    j start; .balign 8; block: .zero 24; start:
"#;

#[test]
fn a_user_can_quit_while_the_guest_waits_for_the_host() {
    let write = "mv s0, a0; 1: li t1, 0x80000000; li t2, 1 << 20; host 5, s0, t1, t2; j 1b";
    let stalls = [
        "open pipe, 4".into(),
        "open pipe, 0; li t2, 1; host 6, a0, a1, t2".into(),
        format!("open pipe, 2; {write}"),
        format!("open \":tt\", 4; {write}"),
        format!("open \":tt\", 8; {write}"),
        "1: li t0, 'x'; host 3, t0, zero, zero; j 1b".into(),
        r#"lla t0, 1f; li t1, 14; host 0x12, t0, t1, zero; j .; 1: .ascii "exec sleep 100""#.into(),
        "1: print 'x'; j 1b".into(),
        "1: li t0, 0x101100; lw t0, 0(t0); j 1b".into(),
        "csrw mtvec, zero; unimp".to_string(),
    ];
    std::thread::scope(|scope| {
        for stall in &stalls {
            scope.spawn(move || {
                let lab = Lab::with_kernel(&format!("{MACROS} open started, 4\n{stall}\nj ."));
                lab.sh("mkfifo pipe");
                ENDINGS.into_iter().for_each(|end| quits(&lab, end, stall));
            });
        }
    });
}

/// Standard output and error are a pipe that is full, and that nobody reads.
fn quits(lab: &Lab, end: fn(&mut Process), stall: &str) {
    let (_reader, mut writer) = std::io::pipe().unwrap();
    let size = rustix::pipe::fcntl_setpipe_size(&writer, 1).unwrap();
    writer.write_all(&vec![0; size]).unwrap();
    let mut command = lab.command(HARTWELL, "-bios k -nographic -semihosting -d guest_errors");
    let mut machine = Process::spawn(command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer));
    eventually(|| std::fs::remove_file(lab.path("started")).ok());
    // An ending that comes before the stall would pass too, but prove less.
    std::thread::sleep(Duration::from_millis(400));
    end(&mut machine);
    assert!(machine.finish().status.success(), "{stall}");
}

#[test]
fn a_semihosting_call_moves_no_more_than_ram_holds() {
    // From 4 GiB on, every megapage of the address space is the same one, which has no zero.
    let code = format!(
        "{MACROS} open sink, 4
        mv s0, a0
        li t0, 0x80200000; li t1, 0x80400000; li t2, -1; 1: sd t2, 0(t0); addi t0, t0, 8; bne t0, t1, 1b
        li t0, 0x80100000; li t1, 0x80101000; li t2, 0x80101000 >> 2 | 1; li t3, 0x80200000 >> 2 | 0xc7
        1: sd t2, 0(t0); li t4, 4096; add t4, t4, t0; sd t3, 0(t4); addi t0, t0, 8; bne t0, t1, 1b
        li t0, 0x80100000; li t1, 0x80000000 >> 2 | 0xcf; sd t1, 16(t0); li t1, 0xcf; sd t1, 0(t0)
        li t0, -1; csrw pmpaddr0, t0; csrwi pmpcfg0, 31; li t0, 8 << 60 | 0x80100; csrw satp, t0
        li t0, 1 << 11; csrs mstatus, t0; lla t0, 1f; csrw mepc, t0; mret
        1: li t1, 1 << 32; li t2, 1 << 37; host 5, s0, t1, t2
        li t0, (1 << 37) - (6 << 20); bne a0, t0, 2f
        li a0, 4; li a1, 1 << 32; .balign 16; slli zero, zero, 31; ebreak; srai zero, zero, 7
        finish; 2: finish 0x13333"
    );
    let lab = Lab::with_kernel(&code);
    lab.run("-bios k -m 6M -chardev file,id=c,path=text -semihosting-config enable=on,chardev=c").is(0, "");
    assert_eq!([lab.read("sink").len(), lab.read("text").len()], [6 << 20; 2]);
}

#[test]
fn semihosting_leaves_descriptors_for_the_rest() {
    let lab = Lab::with_kernel(&format!("{MACROS} 1: open k, 0\nbltz a0, 2f; print 'x'; j 1b; 2: finish"));
    let mut shell = lab.command("sh", "-c");
    shell.args([r#"ulimit -n 64; exec "$0" -bios k -semihosting -serial stdio"#, HARTWELL]);
    Process::spawn(&mut shell).finish().is(0, "xxxxxxxx");
}
