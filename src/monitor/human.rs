//! The human monitor: a prompt, and the commands that gdb's `monitor` has too.

use super::editor::Editor;
use super::{Dialogue, Link};
use crate::chardev::{Event, Input};
use crate::commands::{self, QEMU_VERSION, Session};
use crate::host::quit;

/// Scripts wait for QEMU's.
const PROMPT: &str = "(qemu) ";

pub struct Human {
    session: Session,
    editor: Editor,
    has_greeted: bool,
}

impl Human {
    pub fn new(session: Session) -> Self {
        Self { session, editor: Editor::new(PROMPT, commands::names()), has_greeted: false }
    }
}

impl Dialogue for Human {
    fn hear(&mut self, event: Event, link: &mut Link) {
        match event {
            _ if quit::is_announced() => {}
            Event::Opened => {
                self.has_greeted = false;
                self.editor.clear();
            }
            Event::Focused => {
                if std::mem::replace(&mut self.has_greeted, true) {
                    link.print("\n");
                } else {
                    let ([major, minor, micro], ours) = (QEMU_VERSION, commands::VERSION);
                    link.print(&format!(
                        "QEMU {major}.{minor}.{micro} monitor ({ours}) - type 'help' for more information\n"
                    ));
                }
                link.print(&self.editor.draw());
            }
            Event::Input(Input::Byte(byte)) => {
                let (echo, line) = self.editor.press(byte);
                link.print(&echo);
                if let Some(line) = line {
                    link.print(&answer(&mut self.session, &line));
                    link.print(if quit::is_announced() { "" } else { PROMPT });
                    link.flush();
                }
            }
            Event::Input(Input::Break) | Event::Closed => {}
        }
    }
}

/// What a command prints, which may be why it failed.
pub fn answer(session: &mut Session, line: &str) -> String {
    session.execute(line).unwrap_or_else(|error| format!("{error:#}\n"))
}
