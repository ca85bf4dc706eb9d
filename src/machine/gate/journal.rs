//! The gate's side of recording and replay: each answer of the host's is noted, or recalled in its place.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Gate;
use crate::state::{self, Value};
use crate::tape::{Cursor, Ending, Player, Recorder};

/// What the machine asks of the host. The numbers are part of the file format.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    Arrival = 1,
    Hash = 2,
    ConsoleInput = 3,
    ConsoleOutput = 4,
    ConsolePeer = 5,
    DiskRead = 6,
    DiskChange = 7,
    Frame = 8,
    ShareReply = 9,
    Random = 10,
    BootImages = 11,
    Semihosting = 12,
}

/// What comes from outside between two turns.
#[derive(Default, Serialize, Deserialize)]
pub struct Arrival {
    /// In guest time.
    pub nanos: u64,
    pub ports: Vec<usize>,
    /// Whether the user resets the machine.
    pub reset: bool,
}

#[derive(Default)]
pub(super) struct Journal {
    recorder: Option<Recorder>,
    /// None while a replay's state is being replaced.
    player: Option<Player>,
    /// The most questions that the replay has ever got through.
    furthest: u64,
    divergence: Option<String>,
    /// What the back ends said of themselves when they were opened, in order.
    facts: Vec<Value>,
}

impl Journal {
    pub fn with_facts(facts: Vec<Value>) -> Self {
        Self { facts, ..Self::default() }
    }
}

impl Gate {
    /// Something that never changes, which a replay takes from its recording.
    pub fn fact<T: Serialize + DeserializeOwned>(&self, find: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_replaying {
            let facts = &mut self.journal.lock().facts;
            return state::decode(
                &(!facts.is_empty()).then(|| facts.remove(0)).context("it lacks a device's description")?,
            );
        }
        let fact = find()?;
        self.journal.lock().facts.push(state::encode(&fact)?);
        Ok(fact)
    }

    pub fn facts(&self) -> Vec<Value> {
        self.journal.lock().facts.clone()
    }

    /// Whether there is no host behind the gate.
    pub fn is_replaying(&self) -> bool {
        self.is_replaying
    }

    pub fn is_recording(&self) -> bool {
        self.journal.lock().recorder.is_some()
    }

    /// Starts or ends a recording.
    pub fn replace_recorder(&self, recorder: Option<Recorder>) -> Option<Recorder> {
        std::mem::replace(&mut self.journal.lock().recorder, recorder)
    }

    /// See [`Recorder::note`]. It does nothing unless there is a recording.
    pub fn note(&self, question: Question, answer: impl FnOnce(&mut Vec<u8>)) {
        if let Some(recorder) = &mut self.journal.lock().recorder {
            recorder.note(question as u8, answer);
        }
    }

    /// See [`Recorder::reach`].
    pub fn reach(&self, position: u64, lull: Duration) {
        if let Some(recorder) = &mut self.journal.lock().recorder {
            recorder.reach(position, lull);
        }
    }

    /// See [`Player::recall`]. An answer that does not fit stops the replay.
    pub fn recall<T>(&self, question: Question, understand: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let mut journal = self.journal.lock();
        let player = journal.player.as_mut()?;
        let answer = player.recall(question as u8, understand);
        self.end.fetch_min(player.end(), Relaxed);
        drop(journal);
        answer.map_err(|error| self.diverge(format!("{error} ({question:?})"))).ok()
    }

    /// Asks a question whose answer is `live`'s, or in a replay the recorded one. None is the usual answer.
    pub fn ask<T: Serialize + DeserializeOwned>(
        &self,
        question: Question,
        live: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        if self.is_replaying {
            let understand =
                |bytes: &[u8]| if bytes.is_empty() { Some(None) } else { ciborium::from_reader(bytes).ok() };
            return self.recall(question, understand)?;
        }
        let answer = live();
        self.note(question, |bytes| {
            answer.iter().for_each(|it| ciborium::into_writer(it, &mut *bytes).expect("memory takes any value"));
        });
        answer
    }

    /// Notes a hash of the machine's state, or in a replay compares it.
    pub fn check(&self, hash: impl FnOnce() -> u32) {
        if self.is_replaying || self.is_recording() {
            let hash = hash();
            if self.ask(Question::Hash, || Some(hash)) != Some(hash) {
                self.diverge("the machine's state is not the recorded one".into());
            }
        }
    }

    /// Counts a piece of output. Returns false if a replay has been here before, and so has shown it.
    pub fn is_new_output(&self) -> bool {
        self.ask::<()>(Question::ConsoleOutput, || None);
        let Journal { player: Some(player), furthest, .. } = &mut *self.journal.lock() else { return true };
        let questions = player.cursor().questions;
        std::mem::replace(furthest, questions.max(*furthest)) < questions
    }

    pub fn diverge(&self, reason: String) {
        self.journal.lock().divergence.get_or_insert(reason);
        self.end.store(0, Relaxed);
    }

    pub fn divergence(&self) -> Option<String> {
        self.journal.lock().divergence.clone()
    }

    /// The position past which the machine must not run.
    pub fn end(&self) -> u64 {
        self.end.load(Relaxed)
    }

    /// The last position of the recording that is being replayed, and how it ends.
    pub fn ending(&self) -> Option<(u64, Ending)> {
        self.journal.lock().player.as_ref().map(|player| (player.end(), player.ending().clone()))
    }

    pub fn cursor(&self) -> Cursor {
        self.journal.lock().player.as_ref().map(Player::cursor).unwrap_or_default()
    }

    /// Until the next [`Self::play`], no question counts.
    pub fn take_player(&self) -> Option<Player> {
        self.journal.lock().player.take()
    }

    pub fn play(&self, mut player: Player, cursor: Cursor) {
        player.seek(cursor);
        self.end.store(player.end(), Relaxed);
        let mut journal = self.journal.lock();
        (journal.player, journal.divergence) = (Some(player), None);
    }
}
