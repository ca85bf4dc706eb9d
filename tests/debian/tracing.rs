//! Looks into a real kernel: `-strace`, and the process tracer through the library.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use hartwell::bus::VirtAddr;
use hartwell::cli::{self, Invocation};
use hartwell::cpu::{Triggers, Watchpoint};
use hartwell::formats::debug::DebugFile;
use hartwell::inspect::{self, Action, Error, Linux, Plan, Registers, Stop, Tid, Tracer};
use hartwell::machine::{Control, Event, Machine, Stopped, Subscription};
use tempfile::TempDir;

use crate::guest::Guest;
use crate::image;

const TIMEOUT: Duration = Duration::from_secs(300);
const SIGUSR1: u8 = 10;
const SIGSEGV: u8 = 11;
const SIGTERM: u8 = 15;
const STEP: Action = Action { step: true, signal: None };

/// A command line on which the guest runs `script` beside `tests/guests/traced.c`, from a disk that it has not read.
fn command(script: &str) -> (TempDir, Command) {
    let folder = TempDir::new().unwrap();
    let (files, disk) = (folder.path().join("files"), folder.path().join("disk"));
    std::fs::create_dir(&files).unwrap();
    std::fs::write(files.join("script"), format!("cd /mnt; ln -s traced alias\n{script}\nsleep 1000\n")).unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests/traced.c");
    let succeeds = |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
    succeeds(Command::new("riscv64-linux-gnu-gcc").args(["-O1", "-o"]).arg(files.join("traced")).arg(source));
    succeeds(Command::new("/sbin/mke2fs").args(["-qt", "ext4", "-L", "files", "-d"]).args([&files, &disk]).arg("64M"));
    let mut command = Guest::command("init=/bin/sh -- -c \"mount LABEL=files /mnt && . /mnt/script\"");
    command.args(["-drive", &format!("file={},if=none,id=files,format=raw", disk.display())]);
    command.args(["-device", "virtio-blk-device,drive=files"]);
    (folder, command)
}

#[test]
fn strace_logs_one_program() {
    let script = "./traced signals; ./traced children; ./traced threads; ./traced sleep & read line; kill $!";
    let (_folder, mut command) = command(script);
    let mut guest = Guest::start(command.args(["-smp", "2", "-strace", "traced"]));
    let log = guest.expect("\"abc\", 8) = 3\n") + &guest.expect(", 8) <unfinished ...>\n");
    let expected = [
        "] execve(\"./traced\", [\"./traced\", \"signals\"], ...) = 0\n",
        "openat(AT_FDCWD, \"/etc/ld.so.cache\", O_RDONLY|O_CLOEXEC) = 3\n",
        "read(3, \"\\x7fELF\\x02",
        "PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x",
        "rt_sigaction(SIGUSR1, {sa_handler=0x",
        ", SIGUSR1) = 0\n",
        "--- SIGUSR1 {si_code=SI_TKILL, si_pid=",
        "rt_sigreturn() = 0\n",
        "openat(AT_FDCWD, \"/no\\nsuch\", O_RDONLY|O_CLOEXEC) = -1 ENOENT (No such file or directory)\n",
        "--- SIGSEGV {si_code=SEGV_MAPERR, si_addr=0x8} ---\n",
        "+++ killed by SIGSEGV +++\n",
        "wait4(-1, [exited with 1], 0, NULL) = ",
        "execve(\"/bin/sh\", [\"sh\", \"-c\", \"exit 9\"], ...) = 0\n",
        "exit_group(9) = ?\n",
        "+++ exited with 9 +++\n",
        "exit(0) = ?\n",
        "+++ exited with 0 +++\n",
        "pipe2([3, 4], 0) = 0\n",
        "write(4, \"abc\", 3) = 3\n",
    ];
    expected.iter().fold(&log[..], |rest, text| rest.split_once(text).unwrap_or_else(|| panic!("{text:?}:\n{log}")).1);
    assert_eq!((log.matches("execve(").count(), log.matches("+++\n").count()), (5, 3), "{log}");
    assert!(!log.contains("exit_group(1)"), "{log}");
    guest.send("\n");
    guest.expect(", 8) = ? (interrupted by a signal)\n");
    guest.expect("+++ killed by SIGTERM +++\n");
}

