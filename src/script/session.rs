//! Takes one machine through steps. It runs on the caller's thread, and only while a step waits for something.
//!
//! Every decision here follows from the guest's output and guest time, so a run depends on nothing about the host.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::console::{Console, Port, Prohibited, Transcript};
use super::parse::Script;
use super::pattern::{Found, Pattern};
use super::step::{Action, Step};
use crate::bus::VirtAddr;
use crate::cpu::Triggers;
use crate::formats::debug::DebugFile;
use crate::hang::{self, Names};
use crate::machine::{Config, Machine, Probe, Reason, Snapshot, Status, Stopped};
use crate::state;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// After this long without output, the guest is taken to wait for input.
const QUIET: Duration = Duration::from_millis(20);
/// How long to wait for that.
const MOST_SETTLING: Duration = Duration::from_secs(1);
/// The harts run about this many instructions, or turns, between two looks for a hang.
const STRETCH: u64 = 1 << 22;
const MOST_TURNS: u32 = 1 << 12;
/// The steps in which idle time passes, if it is to pass at the host's pace.
const NAP: Duration = Duration::from_millis(1);
const PROBE: &str = "reach";

#[derive(Clone, Debug, Default)]
pub struct Failure {
    /// The step's line and words. None if the machine could not start or end.
    pub step: Option<(usize, String)>,
    pub reason: String,
    pub harts: Vec<String>,
    /// Where its recording is, or why there is none.
    pub recording: Option<Box<Result<PathBuf, String>>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { reason: format!("{error:#}"), ..Self::default() }
    }
}

/// One machine's life.
pub struct Plan<'a> {
    pub script: &'a Script,
    pub config: &'a Config,
    /// Where the opening steps have led, if they are not among `steps`.
    pub start: Option<&'a Snapshot>,
    pub steps: &'a [Step],
    /// Where to save the state after them.
    pub save: Option<&'a Path>,
    /// Where to record the run.
    pub record: Option<&'a Path>,
    /// Is told of each step as it begins.
    pub progress: &'a dyn Fn(&Step),
    pub interrupted: &'a AtomicBool,
}

#[derive(Clone, Default)]
pub struct Outcome {
    pub console: Vec<u8>,
    pub failure: Option<Failure>,
}

impl Plan<'_> {
    pub fn carry_out(&self) -> Outcome {
        let console = Arc::new(Mutex::new(Console::default()));
        let failure = self.drive(&console).err();
        Outcome { console: std::mem::take(&mut console.lock().transcript.text), failure }
    }

    fn drive(&self, console: &Arc<Mutex<Console>>) -> Result<(), Failure> {
        let port = Box::new(Port(console.clone()));
        let machine = match self.start {
            Some(snapshot) => Machine::resume_with_console(self.config, snapshot, port)?,
            None => Machine::with_console(self.config, port)?,
        };
        machine.chardevs().open()?;
        machine.chardevs().start();
        let control = machine.control();
        let stopper = control.clone();
        console.lock().pause = Some(Arc::new(move || stopper.soon(Stopped::pause)));
        let outcome = control.with(|machine| {
            let (console, symbols) = (console.clone(), Vec::new());
            let mut session =
                Session { plan: self, machine, console, timeout: DEFAULT_TIMEOUT, deadline: 0, symbols, reached: None };
            session.begin()?;
            self.record.map(|path| session.machine.record(path)).transpose()?;
            let taken = self
                .steps
                .iter()
                .try_for_each(|step| session.take(step).map_err(|error| session.failure(step, &error)));
            session.machine.end_recording(session.exit_status().unwrap_or(super::FAILED));
            taken?;
            Ok(session.end()?)
        });
        outcome.map_err(Error::from)?
    }
}

pub struct Session<'a> {
    plan: &'a Plan<'a>,
    machine: &'a mut Stopped,
    pub(super) console: Arc<Mutex<Console>>,
    timeout: Duration,
    /// That of the current step, in guest time.
    deadline: u64,
    symbols: Vec<Arc<DebugFile>>,
    /// The hart and its count of instructions at the last `reach`, which the next must not take for its own.
    reached: Option<(usize, u64)>,
}

/// The step cannot succeed, because of what the machine has done.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Stuck(String);

