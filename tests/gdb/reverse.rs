//! Going backwards through a recording of `tests/guests/debug/race.c`.

use crate::Bench;

const RACE: &str = include_str!("../guests/debug/race.c");

fn replay(flags: &str) -> Bench {
    let lab = Bench::compile("race.c", RACE);
    lab.run("-nographic -bios none -kernel k -smp 2 -seed 1 -record tape").is(7, "");
    let bench = Bench { emulator: lab.start(&format!("replay tape -S -gdb unix:gdb,server=on,wait=off {flags}")), lab };
    bench.connect();
    bench
}

#[test]
fn a_watchpoint_leads_back_to_the_racing_store() {
    let bench = replay("");
    bench.gdb(
        "reverse-continue => No more reverse-execution history
        break corrupted
        continue => Thread 1 hit Breakpoint 1, corrupted
        watch -l shared.balance
        reverse-continue => Thread 2 hit Hardware watchpoint 2 => Old value = 5000001 => New value = 0 => put (slot=8
        x/i $pc => sd
        continue => Old value = 0 => New value = 5000001
        reverse-stepi => Old value = 5000001 => New value = 0
        delete
        reverse-finish => in main (hart=1)
        print i => = 2500000
        reverse-next 2
        print i => = 2499999
        reverse-step => put (slot=7, value=4999999)
        print shared.balance = 4 => Cannot access memory
        print $a0 = 12345 => Could not write register
        monitor system_reset => a replay cannot be changed
        break put if value == 21
        reverse-continue => put (slot=2, value=21)
        reverse-continue => No more reverse-execution history
        print/x $pc => = 0x1000
        delete
        continue => The recording ends here => No more reverse-execution history
        detach",
    );
    bench.emulator.finish().is(7, "");
}

#[test]
fn a_position_is_the_same_from_either_side() {
    let bench = replay("-checkpoints 0");
    let same = "maintenance flush register-cache\nprint $pc == $p && $minstret == $n && $a5 == $a => = 1";
    bench.gdb(&format!(
        "monitor goto 50000000 => position 50000000,
        maintenance flush register-cache
        print ($p = $pc, $n = $minstret, $a = $a5)
        monitor goto 90000000 => position 90000000,
        monitor goto 50000000
        {same}
        stepi 30
        reverse-stepi 30
        {same}
        monitor goto 3 => position 3,
        monitor when => position 3,
        monitor goto 99999999999 => the recording has positions 0 to
        monitor info replay => checkpoints in 0 MiB"
    ));
}

#[test]
fn a_debugger_does_not_change_a_run_that_is_being_recorded() {
    let bench = Bench::start(Bench::compile("race.c", RACE), "-smp 2 -S -icount 0 -record tape");
    bench.gdb(
        "break put if value == 99
        continue => put (slot=1, value=99)
        print shared.balance = 4 => Cannot access memory
        next 5
        thread 1
        stepi 3
        watch -l shared.balance
        continue => New value = 5000001
        continue => exited with code 07",
    );
    bench.emulator.finish();
    bench.lab.run("replay tape").is(7, "");
}
