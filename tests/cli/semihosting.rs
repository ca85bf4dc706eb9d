//! Semihosted programs.

use crate::lab::{HARTWELL, Lab, Process};

const CALL: &str = ".balign 16; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7";

#[test]
fn a_c_program_has_a_console_files_arguments_time_and_a_status() {
    let lab = Lab::new();
    lab.write("program.c", include_str!("../guests/semihosted.c"));
    lab.sh(
        "riscv64-linux-gnu-gcc -O2 -nostdlib -static -mcmodel=medany -Wl,-Ttext=0x80000000,--no-relax program.c -o k",
    );
    let chardev = "-chardev stdio,id=c,mux=on -semihosting-config enable=on,chardev=c,arg=a,,b,arg=c -monitor none";
    for (flags, line, stdout, stderr) in [("-semihosting -append x", "k x", "", "?21!"), (chardev, "a,b c", "?21", "!")]
    {
        let mut machine = lab.start(&format!("-bios none -kernel k -nographic -serial none -monitor none {flags}"));
        assert_eq!(machine.until(line), "");
        machine.send("12");
        let outcome = machine.finish();
        outcome.is(42, stdout);
        assert!(outcome.stderr == stderr && lab.read("new") == b"one two" && !lab.path("big").exists(), "{outcome:?}");
    }
}

#[test]
fn only_the_sequence_is_a_call_and_only_where_it_is_allowed() {
    let user = "li t0, -1; csrw pmpaddr0, t0; csrwi pmpcfg0, 31; lla t0, 2f; csrw mepc, t0; mret; 2:";
    for (before, call, reason, flags, status) in [
        ("", CALL, 0x20026, "-semihosting", 7),
        ("", CALL, 0x20023, "-semihosting", 1),
        ("", CALL, 0x20026, "", 9),
        ("", CALL, 0x20026, "-semihosting-config enable=off", 9),
        ("", ".option norvc; ebreak; srai zero, zero, 7", 0x20026, "-semihosting", 9),
        (user, CALL, 0x20026, "-semihosting", 9),
        (user, CALL, 0x20026, "-semihosting-config userspace=on", 7),
    ] {
        let code = format!("lla t0, 1f; csrw mtvec, t0; {before} li a0, 0x18; lla a1, 3f; {call}; j .");
        let lab = Lab::with_kernel(&format!("{code}; .option rvc; .balign 4; 1: finish 0x95555; 3: .quad {reason}, 7"));
        lab.run(&format!("-bios k {flags}")).is(status, "");
    }
}

#[test]
fn output_keeps_its_order_and_a_wait_for_input_can_be_ended() {
    let round = format!("print 'u'; li a0, 3; lla a1, 2f; {CALL}");
    let lab = Lab::with_kernel(&format!(".rept 20; {round}; .endr; li a0, 7; {CALL}; finish 0x95555; 2: .byte 's'"));
    let mut command = lab.command("sh", "-c");
    command.args([r#"exec "$0" -bios k -semihosting -serial stdio 2>&1"#, HARTWELL]);
    let mut machine = Process::spawn(command.stdin(std::process::Stdio::piped()));
    machine.expect(&"us".repeat(20));
    machine.signal(rustix::process::Signal::TERM);
    assert!(machine.finish().status.success());
}