impl Session<'_> {
    fn begin(&mut self) -> Result<()> {
        let Some(snapshot) = self.plan.start else { return Ok(()) };
        let (transcript, reached): (Transcript, _) = state::decode(snapshot.extra())?;
        (self.console.lock().transcript, self.reached) = (transcript, reached);
        self.type_in(&[]);
        self.plan.script.opening.iter().filter(|step| !step.action.acts()).try_for_each(|step| self.take(step))
    }

    fn end(&mut self) -> Result<()> {
        if let Some(path) = self.plan.save {
            self.require_machine()?;
            let extra = state::encode(&(self.console.lock().to_resume(), self.reached))?;
            self.machine.save_with(path, extra)?;
        }
        self.machine.board().flush()
    }

    fn take(&mut self, step: &Step) -> Result<()> {
        (self.plan.progress)(step);
        self.deadline = self.after(self.timeout);
        if step.action.acts() && !matches!(step.action, Action::Expect(_) | Action::Exits(_)) {
            self.require_machine()?;
        }
        match &step.action {
            Action::Machine | Action::Test(_) => {}
            Action::Timeout(limit) => self.timeout = *limit,
            Action::FailOn(pattern) => self.console.lock().prohibit(pattern, step.line)?,
            Action::Symbols(path) => self.symbols.insert(0, self.plan.script.symbols[path].clone()),
            Action::Expect(pattern) => _ = self.expect_any(&[pattern], pattern)?,
            Action::Type(keys) => {
                self.console.lock().transcript.has_typed = true;
                self.type_in(keys.as_bytes());
            }
            Action::Login { user, password } => self.log_in(user, password)?,
            Action::Run { command, prints, status } => self.run(command, prints, *status)?,
            Action::Put { host, guest } => self.put(host, guest)?,
            Action::Get { guest, host } => self.get(guest, host)?,
            Action::Reach(place) => self.reach(place, self.plan.script.addresses[&step.line])?,
            Action::Save(path) => self.machine.save(path)?,
            Action::Exits(expected) => {
                let status = self.wait("the machine to end", |session| Ok(session.exit_status()))?;
                ensure!(status == *expected, "the machine ended with status {status}, not {expected}");
            }
        }
        Ok(())
    }

    fn failure(&mut self, step: &Step, error: &Error) -> Failure {
        let names = self.names();
        let harts = self.machine.harts().map(|hart| hang::whereabouts(hart, &names)).collect();
        if error.is::<Prohibited>() {
            // The rest of the message belongs in the report.
            self.console.lock().allow_all();
            self.machine.remove_probe(PROBE);
            self.deadline = u64::MAX;
            let _ = self.settle();
        }
        Failure { step: Some((step.line, step.to_string())), harts, ..Failure::from(anyhow!("{error:#}")) }
    }

    fn names(&self) -> Names {
        Names::new(self.machine, self.symbols.iter().cloned())
    }

    fn after(&self, span: Duration) -> u64 {
        self.now().saturating_add(span.as_nanos() as u64)
    }

    fn now(&self) -> u64 {
        self.machine.board().clock.nanos()
    }

    fn exit_status(&self) -> Option<u8> {
        if let Status::Ended(status) = self.machine.status() { Some(status) } else { None }
    }

    fn require_machine(&self) -> Result<()> {
        self.exit_status().map_or(Ok(()), |status| bail!("the machine has ended, with status {status}"))
    }

    pub(super) fn type_in(&mut self, bytes: &[u8]) {
        let waker = self.console.lock().type_in(bytes);
        waker.inspect(|waker| waker());
    }

    /// Returns which of the patterns matches first, and moves the cursor past it.
    pub(super) fn expect_any(&mut self, patterns: &[&Pattern], what: impl fmt::Display) -> Result<usize> {
        self.console.lock().await_any(patterns)?;
        let (index, end) = self.wait(what, |session| {
            let length = session.console.lock().transcript.text.len();
            let (index, found) = session.console.lock().found()?;
            Ok(match found {
                Found::At(end) => Some((index, end)),
                Found::IfNoMore if session.stays_quiet()? => Some((index, length)),
                // What has come meanwhile may match as well.
                Found::IfNoMore => {
                    let (index, found) = session.console.lock().found()?;
                    if let Found::At(end) = found { Some((index, end)) } else { None }
                }
                Found::No => None,
            })
        })?;
        let mut console = self.console.lock();
        console.transcript.cursor = end;
        console.await_any(&[]).map(|()| index)
    }

    fn reach(&mut self, place: &str, address: u64) -> Result<()> {
        let (triggers, last) =
            (Triggers { breakpoints: [VirtAddr(address)].into(), ..Triggers::default() }, self.reached);
        let judge = Arc::new(move |hart: &mut crate::cpu::Hart, _| last != Some((hart.id(), hart.core.state.steps)));
        self.machine.set_probe(PROBE, Probe { triggers, judge });
        self.machine.resume();
        self.reached = Some(self.wait(format_args!("a hart to reach {place}"), |Self { machine, .. }| {
            let Status::Paused(Reason::Hit { hart, .. }) = machine.status() else { return Ok(None) };
            Ok(Some((hart, machine.hart(hart).core.state.steps)))
        })?);
        self.machine.remove_probe(PROBE);
        Ok(())
    }

    /// Runs the machine until `look` has a result.
    pub(super) fn wait<T>(
        &mut self,
        what: impl fmt::Display,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut outcome = || loop {
            let then = self.now();
            if let Some(result) = look(self)? {
                return Ok(result);
            } else if self.now() == then {
                self.require_future()?;
                self.advance(self.deadline)?;
            }
        };
        outcome().map_err(|error: Error| match error.downcast() {
            Ok(Stuck(why)) => anyhow!("while waiting for {what}, {why}"),
            Err(error) => error,
        })
    }

    /// Fails if the step has no time left, or no machine.
    fn require_future(&self) -> Result<()> {
        let (is_late, timeout) = (self.now() >= self.deadline, self.timeout);
        let explained = |hang| hang::explain(self.machine, &self.names(), &hang).trim_end().to_owned();
        bail!(Stuck(match (self.exit_status(), hang::find(self.machine)) {
            (Some(status), _) => format!("the machine ended with status {status}"),
            (_, Some(hang)) if hang.is_certain() => explained(hang),
            (_, Some(hang)) if is_late => format!("{timeout:?} of guest time ran out; so far, {}", explained(hang)),
            _ if is_late => format!("{timeout:?} of guest time ran out"),
            _ => return Ok(()),
        }))
    }

    /// Runs until the guest has taken its input and has stopped printing, or for a while.
    pub(super) fn settle(&mut self) -> Result<()> {
        let end = self.after(MOST_SETTLING).min(self.deadline);
        while self.now() < end && self.exit_status().is_none() {
            let had_input = self.console.lock().has_input();
            if self.stays_quiet()? && !had_input {
                break;
            }
        }
        Ok(())
    }

    /// Runs for a moment, or until an awaited pattern matches. Returns whether the console has shown nothing new.
    fn stays_quiet(&mut self) -> Result<bool> {
        let length = |session: &Self| session.console.lock().transcript.text.len();
        let (before, end) = (length(self), self.after(QUIET).min(self.deadline));
        while self.now() < end && self.exit_status().is_none() && length(self) == before {
            self.advance(end)?;
        }
        Ok(length(self) == before)
    }

    /// Runs for a stretch, or until the guest time `end`, or until the console or a probe pauses the machine.
    fn advance(&mut self, end: u64) -> Result<()> {
        ensure!(!self.plan.interrupted.load(Relaxed), "interrupted");
        let icount = self.plan.config.icount.unwrap_or_default();
        let end = if icount.sleep { end.min(self.after(NAP)) } else { end };
        let (began, instructions, mut turns) = (self.now(), self.machine.instructions(), 0);
        self.machine.run_until(end, |machine| {
            turns += 1;
            turns >= MOST_TURNS || machine.instructions() - instructions >= STRETCH
        });
        if icount.sleep {
            let busy = (self.machine.instructions() - instructions) << icount.shift;
            std::thread::sleep(Duration::from_nanos((self.now() - began).saturating_sub(busy)));
        }
        self.console.lock().trouble.take().map_or(Ok(()), Err)
    }
}
