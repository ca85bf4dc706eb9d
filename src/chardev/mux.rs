//! The escape keys, by which the user speaks to the emulator over the guest's console.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Input;
use super::output::Output;
use crate::host::{Waker, quit};

/// Ctrl-A.
pub const DEFAULT_ESCAPE: u8 = 0x01;

#[derive(Clone, Copy)]
enum Command {
    Help,
    Quit,
    Timestamps,
    Break,
}

const COMMANDS: [(&[u8], Command, &str); 4] = [
    (b"h?", Command::Help, "print this help"),
    (b"x", Command::Quit, "exit the emulator"),
    (b"t", Command::Timestamps, "turn timestamps on or off"),
    (b"b", Command::Break, "send a break (Linux's magic SysRq)"),
];

/// How a console's escape keys are set up.
pub struct Mux {
    pub escape: u8,
    /// Asks the machine to stop, without waiting for it. It is called on the console's own thread.
    pub quit: Waker,
}

impl Mux {
    pub(super) fn split(self, output: Arc<Output>) -> (Keys, Timestamps) {
        let enabled = Arc::new(AtomicBool::new(false));
        let timestamps = Timestamps { enabled: enabled.clone(), origin: None, mid_line: false };
        (Keys { mux: self, escaped: false, output, timestamps: enabled }, timestamps)
    }
}

/// The input's half. It never blocks.
pub(super) struct Keys {
    mux: Mux,
    escaped: bool,
    output: Arc<Output>,
    timestamps: Arc<AtomicBool>,
}

impl Keys {
    /// Returns what the guest gets for this byte. An unknown key after the escape does nothing.
    pub fn press(&mut self, byte: u8) -> Option<Input> {
        match (std::mem::take(&mut self.escaped), byte == self.mux.escape) {
            (false, false) | (true, true) => return Some(Input::Byte(byte)),
            (false, true) => self.escaped = true,
            (true, false) => match COMMANDS.iter().find(|(keys, ..)| keys.contains(&byte))?.1 {
                Command::Break => return Some(Input::Break),
                Command::Help => self.output.offer(&help(self.mux.escape)),
                Command::Timestamps => _ = self.timestamps.fetch_not(Relaxed),
                Command::Quit => {
                    self.output.offer("hartwell: terminated\r\n");
                    quit::announce();
                    (self.mux.quit)();
                }
            },
        }
        None
    }
}

fn help(escape: u8) -> String {
    let name = match escape {
        1..=26 => format!("C-{}", char::from(b'a' + escape - 1)),
        _ => format!("{escape:#04x}"),
    };
    let lines = COMMANDS.map(|(keys, _, effect)| format!("{name} {}    {effect}\r\n", char::from(keys[0])));
    format!("\r\n{}{name} {name}  send {name}\r\n", lines.concat())
}

/// The output's half: when asked to, it starts each line with the time since the first such line.
pub(super) struct Timestamps {
    enabled: Arc<AtomicBool>,
    origin: Option<Instant>,
    mid_line: bool,
}

impl Timestamps {
    /// Returns whether the output still has room.
    pub fn write(&mut self, output: &Arc<Output>, bytes: &[u8]) -> bool {
        let mut mid_line = self.mid_line;
        self.mid_line = bytes.last().map_or(mid_line, |&last| last != b'\n');
        if !self.enabled.load(Relaxed) {
            self.origin = None;
            return output.write(bytes);
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::take(&mut mid_line) {
                output.write(stamp(self.origin.get_or_insert_with(Instant::now).elapsed()).as_bytes());
            }
            output.write(line);
        }
        output.has_room()
    }
}

fn stamp(time: Duration) -> String {
    let seconds = time.as_secs();
    format!("[{:02}:{:02}:{:02}.{:03}] ", seconds / 3600, seconds / 60 % 60, seconds % 60, time.subsec_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_and_help_are_legible() {
        assert_eq!(stamp(Duration::from_millis(3_723_004)), "[01:02:03.004] ");
        assert!(help(0x14).contains("C-t x    exit") && help(b'~').contains("0x7e 0x7e  send 0x7e"));
    }
}
