//! The console on a terminal, on pipes and in a file.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};

use crate::lab::{ECHO, HARTWELL, Lab, Outcome, Process};

/// A machine whose controlling terminal and standard input are a new pty.
struct Terminal {
    machine: Process,
    keyboard: File,
    first_modes: String,
}

impl Terminal {
    fn start(lab: &Lab, flags: &str) -> Self {
        let open = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(open).unwrap());
        unlockpt(&keyboard).unwrap();
        let first_modes = modes(&keyboard);
        let mut command = lab.command("setsid", "--ctty");
        command.arg(HARTWELL).args(flags.split(' ')).stdin(ioctl_tiocgptpeer(&keyboard, open).unwrap());
        Self { machine: Process::spawn(&mut command), keyboard, first_modes }
    }

    fn at_prompt(lab: &Lab, flags: &str) -> Self {
        let mut terminal = Self::start(lab, flags);
        terminal.machine.expect(">");
        assert!(!tcgetattr(&terminal.keyboard).unwrap().local_modes.intersects(LocalModes::ICANON | LocalModes::ECHO));
        terminal
    }

    fn press(mut self, keys: &str) -> Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the end, and checks that the terminal is as it was.
    #[track_caller]
    fn finish(self) -> Outcome {
        let outcome = self.machine.finish();
        assert_eq!(modes(&self.keyboard), self.first_modes);
        outcome
    }
}

fn modes(terminal: &File) -> String {
    format!("{:?}", tcgetattr(terminal).unwrap())
}

#[test]
fn control_keys_go_to_the_guest() {
    let lab = Lab::with_kernel(ECHO);
    for flags in ["-bios k -nographic", "-bios k -display none -serial mon:stdio"] {
        Terminal::at_prompt(&lab, flags).press("a\x03\x1a\x13\r\x01\x01q").finish().is(3, ">a\x03\x1a\x13\r\x01");
    }
}

#[test]
fn ctrl_a_x_quits_a_guest_that_reads_nothing() {
    for guest in ["print '>'; j .", "print '>'; 1: wfi; j 1b"] {
        let terminal = Terminal::at_prompt(&Lab::with_kernel(guest), "-bios k -nographic");
        assert!(terminal.press("unread\x01x").finish().status.success());
    }
}

#[test]
fn on_plain_stdio_ctrl_a_is_input_and_ctrl_c_quits() {
    let lab = Lab::with_kernel(ECHO);
    let mut terminal = Terminal::at_prompt(&lab, "-bios k -serial stdio").press("\x01x");
    terminal.machine.expect(">\x01x");
    terminal.press("\x03").finish().is(0, ">\x01x");
}

#[test]
fn the_terminal_is_restored_after_signals_and_errors() {
    let lab = Lab::with_kernel(ECHO);
    let after = |signal| {
        let terminal = Terminal::at_prompt(&lab, "-bios k -nographic");
        terminal.machine.signal(signal);
        terminal.finish()
    };
    after(Signal::TERM).is(0, ">");
    assert_eq!(after(Signal::USR1).status.signal(), Some(Signal::USR1.as_raw()));
    let missing_disk = "-bios k -nographic -drive file=gone,id=a -device virtio-blk-device,drive=a";
    Terminal::start(&lab, missing_disk).finish().is_refusal(&["gone"]);
}

#[test]
fn piped_input_arrives_whole_even_if_it_ends_first() {
    let lab = Lab::with_kernel(ECHO);
    let text = "0123456789\n".repeat(2000);
    let mut machine = lab.start("-bios k -nographic");
    machine.child.stdin.take().unwrap().write_all(format!("{text}q").as_bytes()).unwrap();
    machine.finish().is(3, &format!(">{text}"));
}

#[test]
fn the_guest_runs_on_without_input_or_a_reader() {
    let lab = Lab::with_kernel("li t0, 100000; 1: addi t0, t0, -1; bnez t0, 1b; print 'y'; finish 0x35555");
    lab.run("-bios k -nographic").is(3, "y");
    let closed = [r#"exec "$0" -bios k -nographic <&-"#, HARTWELL];
    Process::spawn(lab.command("sh", "-c").args(closed)).finish().is(3, "y");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Process::spawn(lab.command(HARTWELL, "-bios k -nographic").stdout(writer)).finish().is(3, "");
}

#[test]
fn a_signal_ends_a_guest_whose_reader_has_stalled() {
    let lab = Lab::with_kernel("li t0, 0x1000; sw t0, 0(t0); 1: print 'y'; j 1b");
    let (reader, writer) = std::io::pipe().unwrap();
    let capacity = rustix::pipe::fcntl_setpipe_size(&reader, 4096).unwrap();
    (&writer).write_all(&vec![0; capacity]).unwrap();
    let mut command = lab.command(HARTWELL, "-bios k -nographic -d guest_errors -D log");
    lab.write("log", "");
    let machine = Process::spawn(command.stdout(writer));
    // The guest's write to the ROM shows in the log that it runs.
    assert!((0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        !lab.read("log").is_empty()
    }));
    std::thread::sleep(std::time::Duration::from_millis(100));
    machine.signal(Signal::TERM);
    machine.finish().is(0, "");
}

#[test]
fn other_back_ends_leave_standard_output_alone() {
    let lab = Lab::with_kernel("print 'y'; finish");
    lab.write("log", "earlier");
    for flags in ["-serial file:log", "-serial null", "-serial none", "-nodefaults"] {
        lab.run(&format!("-bios k -nographic -monitor none {flags}")).is(0, "");
    }
    assert_eq!(lab.read("log"), b"y");
}

#[test]
fn a_guests_mistakes_are_logged_only_on_request() {
    let lab = Lab::with_kernel("li t0, 0x1000; sw t0, 0(t0); finish");
    assert_eq!(lab.run("-bios k").stderr, "");
    let log = lab.run("-bios k -d guest_errors,unimp").stderr;
    assert!(log.starts_with("rom: ") && log.lines().count() == 1, "{log}");
    assert_eq!(lab.run("-bios k -d guest_errors -D log").stderr, "");
    assert_eq!(lab.read("log"), log.as_bytes());
}
