//! The guest's console as a script sees it. Output is searched as it is written, and pauses the machine when it matters.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::pattern::{Found, Pattern, Scanner};
use super::screen::{MARK_START, Screen, Shown};
use crate::chardev::{CharBackend, Input};
use crate::host::Waker;

/// The most that one test may print, and the largest packed file that it may get.
const TEXT_LIMIT: usize = 64 << 20;
const FILE_LIMIT: usize = 1 << 30;
/// A `put` has a mark for each piece. Otherwise only a guest that imitates them has more than a few.
const MARK_LIMIT: usize = 1 << 17;

/// What a test takes over from the opening steps, besides the machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transcript {
    /// Without escape sequences and carriage returns.
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
    /// The end of the last match.
    pub cursor: usize,
    /// How many shell commands have been typed. Their marks carry this number.
    pub commands: u32,
    /// Whether the script has typed something itself since the last of them.
    pub has_typed: bool,
    screen: Screen,
    input: VecDeque<u8>,
}

/// What a shell command has marked in its output, and where in the text.
pub struct Mark {
    pub text: String,
    pub position: usize,
}

struct Prohibition {
    scanner: Scanner,
    line: usize,
    /// Whether the echo of the command that is being typed would set it off.
    is_muted: bool,
}

#[derive(Default)]
pub struct Console {
    pub transcript: Transcript,
    /// Those of the current command, each once.
    pub marks: Vec<Mark>,
    /// While this is set, output is a file and goes here, up to the command's next mark.
    file: Option<Vec<u8>>,
    pub received: Vec<u8>,
    awaited: Vec<Scanner>,
    prohibitions: Vec<Prohibition>,
    /// Why the test has failed.
    pub trouble: Option<Error>,
    pub pause: Option<Waker>,
    waker: Option<Waker>,
    /// The machine reads one byte ahead of the guest, and a snapshot does not have it.
    read_ahead: Option<u8>,
}

/// The mark after which output is a file.
pub const FILE_MARK: &str = "file";

#[derive(Debug, thiserror::Error)]
#[error("the console shows {pattern}, which line {line} fails on")]
pub struct Prohibited {
    pattern: String,
    line: usize,
}

impl Console {
    /// Queues input. Returns what to call, once the console is unlocked, to tell the machine.
    pub fn type_in(&mut self, bytes: &[u8]) -> Option<Waker> {
        self.transcript.input.extend(bytes);
        self.waker.clone().filter(|_| self.has_input())
    }

    pub fn to_resume(&self) -> Transcript {
        let mut transcript = self.transcript.clone();
        self.read_ahead.inspect(|&byte| transcript.input.push_front(byte));
        transcript
    }

    pub fn has_input(&self) -> bool {
        !self.transcript.input.is_empty()
    }

    pub fn prohibit(&mut self, pattern: &Pattern, line: usize) -> Result<()> {
        let scanner = Scanner::new(pattern, &self.transcript.text, self.transcript.cursor)?;
        self.prohibitions.push(Prohibition { scanner, line, is_muted: false });
        self.check_prohibitions()
    }

    pub fn allow_all(&mut self) {
        self.prohibitions.clear();
        self.awaited.clear();
    }

    /// Starts to look for any of these after the cursor.
    pub fn await_any(&mut self, patterns: &[&Pattern]) -> Result<()> {
        let Transcript { text, cursor, .. } = &self.transcript;
        self.awaited = patterns.iter().map(|pattern| Scanner::new(pattern, text, *cursor)).collect::<Result<_>>()?;
        Ok(())
    }

    /// The awaited pattern that matches first, and where.
    pub fn found(&mut self) -> Result<(usize, Found)> {
        let mut best = (0, Found::No);
        for (index, scanner) in self.awaited.iter_mut().enumerate() {
            match (best.1, scanner.advance(&self.transcript.text)?) {
                (Found::At(earlier), Found::At(end)) if earlier <= end => {}
                (_, found @ Found::At(_)) | (Found::No, found) => best = (index, found),
                _ => {}
            }
        }
        Ok(best)
    }