fn wait_for(text: impl Fn() -> String, is_wanted: impl Fn(&str) -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !text().lines().any(&is_wanted) {
        assert!(Instant::now() < deadline, "{}", text());
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A machine in this process, and a debugger of the simplest kind. The machine is paused between its calls.
struct Debugger {
    control: Control,
    linux: Linux,
    events: Receiver<Event>,
    tracer: Option<Tracer>,
    program: DebugFile,
    /// Where the program was loaded.
    base: u64,
    folder: TempDir,
    _subscription: Subscription,
}

impl Debugger {
    fn boot(flags: &[&str], script: &str) -> Self {
        let (folder, mut command) = command(script);
        command.args(flags).args(["-serial", "null"]);
        let arguments: Vec<OsString> = command.get_args().map(OsString::from).collect();
        let Ok(Invocation::Launch(mut launch)) = cli::parse(&arguments) else { panic!("{arguments:?}") };
        launch.config.start_paused = true;
        let machine = Machine::new(&launch.config).unwrap();
        let (control, (sender, events)) = (machine.control(), crossbeam_channel::unbounded());
        let _subscription = control.subscribe(move |event| sender.send(event).unwrap_or(()));
        let linux = Linux::new(control.with(|machine| machine.board().ram.clone()).unwrap(), None).unwrap();
        std::thread::spawn(|| machine.run().unwrap());
        let program = DebugFile::open(&folder.path().join("files/traced")).unwrap();
        Self { control, linux, events, tracer: None, program, base: 0, folder, _subscription }
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Tracer, &mut Stopped) -> T) -> T {
        self.control.with(|machine| work(self.tracer.as_mut().unwrap(), machine)).unwrap()
    }

    /// Returns the number of the next process that executes `name`.
    fn start(&mut self, name: &str) -> Tid {
        self.tracer = self.control.with(|machine| Tracer::await_exec(&self.linux, machine, name)).ok();
        assert_eq!(self.run(&Plan::ALL), Stop::Started);
        let tracer = self.tracer.as_ref().unwrap();
        self.base = tracer.mappings().unwrap().iter().find(|it| it.name == "/mnt/traced").unwrap().range.start;
        tracer.pid()
    }

    fn run(&mut self, plan: &Plan) -> Stop {
        let mut stop = self.with(|tracer, machine| tracer.resume(machine, plan).unwrap().inspect(|_| machine.pause()));
        while stop.is_none() {
            if let Event::Paused(_) = self.events.recv_timeout(TIMEOUT).unwrap() {
                stop = self.with(|tracer, machine| tracer.poll(machine).unwrap().inspect(|_| machine.pause()));
            }
        }
        stop.unwrap()
    }

    fn run_one(&mut self, tid: Tid, action: Action) -> Stop {
        self.run(&Plan { threads: vec![(tid, action)], others_run: false })
    }

    /// Returns where the thread has got to.
    fn step(&mut self, tid: Tid) -> u64 {
        assert_eq!(self.run_one(tid, STEP), Stop::Stepped(tid));
        self.registers(tid).pc
    }

    fn at(&self, symbol: &str) -> u64 {
        self.base + self.program.symbols().address(symbol).unwrap()
    }

    fn break_at(&mut self, symbols: &[&str]) {
        let triggers =
            Triggers { breakpoints: symbols.iter().map(|it| VirtAddr(self.at(it))).collect(), ..Triggers::default() };
        self.with(|tracer, machine| tracer.set_triggers(machine, &triggers));
    }

    fn registers(&mut self, tid: Tid) -> Registers {
        self.with(|tracer, machine| tracer.registers(machine, tid).unwrap())
    }

    fn change(&mut self, tid: Tid, change: impl FnOnce(&mut Registers)) {
        let mut registers = self.registers(tid);
        change(&mut registers);
        self.with(|tracer, machine| tracer.set_registers(machine, tid, &registers).unwrap());
        assert_eq!(self.registers(tid), registers);
    }

    fn read(&mut self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0xee; length];
        let done = self.with(|tracer, machine| tracer.read(machine, address, &mut bytes));
        bytes[..done].into()
    }

    fn read_file(&mut self, path: &str, offset: u64, length: usize) -> inspect::Result<Vec<u8>> {
        self.with(|tracer, machine| {
            let (file, mut bytes) = (tracer.open(machine, path)?, vec![0; length]);
            tracer.read_file(machine, &file, offset, &mut bytes).map(|done| bytes[..done].into())
        })
    }

    /// Lets go of the process, and attaches to it again once it sleeps.
    fn attach_asleep(&mut self, pid: Tid) {
        self.control.with(|machine| self.tracer.take().unwrap().detach(machine)).unwrap();
        self.control.resume().unwrap();
        wait_for(|| self.ps(), |line| line.contains("pipe_read") && line.ends_with("./traced sleep"));
        self.tracer = Some(self.control.with(|machine| Tracer::attach(&self.linux, machine, pid)).unwrap().unwrap());
    }

    fn dmesg(&self) -> String {
        self.control.with(|machine| inspect::dmesg(&self.linux, machine)).unwrap().unwrap()
    }

    fn ps(&self) -> String {
        self.control.with(|machine| inspect::ps(&self.linux, machine)).unwrap().unwrap()
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        self.control.quit();
    }
}

