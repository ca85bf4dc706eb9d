//! The measurements. In each, less is better.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::lab::{Lab, check};

pub struct Sample {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
    /// What the guest printed, which must be the same on both emulators.
    pub output: String,
}

pub type Suite = fn(&Lab, &str) -> Result<Vec<Sample>>;

pub const SUITES: &[(&str, Suite)] = &[
    ("programs", |lab, emulator| programs(lab, emulator, 1, |_| true)),
    ("two-harts", |lab, emulator| programs(lab, emulator, 2, |name| ["go", "processes", "pipes"].contains(&name))),
    ("machine", machine),
    ("disk", disk),
    ("network", network),
    ("folder", folder),
    ("console", console),
];

fn timed(name: &str, (value, output): (f64, String)) -> Sample {
    Sample { name: name.into(), value, unit: "s", output }
}

fn measured(name: &str, value: f64, unit: &'static str) -> Sample {
    Sample { name: name.into(), value, unit, output: String::new() }
}

fn boot(lab: &Lab, emulator: &str, name: &str, flags: &str) -> Result<Sample> {
    let start = Instant::now();
    lab.boot(emulator, flags).map(|_guest| measured(name, start.elapsed().as_secs_f64(), "s"))
}

fn programs(lab: &Lab, emulator: &str, harts: usize, wanted: fn(&str) -> bool) -> Result<Vec<Sample>> {
    let flags = format!("-smp {harts}");
    let mut samples = vec![boot(lab, emulator, "boot", &flags)?];
    let mut guest = lab.shell(emulator, &flags)?;
    let rows = include_str!("workloads.tsv").lines().filter_map(|line| line.split_once('\t'));
    for (name, command) in rows.filter(|(name, _)| wanted(name)) {
        samples.push(timed(name, guest.run(command)?));
    }
    Ok(samples)
}

fn machine(lab: &Lab, emulator: &str) -> Result<Vec<Sample>> {
    const STARTS: u32 = 30;
    const IDLE: Duration = Duration::from_secs(8);
    let start = Instant::now();
    for _ in 0..STARTS {
        check(lab.command(emulator, "-bios none -kernel exit.bin").stdin(Stdio::null()))?;
    }
    let mut samples = vec![measured("start-to-exit", (start.elapsed() / STARTS).as_secs_f64() * 1e3, "ms")];
    let guest = lab.boot(emulator, "")?;
    sleep(IDLE / 2);
    let before = guest.cpu_seconds()?;
    sleep(IDLE);
    samples.push(measured("idle-cpu", (guest.cpu_seconds()? - before) / IDLE.as_secs_f64() * 100.0, "%"));
    samples.push(measured("resident-memory", guest.resident_mebibytes()?, "MiB"));
    drop(guest);
    samples.push(boot(lab, emulator, "boot-16G", "-m 16G")?);
    samples.push(boot(lab, emulator, "boot-8-harts", "-smp 8")?);
    Ok(samples)
}

fn disk(lab: &Lab, emulator: &str) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for format in ["raw", "qcow2"] {
        check(Command::new("qemu-img").current_dir(&lab.scratch).args(["create", "-qf", format, "disk", "512M"]))?;
        let flags = format!("-drive file=disk,format={format},if=none,id=d -device virtio-blk-device,drive=d,serial=D");
        let mut guest = lab.shell(emulator, &flags)?;
        let device = guest.run("grep -lx D /sys/block/*/serial | cut -d/ -f4")?.1;
        for (name, how) in [
            ("first-write", "write sequential 1048576 512"),
            ("rewrite", "write sequential 1048576 1024"),
            ("read", "read sequential 1048576 1024"),
            ("4k-write", "write random 4096 10000"),
            ("4k-read", "read random 4096 10000"),
        ] {
            samples
                .push(timed(&format!("{format}-{name}"), guest.run(&format!("./disk /dev/{} {how}", device.trim()))?));
        }
    }
    Ok(samples)
}

fn network(lab: &Lab, emulator: &str) -> Result<Vec<Sample>> {
    // The guest has no route and no resolver, so it reaches nothing but the host's loopback.
    let mut guest = lab.shell(emulator, "-netdev user,id=n,ipv6=off -device virtio-net-device,netdev=n")?;
    guest.run("modprobe virtio_net; n=$(ls /sys/class/net | grep ^e); ip a add 10.0.2.15/24 dev $n; ip l set $n up")?;
    let rows = [("send", "1 100000000 1"), ("receive", "1 0 100000000"), ("connect", "1000 0 1")];
    rows.into_iter().map(|(name, how)| Ok(timed(name, guest.run(&format!("./tcp {} {how}", lab.port))?))).collect()
}

fn folder(lab: &Lab, emulator: &str) -> Result<Vec<Sample>> {
    let shared = tempfile::tempdir_in(&lab.scratch)?;
    for number in 0..1000 {
        let folder = shared.path().join(format!("tree/{}", number / 50));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(number.to_string()), vec![1; 500 + 7 * number])?;
    }
    fs::write(shared.path().join("large"), vec![1; 256 << 20])?;
    let name = shared.path().strip_prefix(&lab.scratch)?.display();
    let flags =
        format!("-fsdev local,id=f,path={name},security_model=none -device virtio-9p-device,fsdev=f,mount_tag=f");
    let mut guest = lab.shell(emulator, &flags)?;
    guest.run(
        "modprobe -a 9p 9pnet_virtio && mount -t tmpfs t /tmp && mount -t 9p -o trans=virtio,msize=512000 f /srv",
    )?;
    let rows = [
        ("tree-in", "cp -r /srv/tree /tmp"),
        ("tree-out", "cp -r /tmp/tree /srv/tree2"),
        ("large-in", "cp /srv/large /tmp"),
        ("large-out", "cp /tmp/large /srv/large2"),
    ];
    rows.into_iter().map(|(name, command)| Ok(timed(name, guest.run(command)?))).collect()
}

fn console(lab: &Lab, emulator: &str) -> Result<Vec<Sample>> {
    let mut guest = lab.shell(emulator, "")?;
    guest.run("seq 2000000 | head -c 10000000 >/text")?;
    let printed = timed("print-10MB", guest.run("cat /text")?);
    let line = "0123456789".repeat(10)[1..].to_owned() + "\n";
    let pasted = guest.time("head -n 10000 | wc -c", |guest| guest.send(&line.repeat(10_000)))?;
    ensure!(pasted.1.trim() == "1000000", "the guest got {} of 1000000 bytes", pasted.1.trim());
    Ok(vec![printed, timed("paste-1MB", pasted)])
}
