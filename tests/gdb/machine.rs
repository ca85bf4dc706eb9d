//! What a user of gdb sees of a machine.

use crate::Bench;

/// A timer interrupt is pending and enabled from `armed` on. Its handler counts in `s1`, and others' in `s2`.
const TRAPS: &str = "
    la t0, handler; csrw mtvec, t0
    li t0, 0x2004000; sd zero, (t0)
    li t0, 0x80; csrw mie, t0
    arming: csrsi mstatus, 8
    armed: nop
    call: ecall
    fault: ld t1, 8(zero)
    done: finish
    .balign 4
    handler: csrr t0, mcause
    bltz t0, timer
    addi s2, s2, 1; csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0; mret
    timer: addi s1, s1, 1; csrw mie, zero; mret";

/// Enters S-mode at `high`'s alias, with RAM at 0xffffffff80000000 and, never accessed, at 0x40000000.
pub const PAGING: &str = "
    li t0, -1; csrw pmpaddr0, t0; csrwi pmpcfg0, 31
    la t0, root; srli t0, t0, 12; li t1, 8 << 60; or t0, t0, t1; csrw satp, t0
    li t0, 1 << 11; csrs mstatus, t0
    li t0, 0xffffffff80000100; csrw mepc, t0; mret
    .org 0x100
    high: nop; j high
    .org 0x200
    secret: .quad 0x1122334455667788
    .org 0x1000
    root: .quad 0, 0x20000003; .fill 508, 8, 0; .quad 0x200000cf, 0";

#[test]
fn two_harts_are_threads_with_breakpoints_registers_and_calls() {
    let bench = Bench::pair();
    bench.gdb(
        "info threads => Thread 1.1 (CPU#0 => Thread 1.2 (CPU#1
        x/i $pc => 0x1000: => auipc
        break count if i == 70000
        continue => Thread 1 hit Breakpoint 1, count (i=70000)
        print total => = 2449965000
        backtrace => #0  count => #1  => in main (hart=0)
        print scale(1.5, 4) => = 6
        print $priv => = 3
        print $mscratch = 0x1234
        print $fs1.double = 2.5
        print $minstret = 1000
        maintenance flush register-cache
        print/x $mscratch => = 0x1234
        print $fs1 => double = 2.5
        print $minstret => = 1000
        info all-registers => fcsr => satp => pmpaddr15 => !Could not fetch
        hbreak reply
        continue => Thread 2 hit Breakpoint 2, reply (value=6)
        print $mhartid => = 1
        print $mscratch => = 0
        set variable value = 41
        continue => exited with code 052",
    );
    bench.emulator.finish().is(42, "");
}

#[test]
fn watchpoints_report_the_instruction_on_any_hart() {
    Bench::pair().gdb(
        "tbreak count if i == 50000
        continue
        watch total
        continue => Old value = 1249975000 => New value = 1250025000
        x/i $pc - 2 => sd
        delete
        rwatch limit
        continue => Value = 100000 => main (hart=0)
        delete
        watch answer
        continue => Thread 2 hit Hardware watchpoint => New value = 7 => reply",
    );
}

#[test]
fn a_watched_access_has_not_happened_and_its_neighbours_pass() {
    let code = "la s0, word; li t0, 1
        sb t0, -1(s0); sb t0, 4(s0); lw t1, (s0)
        sd t0, -7(s0); straddled: amoadd.w t1, t0, (s0)
        added: finish
        .balign 4096; .quad 0; word: .word 5, 0";
    Bench::assembly(code, "-S").gdb(
        "watch *(int *)&word
        continue => Old value = 5 => New value = 0 => straddled
        delete
        awatch *(int *)&word
        continue => New value = 1 => added
        continue => exited normally",
    );
}

#[test]
fn a_step_follows_an_exception_and_takes_no_interrupt() {
    Bench::assembly(TRAPS, "-S").gdb(
        "tbreak *arming
        continue
        set $start = $time
        shell sleep 0.1
        maintenance flush register-cache
        print $time - $start => = 0
        stepi => armed
        stepi => call
        stepi => handler
        print $mcause => = 11
        print $s1 => = 0
        tbreak *done
        continue
        print {$s1, $s2} => = {1, 2}",
    );
}

#[test]
fn stepping_by_breakpoints_takes_no_interrupt_either() {
    Bench::assembly(TRAPS, "-S").gdb(
        "set osabi GNU/Linux
        tbreak *arming
        continue
        stepi => armed
        stepi => call
        print $s1 => = 0",
    );
}

#[test]
fn a_line_that_waits_for_another_hart_can_be_stepped() {
    for setting in ["range-stepping on", "range-stepping off", "osabi GNU/Linux"] {
        Bench::pair().gdb(&format!("set {setting}\ntbreak ask\ncontinue\nnext => 0x3333\nprint answer => = 7"));
    }
}

