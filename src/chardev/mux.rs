//! The escape keys, by which the user speaks to the emulator over the guest's console.

use super::Input;
use crate::host::Waker;

/// Ctrl-A.
pub const DEFAULT_ESCAPE: u8 = 0x01;

/// What a key comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send(Input),
    Help,
    Quit,
    /// In QEMU it writes `-snapshot`'s changes to the images. Nobody may be left to believe that it has.
    Commit,
    Timestamps,
    Switch,
}

const COMMANDS: [(&[u8], Action, &str); 5] = [
    (b"h?", Action::Help, "print this help"),
    (b"x", Action::Quit, "exit the emulator"),
    (b"t", Action::Timestamps, "turn timestamps on or off"),
    (b"b", Action::Send(Input::Break), "send a break (Linux's magic SysRq)"),
    (b"c", Action::Switch, "switch between the console and the monitor"),
];

/// How the escape keys are set up.
#[derive(Clone)]
pub struct Mux {
    pub escape: u8,
    /// Asks the machine to stop, without waiting for it. It is called on the console's own thread.
    pub quit: Waker,
}

impl Mux {
    /// `escaped` is the state between keys. An unknown key after the escape does nothing.
    pub(super) fn press(&self, escaped: &mut bool, input: Input) -> Option<Action> {
        let Input::Byte(byte) = input else { return Some(Action::Send(input)) };
        match (std::mem::take(escaped), byte == self.escape) {
            (false, false) | (true, true) => Some(Action::Send(input)),
            (true, false) if byte == b's' => Some(Action::Commit),
            (true, false) => Some(COMMANDS.iter().find(|(keys, ..)| keys.contains(&byte))?.1),
            (false, true) => {
                *escaped = true;
                None
            }
        }
    }

    pub(super) fn help(&self) -> String {
        let name = match self.escape {
            1..=26 => format!("C-{}", char::from(b'a' + self.escape - 1)),
            escape => format!("{escape:#04x}"),
        };
        let lines = COMMANDS.map(|(keys, _, effect)| format!("{name} {}    {effect}\r\n", char::from(keys[0])));
        format!("\r\n{}{name} {name}  send {name}\r\n", lines.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_names_the_escape() {
        let help = |escape| Mux { escape, quit: std::sync::Arc::new(|| ()) }.help();
        assert!(help(0x14).contains("C-t x    exit") && help(b'~').contains("0x7e 0x7e  send 0x7e"));
    }
}
