//! Each file that a flag or subcommand takes, in each way that it can be wrong, and numbers that make no sense.
//!
//! Every run has a cap on its memory and its time. It must name the file and the cause, and lose nothing.

use std::net::TcpListener;
use std::process::Stdio;

use crate::lab::{HARTWELL, Lab, Outcome, Process};

/// Put after a line of QEMU's flags. Each of these files is there already, and has to stay as it is.
const OUTPUTS: &str = "-D old.log -d cpu_reset -serial file:old.serial -chardev null,id=a,logfile=old.copy \
    -profile old.profile -netdev user,id=n,restrict=on -device virtio-net-device,netdev=n \
    -object filter-dump,id=d,netdev=n,file=old.pcap";
const KEPT: [&str; 9] =
    ["old.log", "old.serial", "old.copy", "old.profile", "old.pcap", "recording", "elf", "disk", "base"];

const NO_PEER: &str = "other end of this pipe";
const IRREGULAR: &str = "not a regular file";
/// The file is fine for this use.
const FINE: &str = "";

/// A command line with `@` for the file, a good file for it, and why it refuses each of [`FLAWS`].
const INPUTS: &[(&str, &str, [&str; 6])] = &[
    ("-kernel @", "elf", ["cut off", "empty", "raise -m", "no end", NO_PEER, "directory"]),
    ("-bios @", "elf", ["cut off", "empty", "raise -m", "no end", NO_PEER, "directory"]),
    ("-kernel elf -initrd @", "elf", [FINE, "empty", "exceed", "no end", NO_PEER, "directory"]),
    ("-kernel elf -dtb @", "dtb", ["cut off", "empty", "exceed", "no end", NO_PEER, "directory"]),
    ("-device loader,file=@,addr=0x80200000", "elf", ["cut off", "empty", "raise -m", "no end", NO_PEER, "directory"]),
    ("-kernel elf -vmlinux @", "elf", ["malformed", "not an ELF", "not an ELF", "no end", NO_PEER, "directory"]),
    ("-kernel elf -profile p,symbols=@", "elf", ["malformed", "not an ELF", "not an ELF", "no end", NO_PEER, "direct"]),
    ("-kernel elf -chardev file,id=i,path=old.copy,input-path=@", "elf", [FINE, FINE, FINE, FINE, FINE, "folder"]),
    ("-kernel elf -drive file=@,snapshot=on", "elf", [FINE, "empty", FINE, "regular", "regular", "regular"]),
    ("-kernel elf -loadvm @", "snapshot", ["cut off", "cut off", "not a snapshot", IRREGULAR, IRREGULAR, IRREGULAR]),
    ("resume @ -D old.log", "snapshot", ["cut off", "cut off", "not a snapshot", IRREGULAR, IRREGULAR, IRREGULAR]),
    ("replay @ -D old.log", "recording", ["cut", "not a rec", "not a rec", "not a rec", "not a rec", "not a rec"]),
    ("test @", "script", ["not closed", "no steps", "too large", "too large", NO_PEER, "no *.boot"]),
    ("exec @", "script", ["neither", "neither", "neither", IRREGULAR, IRREGULAR, IRREGULAR]),
];

/// The first is the good file, cut short. Each row has a cut file and a pipe of its own.
const FLAWS: [&str; 6] = ["./cut#", "./empty", "./huge", "/dev/zero", "./pipe#", "./folder"];

/// Each with `@` for a file that it writes.
const WRITERS: &[&str] = &[
    "-kernel elf -D @",
    "-kernel elf -serial file:@",
    "-kernel elf -chardev null,id=b,logfile=@",
    "-kernel elf -profile @",
    "-kernel elf -pidfile @",
    "-kernel elf -record @",
    "-kernel elf -M dumpdtb=@",
    "-kernel elf -netdev user,id=m,restrict=on -device virtio-net-device,netdev=m -object filter-dump,id=e,netdev=m,file=@",
];

const HUGE: &str = "18446744073709551615";

struct Site {
    lab: Lab,
    kept: [Vec<u8>; 9],
}

impl Site {
    fn new() -> Self {
        let lab = Lab::new();
        lab.elf("elf", "_start: print '!'; li a7, 8; ecall", "-static -Wl,-Ttext=0x80200000");
        lab.write("script", format!("machine -kernel elf\nexpect \"{}\"", "!?".repeat(50) + "!"));
        lab.run("-M dumpdtb=dtb").is(0, "");
        lab.run("-m 8 -kernel elf -record recording").is(0, "!");
        let mut machine = lab.start("-m 8 -kernel elf -S -monitor stdio");
        machine.send("savevm snapshot\nquit\n");
        assert!(machine.finish().status.success());
        lab.sh(": >empty; truncate -s 1T huge; mkdir folder; echo x >private; chmod 0 private; truncate -s 1M base");
        lab.sh("qemu-img create -f qcow2 -b base -F raw disk; for n in $(seq 0 20); do mkfifo pipe$n; done");
        KEPT[..5].iter().for_each(|name| lab.write(name, "from an earlier run\n".repeat(500)));
        Self { kept: KEPT.map(|name| lab.read(name)), lab }
    }

