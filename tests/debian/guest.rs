//! A running Debian guest, driven through its console.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::{HARTWELL, image};

/// For each wait. Far more than a boot needs, even beside other tests on a busy host.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How much of the console a failure shows.
const SHOWN: usize = 6000;

/// The emulator is killed when this is dropped.
pub struct Guest {
    child: Child,
    output: Receiver<Vec<u8>>,
    /// Standard output and standard error so far, without carriage returns.
    console: Vec<u8>,
    /// Where in `console` the next `expect` starts to look.
    consumed: usize,
}

impl Guest {
    /// Starts Linux directly, with 1 GiB and a disk whose changes are discarded. Callers add their own flags.
    pub fn command(bootargs: &str) -> Command {
        let disk = image::file("image.qcow2").to_str().unwrap().replace(',', ",,");
        let mut command = Command::new(HARTWELL);
        command.args(["-machine", "virt", "-m", "1G", "-nographic", "-device", "virtio-blk-device,drive=hd"]);
        command.args(["-drive", &format!("file={disk},if=none,id=hd,snapshot=on")]);
        command.arg("-kernel").arg(image::file("kernel")).arg("-initrd").arg(image::file("initrd"));
        command.args(["-append", &format!("root=LABEL=rootfs rw console=ttyS0 quiet {bootargs}")]);
        command
    }

    /// The whole system, with root logged in.
    pub fn boot(flags: &[&str]) -> Self {
        let mut guest = Self::start(Self::command("").args(flags));
        guest.log_in("root");
        guest
    }

    /// A root shell as init, which is there sooner than a login. No services run, so nothing sets up the network.
    pub fn shell(flags: &[&str]) -> Self {
        Self::shell_from(Self::command("init=/bin/sh").args(flags))
    }

    /// As [`Self::shell`], for a command that has `init=/bin/sh`.
    pub fn shell_from(command: &mut Command) -> Self {
        let mut guest = Self::start(command);
        guest.expect("\n# ");
        guest.quieten();
        guest
    }

    pub fn start(command: &mut Command) -> Self {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        // The command holds our ends of the pipe, which would keep it from ever reporting its end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, output) = crossbeam_channel::unbounded();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        Self { child, output, console: Vec::new(), consumed: 0 }
    }

    /// Waits for the login prompt. The password is the user's name.
    #[track_caller]
    pub fn log_in(&mut self, user: &str) {
        for prompt in ["debian login: ", "Password: "] {
            self.expect(prompt);
            self.send(&format!("{user}\n"));
        }
        self.expect(&format!("{user}@debian:~"));
        self.send("PS1='<'ready'>' exec sh\n");
        self.expect("<ready>");
        self.quieten();
        if user == "root" {
            // Keeps systemd's reports off the console.
            self.run("/bin/kill -s RTMIN+21 1");
        }
    }

    /// Leaves nothing on the console but what commands print.
    #[track_caller]
    fn quieten(&mut self) {
        self.send("export PATH HOME TERM=dumb NO_COLOR=1; PS1= PS2=\n");
        self.send("stty -echo; dmesg -n 1 2>/dev/null; echo '<'quiet'>'\n");
        self.expect("<quiet>\n");
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what came between the previous match and this one.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let deadline = Instant::now() + TIMEOUT;
        let mut searched = self.consumed;
        loop {
            if let Some(at) = self.console[searched..].windows(text.len()).position(|bytes| bytes == text.as_bytes()) {
                let before = String::from_utf8_lossy(&self.console[self.consumed..searched + at]).into();
                self.consumed = searched + at + text.len();
                return before;
            }
            searched = searched.max(self.console.len().saturating_sub(text.len()));
            if !self.receive(deadline, text) {
                self.fail(&format!("the emulator ended before {text:?}"));
            }
        }
    }

    /// Runs a shell command of less than 4,000 bytes a line, which must succeed. Returns its trimmed output.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        self.send(&format!("{{ {command}\n}} </dev/null; echo \"<status $?>\"\n"));
        let output = self.expect("<status ");
        if self.expect(">\n") != "0" {
            self.fail(&format!("`{command}` failed"));
        }
        output.trim().into()
    }

    /// Shuts down a guest that runs systemd, and waits for the emulator to exit with status 0.
    #[track_caller]
    pub fn power_off(mut self) {
        self.send("poweroff\n");
        self.expect("reboot: Power down");
        self.expect_exit();
    }

    /// Waits for the emulator to exit with status 0.
    #[track_caller]
    pub fn expect_exit(&mut self) {
        let deadline = Instant::now() + TIMEOUT;
        while self.receive(deadline, "the emulator's exit") {}
        let status = self.child.wait().unwrap();
        if !status.success() {
            self.fail(&format!("the emulator ended with {status}"));
        }
    }

    /// Returns false at the end of the output.
    #[track_caller]
    fn receive(&mut self, deadline: Instant, awaited: &str) -> bool {
        match self.output.recv_deadline(deadline) {
            Ok(bytes) if Instant::now() < deadline => self.console.extend(bytes.iter().filter(|&&byte| byte != b'\r')),
            Err(RecvTimeoutError::Disconnected) => return false,
            _ => self.fail(&format!("waited {TIMEOUT:?} for {awaited:?}")),
        }
        true
    }

    #[track_caller]
    fn fail(&self, reason: &str) -> ! {
        let end = String::from_utf8_lossy(&self.console[self.console.len().saturating_sub(SHOWN)..]);
        panic!("{reason}. The console ends with:\n{}", end.replace('\x1b', "^["));
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
