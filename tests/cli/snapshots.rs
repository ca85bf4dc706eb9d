//! Saving and resuming, with guests of a few instructions.

use std::path::Path;

use hartwell::bus::PhysAddr;
use hartwell::cli::{Invocation, parse};
use hartwell::machine::{Machine, Snapshot, Stopped};

use crate::lab::{Lab, Process};
use crate::monitor::{PROMPT, ask};

/// For each key it prints the next letter from a count in RAM, then that from a register. `q` ends it.
const COUNTER: &str = "li s0, 0x80100000; li s1, 'A'; print '>'
    1: get a0; li t0, 'q'; beq a0, t0, 2f
    lb t0, (s0); addi t1, t0, 'a'; put t1; put s1; addi t0, t0, 1; sb t0, (s0); addi s1, s1, 1; j 1b
    2: finish 0x35555";

/// Runs a command in the monitor behind the console, and returns what it prints, with any output of the guest's.
fn monitor(machine: &mut Process, line: &str) -> String {
    machine.send("\x01c");
    machine.until(PROMPT);
    let answer = ask(machine, line);
    machine.send("\x01c");
    answer
}

fn press(machine: &mut Process, wanted: &str) {
    machine.send(".");
    assert_eq!(machine.until(wanted).trim(), "");
}

/// Saves `s` after one key, and ends after another.
fn save(lab: &Lab, flags: &str) {
    let mut machine = lab.start(&format!("-bios k -nographic {flags}"));
    machine.until(">");
    press(&mut machine, "aA");
    assert_eq!(monitor(&mut machine, "savevm s"), "");
    press(&mut machine, "bB");
    machine.send("q");
    machine.finish().is(3, "");
}

#[track_caller]
fn goes_on(lab: &Lab, flags: &str) {
    let mut machine = lab.start(flags);
    machine.send("..q");
    machine.finish().is(3, "bBcC");
}

#[test]
fn a_machine_goes_on_by_resume_loadvm_and_the_flag() {
    let lab = Lab::with_kernel(COUNTER);
    for flags in ["", "-icount shift=0", "-m 3076K", "-m 64G"] {
        save(&lab, flags);
        assert!(lab.read("s").len() < 64 << 10);
        goes_on(&lab, "resume s");
        goes_on(&lab, "resume s -accel tcg,jit=off");
        goes_on(&lab, &format!("-bios k -nographic {flags} -loadvm s"));
    }
    let mut machine = lab.start("resume s -S");
    assert!(monitor(&mut machine, "info status").contains("paused"));
    assert!(monitor(&mut machine, "info snapshots").starts_with("s: "));
    monitor(&mut machine, "cont");
    for _ in 0..2 {
        press(&mut machine, "bB");
        assert_eq!(monitor(&mut machine, "loadvm s"), "");
    }
    // The guest's prompt races with the monitor's. A key shows that the register is new and the RAM is not.
    monitor(&mut machine, "system_reset");
    machine.send(".");
    machine.until("bA");
    assert!(monitor(&mut machine, "savevm k").contains("not a snapshot"));
    assert!(monitor(&mut machine, "delvm k").contains("not a snapshot"));
    assert_eq!(monitor(&mut machine, "delvm s"), "");
    assert!(!lab.path("s").exists() && lab.path("k").exists());
}

#[test]
fn gdb_finds_a_resumed_machine_where_it_was_saved() {
    let lab = Lab::with_kernel(COUNTER);
    save(&lab, "");
    let mut machine = lab.start("resume s -gdb unix:gdb,server=on,wait=off -S");
    drop(lab.connect("gdb"));
    lab.sh("gdb-multiarch -nx -batch -ex 'target remote gdb' -ex 'set $s1 += 5' -ex detach");
    machine.send(".q");
    machine.finish().is(3, "bG");
}

#[test]
fn a_semihosted_program_keeps_its_open_files() {
    // Opens `out` to write, and then writes each key to it.
    let lab = Lab::with_kernel(
        ".option norvc; .macro call_host number; li a0, \\number; mv a1, s0; slli x0, x0, 31; ebreak; srai x0, x0, 7; .endm
        li s0, 0x80100000; li t0, 0x74756f; sd t0, 24(s0); addi s1, s0, 24; sd s1, (s0); li t0, 4; sd t0, 8(s0)
        li t0, 3; sd t0, 16(s0); call_host 1; sd a0, (s0); sd s1, 8(s0); li t0, 1; sd t0, 16(s0)
        1: get s2; sb s2, (s1); call_host 5; put s2; j 1b",
    );
    for (flags, key, command) in [("-bios k -nographic -semihosting", "a", "savevm s"), ("resume s", "b", "stop")] {
        let mut machine = lab.start(flags);
        machine.send(key);
        machine.until(key);
        assert_eq!(monitor(&mut machine, command), "");
    }
    assert_eq!(lab.read("out"), b"ab");
}