    /// With 1 GiB, of which the compiler reserves half, 20 s of a processor, and without root's right to every file.
    fn start(&self, line: &str) -> Process {
        let as_user = if rustix::process::geteuid().is_root() { "setpriv --bounding-set=-all" } else { "" };
        let mut command = self.lab.command("prlimit", &format!("--data={} --cpu=20 {as_user}", 1 << 30));
        command.arg(HARTWELL).args(line.split_whitespace()).env("HARTWELL_CACHE", self.lab.path("cache"));
        Process::spawn(command.stdin(Stdio::piped()))
    }

    #[track_caller]
    fn refuses(&self, line: &str, parts: &[&str]) {
        let (whole, statuses) = match line.split(' ').next().unwrap() {
            "test" => (line.into(), 2..=2),
            "exec" => (line.into(), 125..=127),
            "resume" | "replay" => (line.into(), 1..=1),
            _ => (format!("-m 8 {OUTPUTS} {line}").replacen("-serial file:old.serial", serial(line), 1), 1..=1),
        };
        let outcome @ Outcome { status, stdout, stderr } = &self.start(&whole).finish();
        let is_refused = status.code().is_some_and(|code| statuses.contains(&code)) && stdout.is_empty();
        assert!(is_refused && parts.iter().all(|part| stderr.contains(part)), "{line}: wanted {parts:?}: {outcome:?}");
        self.has_lost_nothing(line);
    }

    #[track_caller]
    fn has_lost_nothing(&self, line: &str) {
        for (name, bytes) in KEPT.iter().zip(&self.kept) {
            assert!(std::fs::read(self.lab.path(name)).ok().as_ref() == Some(bytes), "{line}: {name} has changed");
        }
    }
}

/// The board has one UART.
fn serial(line: &str) -> &'static str {
    if line.contains("-serial") { "" } else { "-serial file:old.serial" }
}

/// The rows wait for their pipes side by side.
fn for_each_row<T: Sync>(rows: &[T], check: impl Fn(usize, &T) + Sync) {
    let check = &check;
    std::thread::scope(|scope| {
        rows.iter().enumerate().for_each(|(index, row)| _ = scope.spawn(move || check(index, row)))
    });
}

#[test]
fn files_that_are_read() {
    let site = Site::new();
    for_each_row(INPUTS, |row, (line, good, causes)| {
        site.lab.write(&format!("cut{row}"), &site.lab.read(good)[..100]);
        let any = [("./gone", "No such file"), ("./private", "Permission denied")];
        for (file, cause) in FLAWS.into_iter().zip(*causes).chain(any).filter(|(_, cause)| *cause != FINE) {
            let file = file.replace('#', &row.to_string());
            site.refuses(&line.replace('@', &file), &[&file, cause]);
        }
    });
    for file in ["gone", "empty", "folder", "pipe0", "/dev/zero"] {
        site.refuses(&format!("exec --image {file} true"), &[file, "there is no image"]);
    }
    site.refuses("exec --share gone true", &["--share gone", "No such file"]);
    site.refuses("exec --share pipe0 true", &["--share pipe0", "not a folder"]);
}

#[test]
fn files_that_are_written() {
    let site = Site::new();
    site.lab.sh("ln -s disk link");
    for_each_row(WRITERS, |row, line| {
        let flaws = [("gone/a", "No such file"), ("folder", "directory"), ("private", "Permission denied")];
        let inputs = ["elf", "link", "base"].map(|file| (file, "left alone"));
        for (file, cause) in flaws.into_iter().chain(inputs).chain([(&*format!("pipe{row}"), NO_PEER)]) {
            let disk = if cause == "left alone" { "-drive file=disk,readonly=on" } else { "" };
            site.refuses(&format!("{} {disk}", line.replace('@', file)), &[file, cause]);
        }
    });
    site.refuses("-kernel elf -pidfile old.log", &["-pidfile old.log", "left alone"]);
    site.refuses("-kernel elf -serial pipe:old.log", &["old.log", "mkfifo"]);
    for (file, cause) in [("elf", "left alone"), ("folder", "directory"), ("pipe0", NO_PEER)] {
        site.refuses(&format!("test script --junit {file}"), &["--junit", file, cause]);
    }
    site.refuses("test script --logs elf", &["--logs elf", "exists"]);
}

#[test]
fn outputs_are_replaced_only_once_nothing_else_can_fail() {
    let (site, busy) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = busy.local_addr().unwrap();
    for flag in [format!("-gdb tcp:{address}"), format!("-qmp tcp:{address},server=on")] {
        site.refuses(&format!("-kernel elf -record recording {flag}"), &["in use"]);
    }
    site.start(&format!("-kernel elf {OUTPUTS}")).finish().is(0, "");
    let [log, serial, copy, profile, capture, ..] = KEPT.map(|name| site.lab.read(name));
    assert!(log.starts_with(b"CPU Reset") && !log.ends_with(b"run\n") && profile.ends_with(b"}"));
    assert_eq!((&serial[..], copy.len(), capture.len()), (&b"!"[..], 0, 24));
}

