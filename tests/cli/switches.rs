//! The loader device, the clock, the logs, and the emulator as a process.

use std::time::SystemTime;

use serde_json::json;

use crate::lab::{HARTWELL, Lab, Process, eventually};
use crate::qmp::Client;

/// Prints the string at 0x80300000.
const SHOW: &str = "li s0, 0x80300000; 1: lbu a0, 0(s0); beqz a0, 2f; put a0; addi s0, s0, 1; j 1b; 2: finish";

#[test]
fn the_loader_places_files_and_values() {
    let lab = Lab::with_kernel(SHOW);
    lab.write("text", "raw");
    lab.sh("riscv64-linux-gnu-objcopy -I binary -O ihex --change-addresses 0x80300000 text hex");
    lab.elf("elf", "_start: .ascii \"elf\"", "-static -Wl,-Ttext=0x80300000");
    let header = [0x2705_1956, 0, 0, 2, 0x8030_0000, 0x8030_0000, 0, 0].map(u32::to_be_bytes).concat();
    lab.write("uimage", [&header[..], &[0; 32], b"ui"].concat());
    for (loader, text) in [
        ("file=text,addr=0x80300000", "raw"),
        ("file=hex", "raw"),
        ("file=elf,addr=0x80400000", "elf"),
        ("file=uimage", "ui"),
        ("file=elf,addr=0x80300000,force-raw=on", "\x7fELF\x02\x01\x01"),
        ("addr=0x80300000,data=0x616263,data-len=2", "cb"),
        ("addr=0x80300000,data=0x616263,data-len=3,data-be=on", "abc"),
    ] {
        lab.run(&format!("-bios k -device loader,{loader}")).is(0, text);
    }
    for (loader, message) in [
        ("file=text", "addr="),
        ("file=text,addr=0x80000002", "overlap -bios k"),
        ("file=text,addr=0x87fffffe", "RAM is"),
        ("addr=0,data=1,data-len=1", "not in RAM"),
        ("addr=0x80000000,cpu-num=1", "no hart 1"),
    ] {
        lab.run(&format!("-bios k -device loader,{loader}")).is_refusal(&["-device loader", message]);
    }
}

#[test]
fn the_loader_supplies_the_kernel_or_starts_a_hart() {
    let lab = Lab::with_kernel("print 'y'; finish");
    lab.raw("idle", "1: wfi; j 1b");
    for flags in [
        "-device loader,file=k,addr=0x80200000",
        "-device loader,file=k,addr=0x80000000 -bios none",
        "-device loader,file=k,addr=0x80001000,cpu-num=0",
        "-bios idle -smp 2 -device loader,file=k,addr=0x80001000 -device loader,addr=0x80001000,cpu-num=1",
    ] {
        lab.run(flags).is(0, "y");
    }
}

#[test]
fn the_aclint_interrupts_supervisors() {
    let code = "lla t0, 2f; csrw mtvec, t0; li t0, 0x2f00000; li t1, 1; sw t1, 0(t0)
        1: csrr t1, sip; csrr t1, mip; andi t1, t1, 2; beqz t1, 1b; finish; .balign 4; 2: finish 0x95555";
    let lab = Lab::with_kernel(code);
    lab.run("-bios k -M virt,aclint=on").is(0, "");
    lab.run("-bios k -M virt,aclint=off").is(9, "");
}

#[test]
fn the_clock_starts_where_it_is_told() {
    let code = "li s0, 0x101000; lwu a0, 0(s0); lwu a1, 4(s0); slli a1, a1, 32; or a0, a0, a1
        li a1, 1000000000; divu a0, a0, a1; .rept 8; put a0; srli a0, a0, 8; .endr; finish";
    let lab = Lab::with_kernel(code);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (rtc, wanted) in
        [("base=utc", now), ("base=localtime", now + 5 * 3600), ("base=2006-06-17,clock=vm", 1_150_502_400)]
    {
        let mut command = lab.command(HARTWELL, &format!("-bios k -serial file:time -rtc {rtc}"));
        Process::spawn(command.env("TZ", "XXX-5")).finish().is(0, "");
        let seen = u64::from_le_bytes(lab.read("time").try_into().unwrap());
        assert!((wanted..wanted + 600).contains(&seen), "{rtc}: {seen}");
    }
}

#[test]
fn the_logs_show_resets_code_and_traps() {
    let lab = Lab::with_kernel(
        "lla t0, 1f; csrw mtvec, t0; li s0, 3; 2: addi s0, s0, -1; bnez s0, 2b; ld a0, 8(zero); .balign 4; 1: finish",
    );
    let log = |flags| lab.run(&format!("-bios k {flags}")).stderr;
    assert!(log("-d cpu_reset").starts_with("CPU Reset (CPU 0)\n pc       0000000000001000\n"));
    let trap = "riscv_cpu_do_interrupt: hart:0, async:0, cause:0000000000000005, epc:0x0000000080000012, \
        tval:0x0000000000000008, desc=fault_load\n";
    assert_eq!(log("-d int"), trap);
    assert!(log("-d guest_errors").starts_with("Invalid read at addr 0x8, size 8"));
    let listing = log("-d in_asm");
    assert!(
        listing.contains("\n0x00001000:  00000297          auipc") && listing.matches("0x8000000e:").count() == 1,
        "{listing}"
    );
    assert_eq!(log("-d exec,nochain -accel tcg,one-insn-per-tb=on -dfilter 0x8000000e+2").lines().count(), 3);
    assert!(log("-d cpu -singlestep -dfilter 0x80000010..0x80000010").contains(" x8/s0    0000000000000001"));
}

#[test]
fn a_daemon_is_ready_when_its_parent_exits() {
    let lab = Lab::with_kernel("1: wfi; j 1b");
    lab.run("-bios gone -daemonize -pidfile pid").is_refusal(&["gone"]);
    lab.run("-bios k -daemonize -nographic").is_refusal(&["-display none"]);
    lab.run("-bios k -daemonize -pidfile pid -name vm,process=title -qmp unix:qmp,server,nowait").is(0, "");
    let (listens, pid) = (lab.path("qmp").exists(), std::fs::read_to_string(lab.path("pid")).unwrap_or_default());
    let title = std::fs::read_to_string(format!("/proc/{}/comm", pid.trim_end()));
    let second = lab.run("-bios k -pidfile pid");
    Client::connect(&lab, "qmp").execute("quit", json!({}));
    assert!(listens && title.unwrap() == "title\n");
    second.is_refusal(&["-pidfile pid", "another"]);
    eventually(|| (!lab.path("pid").exists()).then_some(()));
}

#[test]
fn firmware_is_found_in_the_named_folders() {
    let lab = Lab::with_kernel("print 'y'; finish");
    lab.sh("mkdir folder; cp k folder/firmware");
    lab.run("-bios firmware -L nowhere -L folder").is(0, "y");
    lab.run("-bios firmware").is_refusal(&["-bios firmware"]);
}
