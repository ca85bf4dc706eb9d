//! `-strace`: logs the system calls and signals of programs with a given name. The guest cannot tell.

mod format;
mod names;
mod signatures;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::format::Call;
use super::registers::{A0, A7};
use super::space::may_be_starting;
use super::{Kernel, Linux, Result, Space, Task, Tid, paging};
use crate::bus::VirtAddr;
use crate::cpu::{Cause, Hart, Hit, State, TrapSet, Triggers};
use crate::machine::{Control, Event, Probe, Stopped, Subscription};

const PROBE: &str = "strace";
/// A call that lasts for two of these periods is logged before it ends, so that a hang shows where it is.
const PERIOD: Duration = Duration::from_millis(100);

/// Takes each line of the log.
pub type Sink = Box<dyn Fn(&str) + Send + Sync>;

/// Dropping this logs the calls that have not ended.
pub struct Strace {
    alive: Option<Sender<()>>,
    ticker: Option<JoinHandle<()>>,
    _resets: Subscription,
}

struct Shared {
    linux: Linux,
    name: String,
    sink: Sink,
    control: Control,
    /// Whether `session` is set. Until then, other programs do not even wait for its lock.
    active: AtomicBool,
    session: Mutex<Option<Session>>,
}

/// Lasts while any process is traced.
struct Session {
    kernel: Arc<Kernel>,
    get_signal: u64,
    signal_setup_done: u64,
    core_dumps: Vec<u64>,
    do_exit: u64,
    /// The root page table of each process, and the count of its `execve` calls.
    processes: FxHashMap<Tid, (u64, u64)>,
    threads: FxHashMap<Tid, Thread>,
}

#[derive(Default)]
struct Thread {
    pid: Tid,
    /// The call that it is in, with the address of its `ecall`.
    call: Option<(Call, u64)>,
    /// For how many periods it has been in that call.
    age: u32,
    /// The last hook that it passed. A debugger's pause makes a hart reach the same one again.
    hook: u64,
    exited: bool,
}

impl Strace {
    pub fn start(linux: &Linux, machine: &mut Stopped, name: &str, sink: Sink) -> std::io::Result<Self> {
        let (linux, control) = (linux.clone(), machine.control().clone());
        let (active, session) = Default::default();
        let shared = Arc::new(Shared { linux, name: name.into(), sink, control, active, session });
        shared.arm(machine);
        let on_reset = shared.clone();
        let resets = machine.control().subscribe(move |event| {
            if matches!(event, Event::Reset { .. }) {
                on_reset.replace(&mut on_reset.session.lock(), None);
            }
        });
        let (alive, dropped) = bounded(0);
        let ticker = crate::host::spawn(PROBE, move || {
            while dropped.recv_timeout(PERIOD).is_err_and(|error| error.is_timeout()) {
                shared.tick();
            }
            (0..2).for_each(|_| shared.tick());
        })?;
        Ok(Self { alive: Some(alive), ticker: Some(ticker), _resets: resets })
    }
}

impl Drop for Strace {
    fn drop(&mut self) {
        self.alive = None;
        self.ticker.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn log(&self, tid: Tid, text: &str) {
        (self.sink)(&format!("[{tid}] {text}"));
    }

    fn arm(self: &Arc<Self>, machine: &mut Stopped) {
        let mut triggers = Triggers { user_returns: true, ..Triggers::default() };
        if let Some(session) = &*self.session.lock() {
            let hooks = [session.get_signal, session.signal_setup_done, session.do_exit];
            triggers.breakpoints = hooks.iter().chain(&session.core_dumps).map(|&hook| VirtAddr(hook)).collect();
            triggers.user_traps = TrapSet::of(Cause::UserEcall as u64);
        }
        let shared = self.clone();
        let judge = move |hart: &mut Hart, hit| {
            shared.judge(&hart.core.state, hit);
            false
        };
        machine.set_probe(PROBE, Probe { triggers, judge: Arc::new(judge) });
    }

    fn replace(self: &Arc<Self>, session: &mut Option<Session>, new: Option<Session>) {
        self.active.store(new.is_some(), Relaxed);
        *session = new;
        let shared = self.clone();
        self.control.soon(move |machine| shared.arm(machine));
    }

    fn tick(&self) {
        let Some(session) = &mut *self.session.lock() else { return };
        for (&tid, thread) in &mut session.threads {
            thread.age = thread.age.saturating_add(1);
            if let (Some((call, _)), 2) = (&thread.call, thread.age) {
                let space = Space::of(&session.kernel, call.task).ok();
                self.log(tid, &format!("{} <unfinished ...>", call.text(space.as_ref(), None)));
            }
        }
    }

    fn judge(self: &Arc<Self>, state: &State, hit: Hit) {
        if hit == Hit::Return
            && may_be_starting(state)
            && let Err(error) = self.look_for_start(state)
        {
            tracing::error!("-strace {}: {error}", self.name);
            self.control.soon(|machine| machine.remove_probe(PROBE));
        }
        if self.active.load(Relaxed) {
            let mut guard = self.session.lock();
            let Some(session) = &mut *guard else { return };
            // A kernel that is too damaged to say who is running leaves nothing to log.
            let _ = session.observe(self, state, hit);
            if session.processes.is_empty() {
                self.replace(&mut guard, None);
            }
        }
    }

    fn look_for_start(self: &Arc<Self>, state: &State) -> Result<()> {
        let kernel = self.linux.kernel_on([state])?;
        let Some(space) = Space::starting(&kernel, state) else { return Ok(()) };
        let pid = kernel.pid(space.task)?;
        let program = (space.root(), kernel.get(space.task.0, "task_struct.self_exec_id")?);
        let mut guard = self.session.lock();
        let known = guard.as_ref().and_then(|session| session.processes.get(&pid));
        if known.map_or_else(|| !space.is_called(&self.name), |known| *known == program) {
            return Ok(());
        } else if guard.is_none() {
            self.replace(&mut guard, Some(Session::new(&kernel)?));
        }
        if let Some(session) = &mut *guard {
            session.processes.insert(pid, program);
            session.threads.retain(|_, thread| thread.pid != pid);
        }
        self.log(pid, &format::started(&space, state));
        Ok(())
    }
}

impl Session {
    fn new(kernel: &Arc<Kernel>) -> Result<Self> {
        Ok(Self {
            kernel: kernel.clone(),
            get_signal: kernel.symbol("get_signal")?,
            signal_setup_done: kernel.symbol("signal_setup_done")?,
            core_dumps: kernel.core_dumps(),
            do_exit: kernel.symbol("do_exit")?,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
        })
    }