fn memory_and_files(debugger: &mut Debugger) {
    let pid = debugger.start("alias");
    let (far, zero) = (debugger.at("distant") + (12 << 20), debugger.at("untouched") + (1 << 19));
    let (task, linux) = (pid, debugger.linux.clone());
    let passively = |debugger: &mut Debugger, address| {
        let kernel = debugger.with(|_, machine| linux.kernel(machine).unwrap());
        inspect::Space::of(&kernel, kernel.leader(task).unwrap()).unwrap().read(address, &mut [0; 4])
    };
    assert_eq!((passively(debugger, far), passively(debugger, zero)), (Err(Error::Absent(far)), Ok(())));
    let before = debugger.registers(pid);
    assert_eq!((debugger.read(far, 4), debugger.read(zero, 2)), (b"far\0".to_vec(), vec![0, 0]));
    assert_eq!((debugger.read(0, 1), debugger.read(0xffff_ffff_8000_2000, 1)), (vec![], vec![]));
    debugger.with(|tracer, machine| {
        tracer.write(machine, far, &[40]).unwrap();
        tracer.write(machine, zero, &[2]).unwrap();
        assert_eq!(tracer.write(machine, 8, &[1]), Err(Error::Unmapped(8)));
    });
    assert_eq!(debugger.registers(pid), before);

    let original = std::fs::read(debugger.folder.path().join("files/traced")).unwrap();
    for (path, offset) in
        [("/mnt/traced", 0), ("/mnt/alias", (12 << 20) - 100), ("/mnt/traced", original.len() - 50_000)]
    {
        assert!(
            debugger.read_file(path, offset as u64, 60_000).unwrap()
                == original[offset..original.len().min(offset + 60_000)]
        );
    }
    assert_eq!(debugger.read_file("/etc/hostname", 0, 100).unwrap(), b"debian\n");
    assert_eq!(debugger.read_file("/no/such", 0, 1), Err(Error::File(2)));
    assert_eq!(debugger.read_file("/dev/console", 0, 1), Err(Error::File(22)));
    let maps =
        String::from_utf8(debugger.read_file(&format!("/proc/{pid}/task/{pid}/maps"), 0, 9000).unwrap()).unwrap();
    assert!(["[vdso]", "[stack]", "/usr/lib/riscv64-linux-gnu/ld-linux"].iter().all(|it| maps.contains(it)), "{maps}");
    assert_eq!(debugger.run(&Plan::ALL), Stop::Exited(42));

    // The write went to a copy.
    debugger.start("traced");
    assert_eq!(debugger.run(&Plan::ALL), Stop::Exited(b'f'));
}

