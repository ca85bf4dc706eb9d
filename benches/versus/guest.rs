//! An emulator that is running, and its console.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use crossbeam_channel::Receiver;

const TIMEOUT: Duration = Duration::from_secs(600);

/// The emulator is killed when this is dropped.
pub struct Guest {
    child: Child,
    pub input: ChildStdin,
    output: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Guest {
    pub fn start(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let (input, mut pipe) = (child.stdin.take().expect("piped"), child.stdout.take().expect("piped"));
        let (sender, output) = crossbeam_channel::unbounded();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(len @ 1..) = pipe.read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        Ok(Self { child, input, output, unread: Vec::new() })
    }

    pub fn send(&mut self, text: &str) -> Result<()> {
        Ok(self.input.write_all(text.as_bytes())?)
    }

    /// Waits for one of the texts. Returns which, and what came before it.
    pub fn expect(&mut self, texts: &[&str]) -> Result<(usize, String)> {
        let (deadline, mut searched) = (Instant::now() + TIMEOUT, 0);
        loop {
            for at in searched..self.unread.len() {
                if let Some(which) = texts.iter().position(|text| self.unread[at..].starts_with(text.as_bytes())) {
                    let consumed: Vec<_> = self.unread.drain(..at + texts[which].len()).collect();
                    return Ok((which, String::from_utf8_lossy(&consumed[..at]).into()));
                }
            }
            searched = self.unread.len().saturating_sub(texts.iter().map(|text| text.len()).max().unwrap_or(0));
            let Ok(bytes) = self.output.recv_deadline(deadline) else {
                let end = String::from_utf8_lossy(&self.unread[self.unread.len().saturating_sub(2000)..]);
                bail!("the console never showed {texts:?}. It ends with:\n{end}");
            };
            self.unread.extend(bytes);
        }
    }

    /// Runs a shell command, which must succeed, while `beside` runs here. Returns its seconds and its output.
    pub fn time(&mut self, command: &str, beside: impl FnOnce(&mut Self) -> Result<()>) -> Result<(f64, String)> {
        self.send(&format!("echo '<'start'>'; ({command}); echo '<'status $?'>'\n"))?;
        self.expect(&["<start>"])?;
        let start = Instant::now();
        beside(self)?;
        let output = self.expect(&["<status "])?.1;
        let seconds = start.elapsed().as_secs_f64();
        ensure!(self.expect(&[">"])?.1 == "0", "`{command}` failed: {output}");
        Ok((seconds, output))
    }

    pub fn run(&mut self, command: &str) -> Result<(f64, String)> {
        self.time(command, |_| Ok(()))
    }

    pub fn resident_mebibytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// The host's processor time that the emulator's threads have used.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()))?;
        let records = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        Ok(records.filter_map(|record| record.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
