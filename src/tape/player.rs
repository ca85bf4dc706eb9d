//! Reads a recording, one part at a time and from any point.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};

use super::ENTRY_HEADER;
use super::part::{Kind, MAGIC, PREAMBLE, Part, VERSION, word};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The run ended with this status.
    Exit(u8),
    CutShort,
    Damaged(String),
}

/// A point in the answers. The default is their start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// How many questions have been asked.
    pub questions: u64,
    part: usize,
    offset: usize,
}

pub struct Player {
    file: File,
    memory: Vec<Part>,
    machine: Part,
    answers: Vec<Part>,
    ending: Ending,
    cursor: Cursor,
    /// The part that `contents` has.
    loaded: Option<usize>,
    contents: Vec<u8>,
}

impl Player {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
        let (len, mut preamble) = (file.metadata()?.len(), [0; PREAMBLE as usize]);
        let is_ours = file.read_exact_at(&mut preamble, 0).is_ok() && preamble.starts_with(MAGIC);
        ensure!(is_ours, "it is not a recording; -record FILE makes one");
        let version = word(&preamble[MAGIC.len()..]);
        ensure!(version == u64::from(VERSION), "it is of version {version}, and this release reads version {VERSION}");
        let (mut memory, mut machine, mut answers, mut offset) = (Vec::new(), None, Vec::new(), PREAMBLE);
        let ending = loop {
            let part = match Part::at(&file, offset, len) {
                Ok(Some(part)) => part,
                Ok(None) => break Ending::CutShort,
                Err(error) => break Ending::Damaged(error.to_string()),
            };
            match part.kind {
                Kind::Memory => memory.push(part),
                Kind::Machine => machine = Some(part),
                Kind::Answers => answers.push(part),
                Kind::End => {
                    let mut status = Vec::new();
                    let read = part.read(&file, &mut status).map(|()| Ending::Exit(word(&status) as u8));
                    break read.unwrap_or_else(|error| Ending::Damaged(error.to_string()));
                }
            }
            offset = part.end();
        };
        let machine = match (machine, &ending) {
            (Some(machine), _) => machine,
            (None, Ending::Damaged(reason)) => bail!("{reason}"),
            (None, _) => bail!("it is cut short before the first instruction"),
        };
        Ok(Self {
            file,
            memory,
            machine,
            answers,
            ending,
            cursor: Cursor::default(),
            loaded: None,
            contents: Vec::new(),
        })
    }

    /// The contents of the [`Kind::Machine`] part.
    pub fn machine(&self) -> Result<Vec<u8>> {
        let mut contents = Vec::new();
        self.machine.read(&self.file, &mut contents).map(|()| contents)
    }

    /// Shows the contents of each [`Kind::Memory`] part.
    pub fn memory(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut contents = Vec::new();
        self.memory.iter().try_for_each(|part| part.read(&self.file, &mut contents).and_then(|()| visit(&contents)))
    }

    /// The last position that can be replayed. It comes nearer if damage is found.
    pub fn end(&self) -> u64 {
        self.answers.last().unwrap_or(&self.machine).position
    }

    pub fn ending(&self) -> &Ending {
        &self.ending
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Goes to the next entry from `cursor`. Reading ahead like this finds damage before the guest gets there.
    pub fn seek(&mut self, cursor: Cursor) {
        self.cursor = cursor;
        while let Some(part) = self.answers.get(self.cursor.part) {
            if self.loaded.replace(self.cursor.part) != Some(self.cursor.part)
                && let Err(error) = part.read(&self.file, &mut self.contents)
            {
                self.answers.truncate(self.cursor.part);
                self.ending = Ending::Damaged(error.to_string());
            } else if self.cursor.offset < self.contents.len() {
                return;
            } else {
                (self.cursor.part, self.cursor.offset) = (self.cursor.part + 1, 0);
            }
        }
    }

    /// Asks the next question. `understand` gets the answer, which is empty if it was the usual one.
    pub fn recall<T>(&mut self, tag: u8, understand: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let Cursor { questions, part, offset } = self.cursor;
        self.cursor.questions += 1;
        let rest = if part < self.answers.len() { &self.contents[offset..] } else { &[] };
        let next = rest.split_at_checked(ENTRY_HEADER).filter(|(header, _)| word(&header[..8]) <= questions);
        let Some((header, rest)) = next else { return understand(&[]).context("the recording has no answer") };
        let answer = rest.get(..word(&header[9..]) as usize).filter(|_| header[8] == tag);
        let answer = answer.context("the recording has the answer to another question")?;
        let (understood, len) = (understand(answer), answer.len());
        self.seek(Cursor { offset: offset + ENTRY_HEADER + len, ..self.cursor });
        understood.context("the recorded answer does not fit")
    }
}