fn threads(debugger: &mut Debugger) {
    debugger.start("traced");
    debugger.break_at(&["mark"]);
    let mut hits = [0; 3];
    let end = loop {
        let tid = match debugger.run(&Plan::ALL) {
            Stop::Breakpoint(tid) => tid,
            end => break end,
        };
        let registers = debugger.registers(tid);
        let number = registers.x[10];
        assert_eq!((registers.pc, registers.f[10]), (debugger.at("mark"), (0.5 * number as f64).to_bits()));
        hits[number as usize - 1] += 1;
        let own = debugger.with(|tracer, machine| tracer.tls_address(machine, tid, 0, 0).unwrap());
        assert_eq!(debugger.read(own, 8), (100 * number).to_le_bytes());
        let libc = u64::from_le_bytes(debugger.read(debugger.at("libc"), 8).try_into().unwrap());
        let block = debugger.with(|tracer, machine| tracer.tls_address(machine, tid, libc, 0).unwrap());
        assert!(block > own && registers.x[11] - block < 256, "errno is not in the block at {block:#x}");
        for thread in debugger.with(|tracer, _| tracer.threads().unwrap()) {
            let pc = debugger.registers(thread.tid).pc;
            assert!(debugger.with(|tracer, _| tracer.mappings().unwrap()).iter().any(|it| it.range.contains(&pc)));
        }
        // As gdb does it: were the others not held, they would get past the breakpoint meanwhile.
        debugger.break_at(&[]);
        debugger.step(tid);
        debugger.break_at(&["mark"]);
    };
    assert_eq!((end, hits), (Stop::Exited(0), [20; 3]));

    // Each signal is reported once. The threads that the first one then leaves behind have none to report.
    debugger.start("traced");
    let mut plan = Plan::ALL;
    for _ in 0..3 {
        let Stop::Signal(tid, SIGUSR1) = debugger.run(&plan) else { panic!("a signal is missing") };
        plan.threads = vec![(tid, Action { step: false, signal: Some(SIGUSR1) })];
    }
    assert_eq!(debugger.run(&plan), Stop::Exited(0));
}

fn children(debugger: &mut Debugger) {
    let pid = debugger.start("traced");
    let watchpoint = Watchpoint { start: VirtAddr(debugger.at("watched")), len: 8, reads: false, writes: true };
    debugger.break_at(&["main"]);
    assert_eq!(debugger.run(&Plan::ALL), Stop::Breakpoint(pid));
    let breakpoints = [VirtAddr(debugger.at("mark"))].into();
    let triggers = Triggers { breakpoints, watchpoints: vec![watchpoint], ..Triggers::default() };
    debugger.with(|tracer, machine| tracer.set_triggers(machine, &triggers));
    assert_eq!(debugger.run(&Plan::ALL), Stop::Watchpoint(pid, watchpoint));
    let registers = debugger.registers(pid);
    assert_eq!((registers.pc, registers.x[11]), (debugger.at("store"), 3));
    debugger.break_at(&[]);
    assert_eq!(debugger.run(&Plan::ALL), Stop::Exec);
    assert_eq!(debugger.with(|tracer, _| tracer.executable().unwrap()), "/usr/bin/dash");
    assert_eq!(debugger.run(&Plan::ALL), Stop::Exited(9));
}

fn signals(debugger: &mut Debugger) {
    let pid = debugger.start("traced");
    debugger.break_at(&["mark", "ask_pid"]);
    assert_eq!(debugger.run(&Plan::ALL), Stop::Signal(pid, SIGUSR1));
    assert_eq!((debugger.run(&Plan::ALL), debugger.registers(pid).x[10]), (Stop::Breakpoint(pid), 0));
    debugger.step(pid);
    assert_eq!(debugger.run(&Plan::ALL), Stop::Signal(pid, SIGUSR1));
    assert_eq!(debugger.run_one(pid, Action { step: true, signal: Some(SIGUSR1) }), Stop::Stepped(pid));
    assert_eq!(debugger.registers(pid).pc, debugger.at("handler"));
    assert_eq!((debugger.run(&Plan::ALL), debugger.registers(pid).x[10]), (Stop::Breakpoint(pid), u64::from(SIGUSR1)));
    debugger.step(pid);

    assert_eq!(debugger.run(&Plan::ALL), Stop::Breakpoint(pid));
    assert_eq!([debugger.step(pid), debugger.step(pid)], [4, 8].map(|offset| debugger.at("ask_pid") + offset));
    assert_eq!(debugger.registers(pid).x[10], u64::from(pid));

    for _ in 0..2 {
        assert_eq!(debugger.run(&Plan::ALL), Stop::Signal(pid, SIGSEGV));
        assert_eq!(debugger.registers(pid).pc, debugger.at("store"));
    }
    // This runs the machine, while the thread waits with its signal.
    let (text, watched) = (debugger.at("distant") + (6 << 20), debugger.at("watched"));
    debugger.with(|tracer, machine| tracer.write(machine, text, b"x").unwrap());
    debugger.change(pid, |registers| registers.x[10] = watched);
    assert_eq!(debugger.run(&Plan::ALL), Stop::Signal(pid, SIGTERM));
    assert_eq!(debugger.read(watched, 1), [1]);
    assert_eq!(debugger.run_one(pid, Action { step: false, signal: Some(SIGTERM) }), Stop::Killed(SIGTERM));
}

