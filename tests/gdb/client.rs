//! Runs stock gdb through a script in which each command says what it must print.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

const MARK: &str = "<next command>";

pub struct Gdb {
    child: Child,
    output: NamedTempFile,
    script: String,
}

impl Gdb {
    /// Each line is a command, and after each ` => ` some text that it prints, in order. `!` starts text that it must not.
    pub fn start(folder: &Path, script: &str) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "240", "gdb-multiarch", "-nx", "-batch", "-iex", "set debuginfod enabled off"]);
        command.args(["-iex", "set tcp connect-timeout unlimited", "-iex", "set remotetimeout 120"]);
        for line in lines(script) {
            command.args(["-ex", line[0], "-ex", &format!("echo {MARK}")]);
        }
        let file = || output.as_file().try_clone().unwrap();
        let child = command.current_dir(folder).stdin(Stdio::null()).stdout(file()).stderr(file()).spawn().unwrap();
        Self { child, output, script: script.into() }
    }

    /// Waits for the end of the script, and checks it.
    #[track_caller]
    pub fn finish(mut self) {
        self.child.wait().unwrap();
        let output = String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned();
        let (mut printed, mut transcript, mut failures) = (output.split(MARK), String::new(), Vec::new());
        for line in lines(&self.script) {
            let mut rest = printed.next().unwrap_or_else(|| panic!("gdb ended before `{}`:\n{transcript}", line[0]));
            transcript += &format!("(gdb) {}\n{rest}", line[0]);
            for wanted in &line[1..] {
                match (wanted.strip_prefix('!'), rest.split_once(wanted)) {
                    (Some(unwanted), _) if !rest.contains(unwanted) => {}
                    (None, Some((_, after))) => rest = after,
                    _ => failures.push(format!("`{}` => {wanted}", line[0])),
                }
            }
        }
        assert!(failures.is_empty() && printed.next().is_some(), "{transcript}\nfailed: {failures:#?}");
    }
}

impl Drop for Gdb {
    /// `timeout` passes the signal on.
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let pid = rustix::process::Pid::from_child(&self.child);
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
            let _ = self.child.wait();
        }
    }
}

fn lines(script: &str) -> impl Iterator<Item = Vec<&str>> {
    script.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| line.split(" => ").collect())
}