    fn observe(&mut self, shared: &Shared, state: &State, hit: Hit) -> Result<()> {
        let (kernel, task, root) = (&*self.kernel, Task::on(state), paging::root(state.satp));
        // A process that fails late in `execve` exits under a page table that was never seen.
        if state.pc != self.do_exit && !self.processes.values().any(|process| process.0 == root) {
            return Ok(());
        }
        let (pid, tid) = (kernel.pid(task)?, kernel.tid(task)?);
        if !self.processes.contains_key(&pid) {
            return Ok(());
        }
        let thread = self.threads.entry(tid).or_insert(Thread { pid, ..Thread::default() });
        let space = Space::of(kernel, task).ok();
        let finish = |thread: &mut Thread, result: Option<u64>, otherwise: &str| {
            if let Some((call, _)) = thread.call.take() {
                let outcome = result.map_or(otherwise.into(), |result| call.outcome(result));
                shared.log(tid, &format!("{} = {outcome}", call.text(space.as_ref(), result)));
            }
        };
        let signal_at = |info| Ok(format::signal(kernel.bytes(info, 32)?.first_chunk().unwrap_or(&[0; 32])));
        match hit {
            Hit::Trap(trap) => {
                let call = Call { task, number: state.x[A7], arguments: std::array::from_fn(|at| state.x[A0 + at]) };
                *thread = Thread { pid, call: Some((call, trap.pc)), ..Thread::default() };
            }
            Hit::Return => finish(thread, Some(state.x[A0]), ""),
            // A debugger may have sent the hart elsewhere.
            Hit::Breakpoint(hook) if hook.0 == state.pc && std::mem::replace(&mut thread.hook, hook.0) != hook.0 => {
                if hook.0 == self.get_signal {
                    // A call that is to be restarted has been set back to its `ecall`, or is about to be.
                    let registers = kernel.registers(task, None)?;
                    let rewound = thread.call.as_ref().is_some_and(|&(_, ecall)| registers.pc == ecall);
                    finish(thread, Some(registers.x[A0]).filter(|_| !rewound), "? (interrupted by a signal)");
                } else if hook.0 == self.signal_setup_done {
                    shared.log(tid, &signal_at(kernel.member(state.x[A0 + 1], "ksignal.info")?)?);
                } else if hook.0 != self.do_exit {
                    shared.log(tid, &signal_at(state.x[A0])?);
                } else {
                    finish(thread, None, "?");
                    thread.exited = true;
                    return self.note_exit(shared, task, state.x[A0] as u32);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note_exit(&mut self, shared: &Shared, task: Task, status: u32) -> Result<()> {
        let (pid, mut present, mut living) = (self.kernel.pid(task)?, HashSet::new(), false);
        for sibling in self.kernel.siblings(task)? {
            let tid = self.kernel.tid(sibling)?;
            living |= !self.kernel.is_exiting(sibling)? && !self.threads.get(&tid).is_some_and(|thread| thread.exited);
            present.insert(tid);
        }
        self.threads.retain(|tid, thread| thread.pid != pid || living && present.contains(tid));
        if !living {
            self.processes.remove(&pid);
            shared.log(pid, &format::ended(self.kernel.group_status(task)?.unwrap_or(status)));
        }
        Ok(())
    }
}