fn sleepers(debugger: &mut Debugger) {
    let pid = debugger.start("traced");
    debugger.attach_asleep(pid);
    let registers = debugger.registers(pid);
    assert_eq!((debugger.read(registers.pc, 4), registers.x[17], registers.x[10]), (vec![0x73, 0, 0, 0], 63, 3));
    assert_eq!(debugger.with(|tracer, machine| tracer.resume(machine, &Plan::ALL)), Ok(None));
    assert_eq!(debugger.with(|tracer, machine| tracer.interrupt(machine)), Ok(Stop::Interrupted(pid)));
    let quit = debugger.at("quit");
    debugger.change(pid, |registers| (registers.pc, registers.x[10]) = (quit, 77));
    assert_eq!(debugger.run(&Plan::ALL), Stop::Exited(77));

    let pid = debugger.start("traced");
    debugger.attach_asleep(pid);
    assert_eq!(debugger.run_one(pid, Action { step: false, signal: Some(SIGUSR1) }), Stop::Killed(SIGUSR1));

    debugger.start("traced");
    debugger.control.with(|machine| debugger.tracer.take().unwrap().kill(machine)).unwrap().unwrap();
    debugger.start("traced");
    debugger.with(|_, machine| machine.reset());
    assert_eq!(debugger.run(&Plan::ALL), Stop::Killed(9));
}

fn trace_everything(flags: &[&str]) {
    let script = "./alias memory
        for mode in memory threads abandon children signals sleep sleep sleep sleep; do ./traced $mode; done";
    let debugger = &mut Debugger::boot(flags, script);
    memory_and_files(debugger);
    threads(debugger);
    children(debugger);
    signals(debugger);
    let log = debugger.dmesg();
    assert!(log.starts_with("[    0.000000] ") && log.contains("Linux version") && log.contains("EXT4-fs"), "{log}");
    assert!(!log.contains("WARNING") && !log.contains("BUG"), "{log}");
    let kernel = debugger.control.with(|machine| debugger.linux.kernel(machine)).unwrap().unwrap();
    assert!(kernel.module_symbols().unwrap().address("ext4_fill_super").is_some());
    sleepers(debugger);
}

#[test]
fn the_tracer_works_on_one_hart() {
    trace_everything(&[]);
}

#[test]
fn the_tracer_works_on_two_harts() {
    trace_everything(&["-smp", "2"]);
}

#[test]
fn the_tracer_works_under_opensbi() {
    trace_everything(&["-smp", "2", "-bios", image::file("fw_jump.elf").to_str().unwrap()]);
}

#[test]
fn the_log_and_the_processes_are_there_from_reset_to_panic() {
    let script = "sleep 99 & until grep -q nanosleep /proc/$!/wchan; do :; done; echo c >/proc/sysrq-trigger";
    let debugger = Debugger::boot(&["-smp", "2"], script);
    assert_eq!((debugger.dmesg().trim(), debugger.ps().lines().count()), ("", 1));
    debugger.control.resume().unwrap();
    wait_for(|| debugger.dmesg(), |line| line.contains("end Kernel panic"));
    let table = debugger.ps();
    let row = |command| table.lines().find(|line| line.ends_with(command)).unwrap_or_else(|| panic!("{table}"));
    assert!(row("/mnt/script").contains(" R       1 hart ") && row("sleep 99").contains("nanosleep"), "{table}");
    assert!(row("[kthreadd]").starts_with("      2       0     0 S       1 kthreadd "), "{table}");
}