#[test]
fn numbers_in_flags() {
    let site = Site::new();
    for (flags, cause) in [
        ("-m #", "not a size"),
        ("-m 15E", "1M to 1T"),
        ("-m 1T", "cannot map"),
        ("-m -1", "not a size"),
        ("-smp #", "1 to 64"),
        ("-smp #0", "not a number"),
        ("-smp sockets=#,cores=#", "1 to 64"),
        ("-accel tcg,tb-size=#", "1 to 1024"),
        ("-accel tcg,hot=#", "0 to 255"),
        ("-icount #", "0 to 10"),
        ("-seed #0", "below 2^64"),
        ("-echr #", "one byte"),
        ("-rtc base=999999999999-01-01", "1970 to 2261"),
        ("-dfilter #+2", "START+SIZE"),
        ("-gdb tcp::#", "0 to 65535"),
        ("-chardev ringbuf,id=r,size=8E", "up to 1G"),
        ("-chardev socket,id=s,fd=2147483647", "chardev 's'"),
        ("-device virtio-serial-device,max_ports=# -device virtconsole,nr=#", "1 to 511"),
        ("-device virtio-serial-device -device virtconsole,nr=#", "free nr="),
        ("-device virtio-rng-device,bus=virtio-mmio-bus.#", "0 to 7"),
        ("-device loader,file=dtb,addr=#", "RAM is"),
        ("-device loader,addr=#,data=1,data-len=8", "not in RAM"),
        ("-device loader,addr=0,data=1,data-len=#", "1 to 8"),
        ("-device loader,addr=0,cpu-num=#", "no hart"),
    ] {
        site.refuses(&format!("-kernel elf {}", flags.replace('#', HUGE)), &[cause]);
    }
    for line in ["exec --smp #0 true", "exec --memory # true", "exec --gdb # true", "test script --shard #0/#0"] {
        site.refuses(&line.replace('#', HUGE), &[line.split(' ').find(|word| word.starts_with("--")).unwrap()]);
    }
}

#[test]
fn files_and_numbers_in_the_monitor() {
    let site = Site::new();
    let mut machine = site.start("-m 8 -kernel elf -drive file=disk -S -monitor stdio");
    machine.until(crate::monitor::PROMPT);
    for (line, cause) in [
        ("x/#x 0", "the count is over"),
        ("x/1048576xg -8", "Cannot access memory"),
        ("x/9i -1", "Cannot access memory"),
        ("p #0", "not a number"),
        ("cpu #", "no hart"),
        ("info registers #", "no hart"),
        ("info mem #", "no paging mode"),
        ("translate # #", "no paging mode"),
        ("pmemsave 0x80000000 # old.log", "no RAM or ROM at 0x80800000"),
        ("memsave # # old.log", "no RAM or ROM"),
        ("pmemsave 0x80000000 4 base", "base: the machine reads it"),
        ("dump-guest-memory disk", "disk: the machine reads it"),
        ("dump-guest-memory pipe0", NO_PEER),
        ("dump-guest-memory /dev/full", "/dev/full: No space"),
        ("dump-guest-memory folder", "folder: Is a directory"),
        ("savevm pipe0", IRREGULAR),
        ("savevm gone/a", "folder does not exist"),
        ("savevm old.log", "left alone"),
        ("loadvm /dev/zero", IRREGULAR),
        ("loadvm huge", "snapshot huge: it is not a snapshot"),
        ("loadvm private", "snapshot private: Permission denied"),
        ("delvm old.log", "left alone"),
        ("info snapshots gone", "gone: No such file"),
        ("info snapshots", "snapshot: "),
    ] {
        let answer = crate::monitor::ask(&mut machine, &line.replace('#', HUGE));
        assert!(answer.contains(cause), "{line}: {answer}");
        site.has_lost_nothing(line);
    }
}

/// Work that grew with the square of any of these counts would not end within the cap.
#[test]
fn long_scripts_are_checked_in_linear_time() {
    let site = Site::new();
    let steps = "send a\n".repeat(100_000);
    let joined = format!("send \\\n{}\n", "a\\\n".repeat(100_000));
    let tests: String = (0..5000).map(|number| format!("test {number}\nsend a\n")).collect();
    site.lab.write("long", format!("machine -kernel elf\n{steps}{joined}{tests}"));
    assert_eq!(site.start("test long --list").finish().stdout.lines().count(), 5000);

    site.lab.write("prose", "this is no script\n".repeat(1000));
    let complaint = site.start("test prose").finish().stderr;
    assert!(complaint.lines().count() == 52 && complaint.contains("prose: and 950 more mistakes"), "{complaint}");
}