#[test]
fn loadvm_drops_the_code_that_it_replaces() {
    // Each key runs a hot loop, prints its constant, and then raises that constant in the code.
    let lab = Lab::with_kernel(
        ".option norvc; print '>'; 1: get a0; li t0, 9999; 2: li a1, 'a'; addi t0, t0, -1; bnez t0, 2b; put a1
        li t0, '+'; bne a0, t0, 1b; lla t0, 2b; lw t1, (t0); li t2, 1 << 20; add t1, t1, t2; sw t1, (t0); fence.i; j 1b",
    );
    let mut machine = lab.start("-bios k -nographic");
    machine.until(">");
    monitor(&mut machine, "savevm s");
    machine.send("+");
    machine.until("a");
    press(&mut machine, "b");
    monitor(&mut machine, "loadvm s");
    press(&mut machine, "a");
}

#[test]
fn a_cut_or_damaged_file_is_refused_by_name_and_costs_a_running_machine_nothing() {
    let lab = Lab::with_kernel(COUNTER);
    save(&lab, "");
    let whole = lab.read("s");
    let mut machine = lab.start("resume s");
    press(&mut machine, "bB");
    for at in [0, 20, 100, whole.len() / 2, whole.len() - 1] {
        let mut damaged = whole.clone();
        damaged[at] ^= 4;
        for (bytes, cause) in [(&whole[..at], "cut off"), (&damaged, "damaged")] {
            lab.write("bad", bytes);
            lab.run("resume bad").is_refusal(&["snapshot bad", cause]);
            assert!(monitor(&mut machine, "loadvm bad").contains(cause));
        }
    }
    press(&mut machine, "cC");
    lab.run("resume gone").is_refusal(&["snapshot gone", "No such file"]);
    lab.run("resume s -m 1G").is_refusal(&["-loadvm s"]);
    lab.run("-bios k -smp 2 -loadvm s").is_refusal(&["snapshot s", "1 for -smp"]);
    lab.run("-bios k -device virtio-rng-device -loadvm s").is_refusal(&["snapshot s", "an entropy device"]);
}

#[test]
fn damage_to_a_large_file_is_found_before_the_guest_uses_it() {
    let lab = Lab::with_kernel(COUNTER);
    lab.write("filler", vec![0x55; 20 << 20]);
    save(&lab, "-device loader,file=filler,addr=0x81000000,force-raw=on");
    let whole = lab.read("s");
    goes_on(&lab, "resume s");
    // The first is in the guest's code, and the second in RAM that it never touches.
    for at in [60, 19 << 20] {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        lab.write("bad", damaged);
        lab.start("resume bad").finish().is_refusal(&["snapshot bad", "damaged"]);
    }
}

#[test]
fn base_images_may_move_but_not_change() {
    let lab = Lab::with_kernel(COUNTER);
    lab.sh("truncate -s 1M base; qemu-img create -f qcow2 -b base -F raw top");
    let flags = "-drive file=top,if=virtio -snapshot";
    save(&lab, flags);
    lab.sh("mkdir moved; cp k base top moved; touch k base");
    goes_on(&lab, "resume s");
    goes_on(&lab, "-bios moved/k -nographic -drive file=moved/top,if=virtio -snapshot -loadvm s");
    lab.run("-bios k -drive file=top,if=virtio -loadvm s").is_refusal(&["top", "snapshot=on"]);
    for name in ["k", "base"] {
        lab.sh(&format!("printf x | dd of={name} conv=notrunc"));
        lab.run("resume s").is_refusal(&["snapshot s", &format!("/{name} has changed")]);
        lab.sh(&format!("cp moved/{name} ."));
    }
}

