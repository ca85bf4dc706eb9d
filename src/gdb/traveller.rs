//! Runs a replay forwards and backwards, for the machine or for one process. It never changes what the guest does.
//!
//! gdb takes a watchpoint to stop short of its instruction, in either direction, and then steps over that by itself.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use gdbstub::common::Signal;

use super::debuggee::{BATCH, Halt, Plan, Progress, ThreadId};
use super::points::Points;
use super::signals;
use crate::cpu::{Cause, Hart, Hit, Privilege, TrapSet, Triggers};
use crate::inspect::{Milestone, Observer};
use crate::machine::{Leg, Mark, Probe, Probes, Reason, Search, Sighting, Status, Stopped};

pub const PROBE: &str = "gdb replay";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backwards {
    Step(ThreadId),
    Continue,
}

/// What gdb sees: one process, or else the machine.
#[derive(Clone)]
pub struct View(pub Option<Observer>);

impl View {
    fn thread_on(&self, hart: &Hart) -> Option<ThreadId> {
        self.0.as_ref().map_or(Some(hart.id() as ThreadId + 1), |process| process.thread_on(&hart.core.state))
    }

    /// Whether the hart runs code that gdb sees.
    fn shows(&self, hart: &Hart) -> bool {
        self.0.is_none() || hart.core.state.privilege == Privilege::User
    }

    /// The hart that runs a thread where gdb sees it, and that hart's count of instructions.
    fn find(&self, machine: &Stopped, thread: ThreadId) -> Option<(usize, u64)> {
        let hart = machine.harts().find(|hart| self.shows(hart) && self.thread_on(hart) == Some(thread))?;
        Some((hart.id(), hart.core.state.steps))
    }

    fn milestone(&self, hart: &Hart) -> Option<Milestone> {
        self.0.as_ref()?.milestone(&hart.core.state)
    }

    /// A probe whose judge is asked only about this view's threads, and at their milestones too.
    fn probe(
        &self,
        mut triggers: Triggers,
        judge: impl Fn(&Self, &mut Hart, Hit, ThreadId) -> bool + Send + Sync + 'static,
    ) -> Probe {
        if let Some(process) = &self.0 {
            triggers.breakpoints.extend(process.hooks());
            triggers.space = Some(process.root);
        }
        let view = self.clone();
        let judge =
            move |hart: &mut Hart, hit| view.thread_on(hart).is_some_and(|thread| judge(&view, hart, hit, thread));
        Probe { triggers, judge: Arc::new(judge) }
    }
}

struct Step {
    thread: ThreadId,
    range: Range<u64>,
    /// The `pc` from which the thread last went on.
    origin: Option<u64>,
    mark: Option<Mark>,
}

enum Journey {
    Forwards(Option<Step>),
    Searching(Search),
    Returning(Sighting),
    SteppingBack(ThreadId, Arc<Points>),
}

pub struct Traveller {
    view: View,
    /// The thread that a stop is ascribed to when no other caused it.
    selected: ThreadId,
    journey: Journey,
}

fn is_met(points: &Points, hart: &mut Hart, hit: Hit) -> bool {
    matches!(hit, Hit::Access(_)) || matches!(hit, Hit::Breakpoint(_)) && points.stop(hart)
}

impl Traveller {
    pub fn forwards(machine: &mut Stopped, view: View, plan: Plan, points: Arc<Points>) -> Self {
        let stepped = plan.actions.iter().find_map(|action| Some((action.thread, action.step.clone()?)));
        let step = stepped.map(|(thread, range)| Step { thread, range, origin: None, mark: None });
        let stepper = step.as_ref().map(|step| step.thread);
        let selected = stepper.unwrap_or(plan.selected);
        let here: Vec<_> = machine.harts().map(|hart| hart.core.state.steps).collect();
        let triggers = Triggers { user_returns: view.0.is_some() && step.is_some(), ..points.triggers() };
        let probe = view.probe(triggers, move |view, hart, hit, thread| {
            let has_moved = hart.core.state.steps != here[hart.id()];
            match (view.milestone(hart), hit) {
                (Some(Milestone::Birth), _) => false,
                (Some(Milestone::Fault(_)), _) => has_moved,
                (Some(_), _) => true,
                (_, Hit::Return) => stepper == Some(thread),
                (_, Hit::Breakpoint(_)) if stepper == Some(thread) && !has_moved => false,
                // No thread can be held, so one that gdb believes to be held passes unseen.
                _ if plan.locked && plan.actions.iter().all(|action| action.thread != thread) => false,
                _ => view.shows(hart) && is_met(&points, hart, hit),
            }
        });
        machine.set_probe(PROBE, probe);
        Self { view, selected, journey: Journey::Forwards(step) }
    }

