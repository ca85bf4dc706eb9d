//! Recording a deterministic machine, and replaying it.
//!
//! A recording is the machine's state at its start, and then all that passes the gate.

mod hash;
mod pages;
mod timeline;
mod travel;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub(super) use hash::hash;
use serde::{Deserialize, Serialize};
pub(super) use timeline::Timeline;
pub use travel::{Leg, Probes, Search, Sighting};

use super::turns::Goal;
use super::{Config, Engine, Event, Icount, Machine, Status, Stopped, VirtioKind};
use crate::bus::PhysAddr;
use crate::chardev::{CharKind, CharOptions};
use crate::host::entropy::{Entropy, HostEntropy};
use crate::state::{self, Value};
use crate::tape::{Cursor, Ending, Kind, Player, Recorder};

#[derive(Serialize, Deserialize)]
struct Start {
    config: Config,
    /// Whether the UART was on the terminal.
    shows_uart: bool,
    facts: Vec<Value>,
    state: Value,
}

/// An open recording.
pub struct Recording {
    path: PathBuf,
    player: Player,
    start: Start,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplayOptions {
    pub engine: Engine,
    pub start_paused: bool,
    /// The bytes that checkpoints may take besides one copy of RAM. Without any, the replay only goes forwards.
    pub checkpoint_memory: Option<u64>,
}

impl Icount {
    /// For a recording that nobody has asked to be repeatable by itself: a run that is like a default one.
    pub fn live() -> Self {
        let mut seed = [0; 8];
        HostEntropy.fill(&mut seed);
        Self { shift: 0, sleep: true, interleaving: Some(u64::from_le_bytes(seed)) }
    }
}

fn name(path: &Path) -> String {
    format!("recording {}", path.display())
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let player = Player::open(path)?;
            let start = state::decode(&state::from_bytes(&player.machine()?)?);
            anyhow::Ok(Self {
                path: path.into(),
                player,
                start: start.context("it is malformed, or from a later release")?,
            })
        };
        open().with_context(|| name(path))
    }
}

/// Leaves out all that would touch the host. What was on the terminal is there again, or else the UART is.
fn for_replay(
    mut config: Config,
    shows_uart: bool,
    ReplayOptions { engine, start_paused, .. }: ReplayOptions,
) -> Config {
    let terminal = CharOptions { mux: true, ..CharOptions::new("replay", CharKind::Stdio { signals: true }) };
    let mut shows_other = false;
    for device in &mut config.devices {
        if let VirtioKind::Serial(bus) = &mut device.kind {
            for port in &mut bus.ports {
                port.chardev = port.chardev.take().filter(CharOptions::is_stdio).map(|_| terminal.clone());
                shows_other |= port.chardev.is_some();
            }
        }
    }
    config.semihosting.iter_mut().for_each(|options| options.console = None);
    let serial = if shows_uart || !shows_other { terminal } else { CharOptions::default() };
    Config { engine, start_paused, serial, dtb: None, ..config }
}

impl Machine {
    /// A machine that repeats a recording, and has nothing of the host's but standard output.
    pub fn replay(Recording { path, player, start }: Recording, options: ReplayOptions) -> Result<Self> {
        let build = || {
            ensure!(start.config.icount.is_some(), "it is malformed");
            let machine =
                Self::assemble(&for_replay(start.config, start.shows_uart, options), None, Some(start.facts), |_| ())?;
            machine.control.with(|machine| {
                player.memory(|contents| {
                    let (address, bytes) = contents.split_first_chunk().context("it is malformed")?;
                    Ok(machine.board().ram.write(PhysAddr(u64::from_le_bytes(*address)), bytes)?)
                })?;
                machine.load_state(start.state.as_bytes().context("it is malformed")?)?;
                machine.board().gate.play(player, Cursor::default());
                let limit = options.checkpoint_memory.map(|limit| limit.saturating_add(machine.config().memory));
                machine.timeline = limit.map(|limit| Timeline::new(machine, limit));
                anyhow::Ok(())
            })??;
            Ok(machine)
        };
        build().with_context(|| name(&path))
    }
}

impl Stopped {
    /// Records the machine from its present state until it is off or dropped. It must be deterministic.
    pub fn record(&mut self, path: &Path) -> Result<()> {
        let mut start = || {
            ensure!(self.turns.is_some(), "only a machine in deterministic mode can be recorded");
            self.require_free()?;
            let (mut recorder, position, ram) = (Recorder::create(path)?, self.instructions(), &self.board().ram);
            for (address, len) in ram.chunks_in_use().map(|chunk| ram.chunk(chunk)) {
                let mut contents = [&address.0.to_le_bytes()[..], &vec![0; len]].concat();
                ram.read(address, &mut contents[8..])?;
                if !state::is_zeros(&contents[8..]) {
                    recorder.put(Kind::Memory, position, contents);
                }
            }
            let (config, facts) = (self.config().clone(), self.board().gate.facts());
            let start =
                Start { shows_uart: config.serial.is_stdio(), config, facts, state: Value::Bytes(self.save_state()) };
            recorder.put(Kind::Machine, position, state::to_bytes(&state::encode(&start)?));
            self.board().gate.replace_recorder(Some(recorder));
            Ok(())
        };
        start().with_context(|| name(path))
    }

    /// Completes the recording, if there is one. Its replay will end here with this status.
    pub fn end_recording(&mut self, status: u8) {
        if let Some(recorder) = self.board().gate.replace_recorder(None) {
            recorder.finish(self.instructions(), status);
        }
    }

    pub fn is_replay(&self) -> bool {
        self.board().gate.is_replaying()
    }

    /// Says why nobody may change the machine's state, if that is so.
    pub fn require_free(&self) -> Result<()> {
        ensure!(
            !self.is_replay(),
            "a replay cannot be changed, since the rest of the recording would no longer fit it"
        );
        ensure!(!self.board().gate.is_recording(), "a machine that is being recorded cannot be changed from outside");
        Ok(())
    }

    /// Fails if the replay has left its recording.
    pub(super) fn require_fidelity(&self) -> Result<()> {
        match self.board().gate.divergence() {
            Some(reason) => bail!("the replay has diverged by position {}: {reason}", self.instructions()),
            None => Ok(()),
        }
    }

    /// Replays one leg of a free run, and ends the machine where the recording does.
    pub(super) fn run_replay(&mut self) {
        self.run_leg(Goal::NONE);
        self.settle();
        let gate = self.board().gate.clone();
        let is_over = self.status() == Status::Running && self.instructions() >= gate.end();
        let Some((end, ending)) = gate.ending().filter(|_| is_over) else { return };
        let status = self.require_fidelity().and_then(|()| match ending {
            Ending::Exit(status) => Ok(status),
            Ending::CutShort => {
                tracing::warn!("the recording was cut short, and ends at position {end}");
                Ok(0)
            }
            Ending::Damaged(reason) => bail!("the recording cannot be replayed past position {end}: {reason}"),
        });
        self.control().announce(Event::Ended(status.inspect_err(|error| tracing::error!("{error}")).unwrap_or(1)));
    }

    /// In a replay, the guest turns the machine off only with the recording's last instruction.
    pub(super) fn turn_replay_off(&mut self) {
        if self.instructions() < self.board().gate.end() {
            self.board().gate.diverge("the guest has turned the machine off too soon".into());
        }
    }
}