    /// Prepares for a shell command that is typed as `typed` and means `command`.
    pub fn begin_echo(&mut self, typed: &str, command: &str) -> Result<()> {
        self.marks.clear();
        for Prohibition { scanner: Scanner { pattern, .. }, is_muted, .. } in &mut self.prohibitions {
            *is_muted = pattern.is_in(typed.as_bytes())? || pattern.is_in(command.as_bytes())?;
        }
        Ok(())
    }

    /// Replaces the echo, which starts with `echo` after `from`, by `shown`. Returns where the output starts.
    pub fn end_echo(&mut self, from: usize, echo: &str, shown: &str) -> Result<usize> {
        let (text, end) = (&mut self.transcript.text, self.marks[0].position);
        let start = memchr::memmem::find(&text[from..end], echo.as_bytes()).map_or(end, |at| from + at);
        text.splice(start..end, shown.bytes().chain([b'\n']));
        let output = start + shown.len() + 1;
        self.marks.iter_mut().for_each(|mark| mark.position = mark.position - end + output);
        for Prohibition { scanner, is_muted, .. } in &mut self.prohibitions {
            (*scanner, *is_muted) = (Scanner::new(&scanner.pattern, text, output)?, false);
        }
        self.check_prohibitions().map(|()| output)
    }

    fn check_prohibitions(&mut self) -> Result<()> {
        for Prohibition { scanner, line, .. } in self.prohibitions.iter_mut().filter(|it| !it.is_muted) {
            if let Found::At(_) = scanner.advance(&self.transcript.text)? {
                bail!(Prohibited { pattern: scanner.pattern.to_string(), line: *line });
            }
        }
        Ok(())
    }

    /// Returns whether the script must have a look.
    pub fn show(&mut self, bytes: &[u8]) -> Result<bool> {
        let marks = self.marks.len();
        bytes.iter().try_for_each(|&byte| self.show_byte(byte))?;
        self.check_prohibitions()?;
        Ok(self.marks.len() > marks || self.found()?.1 != Found::No)
    }

    fn show_byte(&mut self, byte: u8) -> Result<()> {
        let Transcript { text, screen, commands, .. } = &mut self.transcript;
        if let Some(file) = &mut self.file {
            ensure!(file.len() < FILE_LIMIT, "the file is larger than {} MiB, even packed", FILE_LIMIT >> 20);
            file.push(byte);
            let next_mark = || [MARK_START, format!("{commands};status ").as_bytes()].concat();
            if byte == b' ' && file.ends_with(&next_mark()) {
                next_mark().into_iter().for_each(|byte| _ = screen.take(byte));
                self.received = self.file.take().unwrap_or_default();
            }
            return Ok(());
        }
        match screen.take(byte) {
            Shown::Nothing => {}
            Shown::Text(byte) => {
                ensure!(text.len() < TEXT_LIMIT, "the console has shown more than {} MiB", TEXT_LIMIT >> 20);
                text.push(byte);
            }
            Shown::Mark(mark) => {
                let own = mark.strip_prefix(&format!("{commands};"));
                // Each is printed twice.
                if let Some(mark) = own.filter(|&mark| self.marks.last().is_none_or(|last| last.text != mark)) {
                    ensure!(self.marks.len() < MARK_LIMIT, "the file is larger than 4 GiB, even packed");
                    self.file = (mark == FILE_MARK).then(Vec::new);
                    self.marks.push(Mark { text: mark.into(), position: text.len() });
                }
            }
        }
        Ok(())
    }
}

/// The machine's end of a console.
pub struct Port(pub Arc<Mutex<Console>>);

impl CharBackend for Port {
    fn connect(&mut self, waker: Waker) {
        self.0.lock().waker = Some(waker);
    }

    fn read(&mut self) -> Option<Input> {
        let mut console = self.0.lock();
        console.read_ahead = console.transcript.input.pop_front();
        console.read_ahead.map(Input::Byte)
    }

    fn write(&mut self, bytes: &[u8]) -> bool {
        let mut console = self.0.lock();
        let outcome = console.show(bytes).map_err(|error| _ = console.trouble.get_or_insert(error));
        if outcome != Ok(false) {
            console.pause.iter().for_each(|pause| pause());
        }
        true
    }
}
