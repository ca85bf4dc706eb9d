//! Writes a recording. A thread does the writing, so the guest waits for the disk only when that falls far behind.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::ENTRY_HEADER;
use super::part::{self, Kind, MAGIC, VERSION};
use crate::host::output;

/// A part ends once it has this many bytes or is this old. A killed process loses little more than that.
const PART_SIZE: usize = 1 << 20;
const PART_AGE: Duration = Duration::from_millis(100);
/// So many bytes are written even in the middle of a turn, in which a guest can read any amount.
const PART_LIMIT: usize = 4 << 20;
const BACKLOG: usize = 32;

pub struct Recorder {
    parts: Sender<(Kind, u64, Vec<u8>)>,
    /// Buffers that have been written, and whose memory is warm.
    spare: Receiver<Vec<u8>>,
    writer: JoinHandle<()>,
    answers: Vec<u8>,
    questions: u64,
    /// The position of the last part, and when it was made.
    last: (u64, Instant),
}

impl Recorder {
    /// Only its owner can read the file. It replaces nothing but an empty file or another recording.
    pub fn create(path: &Path) -> Result<Self> {
        let mut file = open(path)?;
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let ((parts, queue), (give_back, spare)) = (bounded::<(Kind, u64, Vec<u8>)>(BACKLOG), bounded(BACKLOG));
        let name = path.display().to_string();
        let writer = crate::host::spawn("recorder", move || {
            for (kind, position, contents) in queue {
                if let Err(error) = part::write(&mut file, kind, position, &contents) {
                    return tracing::error!("recording {name}: {error}; the guest runs on, but is no longer recorded");
                }
                let _ = give_back.try_send(contents);
            }
        })?;
        Ok(Self { parts, spare, writer, answers: Vec::new(), questions: 0, last: (0, Instant::now()) })
    }

    pub fn put(&mut self, kind: Kind, position: u64, contents: Vec<u8>) {
        if position > self.last.0 {
            self.last = (position, Instant::now());
        }
        // A writer that has failed has said so.
        let _ = self.parts.send((kind, position, contents));
    }

    /// Counts a question. `answer` appends its answer, or nothing if that is the usual one.
    pub fn note(&mut self, tag: u8, answer: impl FnOnce(&mut Vec<u8>)) {
        let start = self.answers.len();
        self.answers.extend(self.questions.to_le_bytes());
        self.answers.extend([tag, 0, 0, 0, 0, 0, 0, 0, 0]);
        answer(&mut self.answers);
        match self.answers.len() - start - ENTRY_HEADER {
            0 => self.answers.truncate(start),
            len => self.answers[start + 9..][..8].copy_from_slice(&(len as u64).to_le_bytes()),
        }
        self.questions += 1;
        if self.answers.len() >= PART_LIMIT {
            self.end_part(self.last.0);
        }
    }

    /// Says that all questions up to `position` have been noted, and that no more will come for about `lull`.
    pub fn reach(&mut self, position: u64, lull: Duration) {
        let is_due = self.answers.len() >= PART_SIZE || self.last.1.elapsed().saturating_add(lull) >= PART_AGE;
        if is_due && position > self.last.0 {
            self.end_part(position);
        }
    }

    fn end_part(&mut self, position: u64) {
        let mut next = self.spare.try_recv().unwrap_or_default();
        next.clear();
        let answers = std::mem::replace(&mut self.answers, next);
        self.put(Kind::Answers, position, answers);
    }

    /// Returns once all has been handed to the host.
    pub fn finish(mut self, position: u64, status: u8) {
        self.end_part(position);
        self.put(Kind::End, position, vec![status]);
        drop(self.parts);
        self.writer.join().expect("the writer does not panic");
    }
}

fn open(path: &Path) -> Result<File> {
    let (path, mut options) = (path.canonicalize().unwrap_or_else(|_| path.into()), OpenOptions::new());
    match fs::metadata(&path) {
        Ok(old) if !old.is_file() => return Ok(output::open(&path, options.write(true))?),
        Ok(_) => {
            output::require_kind(&path, "a recording", |start| start.iter().zip(MAGIC).all(|(a, b)| a == b))?;
            // Others may have the old file open, or a right to read it.
            fs::remove_file(&path)?;
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    Ok(options.write(true).create_new(true).mode(0o600).open(path)?)
}