#[test]
fn a_written_image_goes_back_only_when_asked() {
    let lab = Lab::with_kernel(COUNTER);
    lab.sh("qemu-img create -f qcow2 disk 1M; qemu-io -c 'write -P 1 0 4k' disk; truncate -s 1M raw");
    let holds = |byte| lab.sh(&format!("qemu-io -c 'read -P {byte} 0 4k' disk; qemu-img check disk"));
    (0..3).for_each(|_| save(&lab, "-drive file=disk,if=virtio"));
    lab.sh("test $(qemu-img snapshot -l disk | grep -c hartwell) = 2");
    goes_on(&lab, "resume s");
    goes_on(&lab, "resume s -snapshot");
    for flags in ["resume --revert s", "-bios k -nographic -drive file=disk,if=virtio -loadvm s"] {
        lab.sh("qemu-io -c 'write -P 2 0 4k' disk");
        lab.run("resume s").is_refusal(&["disk has changed", "--revert"]);
        holds(2);
        goes_on(&lab, flags);
        holds(1);
    }
    let mut machine = lab.start("resume --revert s");
    assert_eq!(monitor(&mut machine, "delvm s"), "");
    drop(machine);
    lab.sh("test -z \"$(qemu-img snapshot -l disk)\"");
    holds(1);

    save(&lab, "-drive file=raw,format=raw,if=virtio");
    goes_on(&lab, "resume s");
    lab.sh("printf x | dd of=raw conv=notrunc");
    lab.run("resume --revert s").is_refusal(&["raw has changed"]);
}

/// Random accesses to each device's registers. Returns what they read, and the interrupts that they cause.
fn traffic(machine: &mut Stopped, seed: u64) -> Vec<Option<u64>> {
    let (mut random, map) = (fastrand::Rng::with_seed(seed), &machine.board().map);
    // Each is a base, a count of registers and their size.
    let mut areas = vec![(0x10_1000, 8, 4), (0x200_0000, 2, 4), (0x200_4000, 4, 4), (0x1000_0000, 8, 1)];
    areas.extend([(0xc00_0000, 40, 4), (0xc00_2000, 2, 4), (0xc00_2080, 2, 4), (0xc20_0000, 2, 4), (0xc20_1000, 2, 4)]);
    areas.extend((4..9).map(|slot| (0x1000_0000 + (slot << 12), 70, 4)));
    areas.extend([(0x3000_8000, 40, 4), (0x4000_0000, 16, 4)]);
    let mut seen = Vec::new();
    for _ in 0..3000 {
        for (offset, value) in [(0x20, 0x4000_0000), (0x24, 0), (4, 6)] {
            map.write(PhysAddr(0x3000_8000 + offset), 4, value).unwrap();
        }
        let (base, count, size) = random.choice(&areas).copied().unwrap();
        let address = PhysAddr(base + random.u64(..count) * size);
        let values = [1, random.u64(..16), random.u64(..256), 0x80100, random.u64(..)];
        match random.bool() {
            true => seen.push(map.read(address, size as usize).ok()),
            false => _ = map.write(address, size as usize, random.choice(values).unwrap()),
        }
        seen.extend(machine.harts().map(|hart| Some(hart.line().levels())));
    }
    seen
}

#[test]
fn each_device_answers_after_a_restore_as_it_would_have() {
    let lab = Lab::with_kernel(COUNTER);
    lab.sh("truncate -s 1M disk");
    let flags = "-bios @k -smp 2 -icount shift=0 -display none -device virtio-rng-device -device virtio-rng-pci \
        -drive file=@disk,format=raw,id=d,if=none,snapshot=on -device virtio-blk-device,drive=d -device virtio-net-device \
        -fsdev local,id=f,path=@,security_model=none,readonly=on -device virtio-9p-device,fsdev=f,mount_tag=t \
        -device virtio-serial-device -device virtserialport";
    let words: Vec<_> =
        flags.split_whitespace().map(|word| word.replace('@', lab.path("").to_str().unwrap()).into()).collect();
    let Invocation::Launch(launch) = parse(&words).unwrap() else { panic!("it is no launch") };
    let path: &Path = &lab.path("s");
    let go_on = |machine: &mut Stopped, seed| (machine.save_state(), traffic(machine, seed), machine.save_state());
    let original = Machine::new(&launch.config).unwrap();
    for seed in 0..20 {
        let wanted = original.control().with(|machine| machine.save(path).map(|()| go_on(machine, seed)));
        let snapshot = Snapshot::open(path).unwrap();
        let copy = Machine::resume(snapshot.config(), &snapshot).unwrap();
        assert!(copy.control().with(|machine| go_on(machine, seed)).unwrap() == wanted.unwrap().unwrap(), "{seed}");
    }
}
