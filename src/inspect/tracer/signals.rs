//! Catches signals on their way to a thread, at the points where `get_signal` has made up its mind.
//!
//! It either returns a signal that has a handler, or goes on to `do_coredump` or `do_group_exit`. At each of these it
//! holds no lock, so a thread can sleep there, and a signal can be discarded by making it return with none.

use rustc_hash::FxHashMap;

use super::{Plan, SIGKILL};
use crate::cpu::State;
use crate::inspect::call::Detour;
use crate::inspect::registers::{A0, RA, SP};
use crate::inspect::{Kernel, Result, Task, Tid};

const SIGINT: u8 = 2;
const PF_SIGNALED: u64 = 0x400;

pub enum Verdict {
    Continue,
    /// There is a new hook.
    Rearm,
    Report(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unreported,
    Reported(u8),
    Pass,
    Discard,
}

/// A thread that is in `get_signal`.
struct Delivery {
    /// Its registers on entry.
    entry: [u64; 32],
    stage: Stage,
    /// A thread that is held waits for its turn by sleeping, one tick at a time.
    nap: Option<Detour>,
}

pub struct Signals {
    get_signal: u64,
    /// Where `get_signal` returns to, once a call has been seen.
    return_site: Option<u64>,
    core_dumps: Vec<u64>,
    do_group_exit: u64,
    sleep: u64,
    deliveries: FxHashMap<Tid, Delivery>,
    /// What the debugger has sent, and so need not be told of.
    sent: Vec<(Tid, u8)>,
    /// Set once nothing more is to be reported.
    passing: bool,
}

impl Signals {
    pub fn new(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            get_signal: kernel.symbol("get_signal")?,
            return_site: None,
            core_dumps: kernel.core_dumps(),
            do_group_exit: kernel.symbol("do_group_exit")?,
            sleep: kernel.symbol("schedule_timeout_uninterruptible")?,
            deliveries: FxHashMap::default(),
            sent: Vec::new(),
            passing: false,
        })
    }

    pub fn hooks(&self) -> impl Iterator<Item = u64> {
        self.core_dumps.iter().copied().chain([self.get_signal, self.do_group_exit]).chain(self.return_site)
    }

    pub fn reported(&mut self, tid: Tid, signal: u8) {
        if let Some(delivery) = self.deliveries.get_mut(&tid) {
            delivery.stage = Stage::Reported(signal);
        }
    }

    /// Settles the reported signals of the threads that are to run. Returns the signals that have yet to be sent.
    pub fn decide(&mut self, plan: &Plan) -> Vec<(Tid, u8)> {
        let mut unsent: Vec<_> = plan.threads.iter().filter_map(|&(tid, action)| Some((tid, action.signal?))).collect();
        for (&tid, delivery) in &mut self.deliveries {
            if let (Stage::Reported(signal), Some(action)) = (delivery.stage, plan.action(tid)) {
                delivery.stage = if action.signal == Some(signal) { Stage::Pass } else { Stage::Discard };
                unsent.retain(|&other| other != (tid, signal));
            }
        }
        self.sent.extend(&unsent);
        unsent
    }

    pub fn let_all_pass(&mut self) {
        self.passing = true;
    }

    /// Whether a thread is kept from going on with a signal.
    pub fn detains(&self, tid: Tid) -> bool {
        self.deliveries.get(&tid).is_some_and(|delivery| delivery.nap.is_some() || delivery.stage != Stage::Unreported)
    }

    pub fn any_napping(&self) -> bool {
        self.deliveries.values().any(|delivery| delivery.nap.is_some())
    }

    pub fn forget(&mut self, tid: Tid) {
        self.deliveries.remove(&tid);
        self.sent.retain(|&(other, _)| other != tid);
    }

    /// For a thread at one of the hooks. It comes here again after each pause and each nap.
    pub fn judge(&mut self, kernel: &Kernel, state: &mut State, tid: Tid, held: bool) -> Result<Verdict> {
        if state.pc == self.get_signal {
            self.deliveries.insert(tid, Delivery { entry: state.x, stage: Stage::Unreported, nap: None });
            let known = self.return_site.replace(state.x[RA]) == Some(state.x[RA]);
            return Ok(if known { Verdict::Continue } else { Verdict::Rearm });
        }
        let Some(mut delivery) = self.deliveries.remove(&tid) else { return Ok(Verdict::Continue) };
        if let Some(nap) = delivery.nap.take() {
            nap.end(state);
        }
        let (task, is_fatal) = (Task::on(state), Some(state.pc) != self.return_site);
        // A signal that is fatal but dumps no core has doomed all threads as soon as it was sent.
        let doom = if is_fatal { kernel.group_status(task)? } else { None };
        let signal = match doom {
            Some(status) => status as u8 & 0x7f,
            // When another thread ends the process, `get_signal` leaves the `ksignal` as it found it.
            None if state.pc == self.do_group_exit => state.x[A0] as u8,
            None if is_fatal || state.x[A0] & 1 != 0 => kernel.get(delivery.entry[A0], "ksignal.info.si_signo")? as u8,
            None => 0,
        };
        // gdb takes SIGINT for its own and would discard it, but here it is the Ctrl-C of the guest's console.
        if self.passing || signal == 0 || signal == SIGKILL || signal == SIGINT && !is_fatal {
            return Ok(Verdict::Continue);
        }
        if let Some(index) = self.sent.iter().position(|&sent| sent == (tid, signal) || is_fatal && sent.1 == signal)
            && delivery.stage == Stage::Unreported
        {
            self.sent.swap_remove(index);
            delivery.stage = Stage::Pass;
        }
        match delivery.stage {
            _ if held => {
                delivery.nap = Some(Detour::begin(state, self.sleep, &[1], state.x[SP]));
                self.deliveries.insert(tid, delivery);
            }
            Stage::Unreported | Stage::Reported(_) => {
                self.deliveries.insert(tid, delivery);
                return Ok(Verdict::Report(signal));
            }
            Stage::Discard if doom.is_none() => {
                kernel.set(task.0, "task_struct.flags", kernel.get(task.0, "task_struct.flags")? & !PF_SIGNALED)?;
                (state.x, state.pc) = (delivery.entry, delivery.entry[RA]);
                state.x[A0] = 0;
            }
            Stage::Pass | Stage::Discard => self.passing = is_fatal,
        }
        Ok(Verdict::Continue)
    }
}