#[test]
fn next_stops_where_a_longjmp_leaves_the_call_also_in_a_replay() {
    let source = include_str!("../guests/debug/leap.c");
    let lab = Bench::compile("leap.c", source);
    lab.run("-nographic -bios none -kernel k -record tape").is(0, "");
    let replay = Bench { emulator: lab.start("replay tape -S -gdb unix:gdb,server=on,wait=off"), lab };
    replay.connect();
    for bench in [Bench::start(Bench::compile("leap.c", source), "-S"), replay] {
        bench.gdb(
            "tbreak main
            continue => caught()
            next => !stopped => setjmp(outer)
            next => thrown()
            next => Program stopped => in main () => setjmp(outer)
            next => setjmp(outer)
            next => thrown()
            break finish
            continue => Breakpoint 2, finish",
        );
    }
}

#[test]
fn deterministic_mode_can_be_debugged_too() {
    Bench::pair_with("-icount 0").gdb(
        "tbreak count if i == 70000
        continue => count (i=70000)
        tbreak ask
        continue => ask
        next => 0x3333
        continue => exited with code 07",
    );
}

#[test]
fn scheduler_locking_holds_the_other_hart() {
    Bench::pair().gdb(
        "set scheduler-locking on
        tbreak ask
        continue => ask
        stepi 50
        print laps => = 0
        thread 2 => 0x0000000000001000
        set scheduler-locking off
        continue => exited with code 07",
    );
}

#[test]
fn memory_is_virtual_or_physical_and_reading_leaves_no_trace() {
    Bench::assembly(PAGING, "-S").gdb(
        "break *0xffffffff80000100
        continue => Breakpoint 1, 0xffffffff80000100
        print $priv => = 1
        x/gx 0x40000200 => 0x1122334455667788
        set *(char *)0x40000200 = 0x99
        x/gx 0x80000200 => Cannot access memory
        x/gx 0xffffffff80001008 => 0x0000000020000003
        monitor info mem => 0000000040000000 0000000080000000 0000000040000000 r------ => ffffffff80000000 => rwx--ad
        monitor translate 0x40000200 => Sv39 => level 2: entry at 0x80001008 => 0x40000200 -> 0x80000200
        monitor translate 0x5000 => faults: the entry is not valid
        monitor gva2gpa $pc => gpa: 0x80000100
        monitor info traps => hart 0: no traps
        maintenance packet Qqemu.PhyMemMode:1 => OK
        x/gx 0x80000200 => 0x1122334455667799
        x/bx 0x10000000 => Cannot access memory",
    );
}

#[test]
fn the_monitor_stops_on_a_trap_and_decodes_the_last_ones() {
    Bench::assembly(TRAPS, "-S").gdb(
        "monitor catch nonsense => is not a trap cause => load-page-fault
        monitor catch faults machine-timer => catching => load-access-fault => machine-timer
        continue => Hart 0 took machine-timer (interrupt 7) => handler
        continue => load-access-fault (exception 5) => tval 0x8, M -> M => handler
        info symbol $mepc => fault
        monitor info traps 2 => !machine-timer => machine-ecall => load-access-fault
        monitor catch off => catching nothing
        monitor frobnicate => unknown command
        monitor translate => usage: translate ADDRESS
        continue => exited normally",
    );
}

#[test]
fn gdb_attaches_again_loads_another_program_and_kills() {
    let mut bench = Bench::assembly("print 'a'; spin: addi s0, s0, 1; j spin", "");
    bench.lab.elf("other", "_start: print 'b'; end: j end", "-static -Wl,-N,-Ttext=0x80000000,--build-id=none");
    bench.emulator.expect("a");
    bench.gdb(
        "set $before = $s0
        break *spin
        python while gdb.parse_and_eval('$s0 == $before'): gdb.execute('detach'); gdb.execute('target remote gdb')
        print $s0 > $before => = 1
        delete
        file other
        load => Start address 0x0000000080000000
        break *end
        continue => in end
        kill => killed",
    );
    bench.emulator.finish().is(0, "ab");
}

#[test]
fn an_extended_session_restarts_the_machine_and_says_what_is_missing() {
    let bench = Bench::assembly("print 'a'; end: j end", "-S");
    bench.gdb(
        "disconnect
        target extended-remote gdb
        break *end
        continue => end
        run => Breakpoint 1, => in end
        attach 100 => failed",
    );
    bench.gdb("monitor ps => no Linux kernel\nkill");
    let outcome = bench.emulator.finish();
    outcome.is(0, "aa");
    assert!(outcome.stderr.contains("gdb: there is no Linux kernel"), "{outcome:?}");
}