    pub fn backwards(
        machine: &mut Stopped,
        view: View,
        how: Backwards,
        selected: ThreadId,
        points: Arc<Points>,
    ) -> Self {
        let journey = match how {
            Backwards::Step(thread) => Journey::SteppingBack(thread, points),
            Backwards::Continue => {
                let leader = view.0.as_ref().map(|process| process.pid);
                let probe = view.probe(points.triggers(), move |view, hart, hit, thread| match view.milestone(hart) {
                    Some(milestone) => milestone == Milestone::Birth && leader == Some(thread),
                    None => view.shows(hart) && is_met(&points, hart, hit),
                });
                Journey::Searching(Search::new(machine, probe))
            }
        };
        Self { view, selected, journey }
    }

    /// Makes one leg of the journey.
    pub fn poll(&mut self, machine: &mut Stopped) -> Result<Progress> {
        let halt = match &mut self.journey {
            Journey::SteppingBack(thread, points) => Some(step_back(machine, &self.view, *thread, points)?),
            Journey::Forwards(None) => {
                let leg = machine.play(None)?;
                self.explain(machine, leg)
            }
            Journey::Forwards(Some(step)) => match step_on(machine, &self.view, step)? {
                Leg::Arrived => Some(Halt::Stepped(step.thread)),
                leg => self.explain(machine, leg),
            },
            Journey::Searching(search) => match search.advance(machine)? {
                None => None,
                Some(None) => Some(go_to_start(machine, self.selected)?),
                Some(Some(sighting)) => {
                    machine.approach(sighting.mark())?;
                    self.journey = Journey::Returning(sighting);
                    None
                }
            },
            Journey::Returning(sighting) => match machine.play_with(&Probes::new(), Some(sighting.mark()))? {
                Leg::More => None,
                _ => Some(arrive(machine, &self.view, *sighting)?),
            },
        };
        Ok(halt.map_or(Progress::Stepping, Progress::Halted))
    }

    /// A search is given up where it has got to, so that nothing is passed over.
    pub fn interrupt(&mut self, machine: &mut Stopped) -> Result<Halt> {
        match &self.journey {
            Journey::Forwards(_) => {}
            Journey::Searching(search) => machine.go_to(Mark::at(search.cleared_from()))?,
            Journey::Returning(_) | Journey::SteppingBack(..) => loop {
                if let Progress::Halted(halt) = self.poll(machine)? {
                    return Ok(halt);
                }
            },
        }
        Ok(Halt::Signal(self.selected, Signal::SIGINT))
    }

    /// Why a leg forwards has ended, if that concerns gdb.
    fn explain(&self, machine: &Stopped, leg: Leg) -> Option<Halt> {
        let Status::Paused(Reason::Hit { hart, hit, probe }) = machine.status() else {
            return (leg == Leg::End).then(|| Halt::HistoryEnds(self.selected, "The recording ends here.".into()));
        };
        let thread = self.view.thread_on(machine.hart(hart)).unwrap_or(self.selected);
        let end = |what: String| Halt::HistoryEnds(thread, format!("The process {what} here."));
        Some(match (self.view.milestone(machine.hart(hart)), hit) {
            (_, Hit::Trap(trap)) => Halt::trap(thread, hart, &trap),
            _ if probe != PROBE => Halt::Signal(thread, Signal::SIGTRAP),
            (Some(Milestone::Fault(signal)), _) => Halt::Signal(thread, signals::from_linux(signal)),
            (Some(Milestone::Exit(status)), _) if status & 0x7f == 0 => {
                end(format!("exits with status {}", status >> 8))
            }
            (Some(Milestone::Exit(status)), _) => end(format!("is killed by signal {}", status & 0x7f)),
            (Some(_), _) => end("executes another program".into()),
            (None, Hit::Access(access)) => Halt::Watchpoint(thread, access),
            (None, _) => Halt::Breakpoint(thread),
        })
    }
}

/// Steps while the thread stays in the range. A step of a process goes on through the kernel, and is made again if the
/// thread comes back to where it was.
fn step_on(machine: &mut Stopped, view: &View, step: &mut Step) -> Result<Leg> {
    for _ in 0..BATCH {
        if let Some((hart, steps)) = view.find(machine, step.thread).filter(|_| step.mark.is_none()) {
            (step.origin, step.mark) =
                (Some(machine.hart(hart).core.state.pc), Some(Mark::after_steps(hart, steps + 1)));
        }
        let leg = machine.play(step.mark)?;
        let has_returned =
            matches!(machine.status(), Status::Paused(Reason::Hit { hit: Hit::Return, probe: PROBE, .. }));
        if leg != Leg::Arrived && !has_returned {
            return Ok(leg);
        }
        step.mark = None;
        let pc = view.find(machine, step.thread).map(|(hart, _)| machine.hart(hart).core.state.pc);
        if pc.is_some_and(|pc| !(step.range.contains(&pc) || has_returned && step.origin == Some(pc))) {
            return Ok(Leg::Arrived);
        }
    }
    // The last leg may have ended in a return, which is nothing to report.
    machine.play(Some(Mark::after(0)))?;
    Ok(Leg::More)
}

fn go_to_start(machine: &mut Stopped, thread: ThreadId) -> Result<Halt> {
    machine.go_to(Mark::at(0))?;
    Ok(Halt::HistoryBegins(thread))
}

/// Describes a sighting that the machine has been brought to. From a thread's birth, goes on to its first instruction.
fn arrive(machine: &mut Stopped, view: &View, Sighting { hart, hit, .. }: Sighting) -> Result<Halt> {
    let thread = view.thread_on(machine.hart(hart)).context("the thread is gone")?;
    if let Hit::Access(access) = hit {
        return Ok(Halt::Watchpoint(thread, access));
    } else if view.shows(machine.hart(hart)) {
        return Ok(Halt::Breakpoint(thread));
    }
    let triggers = Triggers { user_returns: true, ..Triggers::default() };
    let probes = Probes::from([(PROBE, view.probe(triggers, move |_, _, hit, it| hit == Hit::Return && it == thread))]);
    while machine.play_with(&probes, None)? == Leg::More {}
    Ok(Halt::HistoryBegins(thread))
}

/// Undoes a thread's last instruction. An attempt that ended in a page fault does not count as one.
fn step_back(machine: &mut Stopped, view: &View, thread: ThreadId, points: &Points) -> Result<Halt> {
    let pc = |machine: &Stopped, hart: usize| machine.hart(hart).core.state.pc;
    let origin = view.find(machine, thread).map(|(hart, _)| pc(machine, hart));
    let (hart, steps) = loop {
        let (hart, steps) = match view.find(machine, thread) {
            Some(found) => found,
            None => match last_exit(machine, view, thread)? {
                None => return go_to_start(machine, thread),
                Some(Sighting { hart, steps, hit: Hit::Trap(trap) }) => {
                    let faults = [Cause::FetchPage, Cause::LoadPage, Cause::StorePage];
                    if faults.iter().any(|&cause| trap.is(cause)) && origin.is_none_or(|pc| pc == trap.pc) {
                        machine.go_to(Mark::before_step(hart, steps - 1))?;
                        continue;
                    }
                    (hart, steps)
                }
                Some(birth) => {
                    machine.go_to(birth.mark())?;
                    return arrive(machine, view, birth);
                }
            },
        };
        let Some(previous) = steps.checked_sub(1) else { return go_to_start(machine, thread) };
        machine.go_to(Mark::before_step(hart, previous))?;
        if machine.hart(hart).core.state.steps != previous {
            return go_to_start(machine, thread);
        } else if view.find(machine, thread).is_some() {
            break (hart, previous);
        }
    };
    if !points.watchpoints.is_empty() {
        let triggers = Triggers { watchpoints: points.watchpoints.clone(), ..Triggers::default() };
        let after = Mark::after_steps(hart, steps + 1);
        machine.play_with(&Probes::from([(PROBE, Probe::stopping(triggers))]), Some(after))?;
        if let Status::Paused(Reason::Hit { hit: Hit::Access(access), .. }) = machine.status() {
            return machine.go_to(after).map(|()| Halt::Watchpoint(thread, access));
        }
        machine.go_to(Mark::before_step(hart, steps))?;
    }
    Ok(Halt::Stepped(thread))
}

/// When a thread of a process last entered the kernel, or else was born there.
fn last_exit(machine: &mut Stopped, view: &View, thread: ThreadId) -> Result<Option<Sighting>> {
    let probe = view.probe(Triggers { user_traps: TrapSet::ALL, ..Triggers::default() }, move |view, hart, hit, it| {
        it == thread && (matches!(hit, Hit::Trap(_)) || view.milestone(hart) == Some(Milestone::Birth))
    });
    let mut search = Search::new(machine, probe);
    loop {
        if let Some(found) = search.advance(machine)? {
            return Ok(found);
        }
    }
}
