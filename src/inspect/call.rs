//! Has the guest's kernel call one of its own functions, for what only it can do soundly: bring in a page, copy one
//! before a write, open a file or send a signal.
//!
//! Such functions sleep, so they need a task that holds no locks. `kthreadd` is one, at the point where it goes to
//! sleep for lack of work. To get it there, a hart is sent an interrupt with no cause, and at the end of that it is
//! made to wake `kthreadd`. Linux allows for both spurious interrupts and spurious wake-ups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::registers::{A0, RA, SP};
use super::{Error, Kernel, Result, Task};
use crate::bus::{Request, VirtAddr};
use crate::cpu::{Hart, State, Triggers, interrupt};
use crate::machine::{Event, Probe, Stopped};

const PROBE: &str = "kernel call";
/// How long the guest gets for anything that it is asked to do.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most data that a call takes. It lies on a kernel stack, which has four times as much.
pub const BUFFER_LIMIT: usize = 4096 + 16;
const KTHREADD: u32 = 2;

#[derive(Clone, Copy)]
pub enum Argument {
    Value(u64),
    /// The address of this byte of the buffer.
    Buffer(usize),
}

/// The registers of a hart that was sent off to call a function, and that will come back to the same `pc`.
pub struct Detour {
    saved: [u64; 32],
    sp: u64,
}

impl Detour {
    /// The function's frame starts at `sp`.
    pub fn begin(state: &mut State, function: u64, arguments: &[u64], sp: u64) -> Self {
        let saved = state.x;
        state.x[A0..A0 + arguments.len()].copy_from_slice(arguments);
        (state.x[RA], state.x[SP], state.pc) = (state.pc, sp, function);
        Self { saved, sp }
    }

    /// At the `pc` where it began: if the function has returned, restores the registers and gives its result.
    pub fn end(&self, state: &mut State) -> Option<u64> {
        (state.x[SP] == self.sp).then(|| std::mem::replace(&mut state.x, self.saved)[A0])
    }
}

/// Runs the machine, which stays paused to everyone else, until `done`.
pub fn run_until(machine: &mut Stopped, mut done: impl FnMut(&mut Stopped) -> bool) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !done(machine) {
        if Instant::now() > deadline || !machine.run_briefly() {
            return Err(Error::Unresponsive);
        }
    }
    Ok(())
}

/// The addresses that every call needs.
#[derive(Clone)]
pub struct Caller {
    kernel: Arc<Kernel>,
    interrupt_exits: Vec<u64>,
    wake_up_process: u64,
    schedule: u64,
}

struct Call {
    caller: Caller,
    kthreadd: Task,
    /// `None` once the call has begun, or if it is no longer wanted.
    function: Option<u64>,
    arguments: Vec<Argument>,
    buffer: Vec<u8>,
    woken: bool,
    waking: Option<Detour>,
    calling: Option<Detour>,
    result: Option<u64>,
}

impl Caller {
    pub fn new(kernel: &Arc<Kernel>) -> Result<Self> {
        Ok(Self {
            kernel: kernel.clone(),
            interrupt_exits: kernel.any_symbols(&["irq_exit_rcu", "irq_exit"]),
            wake_up_process: kernel.symbol("wake_up_process")?,
            schedule: kernel.symbol("schedule")?,
        })
    }

    /// Returns the function's result, and leaves in `buffer` what the function made of it.
    pub fn call(&self, machine: &mut Stopped, name: &str, arguments: &[Argument], buffer: &mut [u8]) -> Result<u64> {
        assert!(buffer.len() <= BUFFER_LIMIT);
        // An earlier call that took too long still has to put the registers back.
        if machine.probe(PROBE).is_some() {
            return Err(Error::Unresponsive);
        }
        let call = Arc::new(Mutex::new(Call {
            caller: self.clone(),
            kthreadd: self.kernel.leader(KTHREADD)?,
            function: Some(self.kernel.symbol(name)?),
            arguments: arguments.into(),
            buffer: buffer.into(),
            woken: false,
            waking: None,
            calling: None,
            result: None,
        }));
        machine.set_probe(PROBE, self.probe(machine, call.clone()));
        if let Some(hart) = machine.harts().find(|hart| hart.core.state.mie & interrupt::SSI != 0) {
            hart.line().request(Request::SupervisorSoftware);
        }
        let outcome = run_until(machine, |machine| machine.probe(PROBE).is_none());
        let mut call = call.lock();
        call.function = None;
        if call.is_over() {
            machine.remove_probe(PROBE);
        }
        buffer.copy_from_slice(&call.buffer);
        outcome.and(call.result.ok_or(Error::Unresponsive))
    }

    /// The probe removes itself when the call is over, or when the machine is reset.
    fn probe(&self, machine: &Stopped, call: Arc<Mutex<Call>>) -> Probe {
        let control = machine.control().clone();
        let remove = move || control.soon(|machine| machine.remove_probe(PROBE));
        let on_reset = remove.clone();
        let resets = machine.control().subscribe(move |event| {
            if matches!(event, Event::Reset { .. }) {
                on_reset();
            }
        });
        let judge = move |hart: &mut Hart, _| {
            let (_subscribed, mut call) = (&resets, call.lock());
            if call.advance(&mut hart.core.state).is_err() {
                call.function = None;
            }
            if call.is_over() {
                remove();
            }
            false
        };
        let breakpoints = self.interrupt_exits.iter().copied().chain([self.schedule]).map(VirtAddr).collect();
        Probe { triggers: Triggers { breakpoints, ..Triggers::default() }, judge: Arc::new(judge) }
    }
}

impl Call {
    fn is_over(&self) -> bool {
        self.function.is_none() && self.waking.is_none() && self.calling.is_none()
    }

    fn advance(&mut self, state: &mut State) -> Result<()> {
        let Caller { kernel, wake_up_process, schedule, .. } = &self.caller;
        if state.pc != *schedule {
            if self.waking.as_ref().is_some_and(|detour| detour.end(state).is_some()) {
                self.waking = None;
            } else if !std::mem::replace(&mut self.woken, true) {
                self.waking = Some(Detour::begin(state, *wake_up_process, &[self.kthreadd.0], state.x[SP]));
            }
        } else if let Some(detour) = &self.calling {
            if let Some(result) = detour.end(state) {
                let place = detour.sp;
                self.calling = None;
                self.buffer = kernel.bytes(place, self.buffer.len())?;
                self.result = Some(result);
            }
        } else if Task::on(state) == self.kthreadd
            && kernel.symbols().name(state.x[RA]).is_some_and(|(name, _)| name == "kthreadd")
            && let Some(function) = self.function.take()
        {
            let place = state.x[SP].wrapping_sub(self.buffer.len() as u64) & !15;
            kernel.write(place, &self.buffer)?;
            // It was about to sleep. Now `schedule` will return at once, and it will look for work again.
            kernel.set(self.kthreadd.0, "task_struct.__state|task_struct.state", 0)?;
            let value = |argument: &Argument| match *argument {
                Argument::Value(value) => value,
                Argument::Buffer(offset) => place.wrapping_add(offset as u64),
            };
            self.calling =
                Some(Detour::begin(state, function, &Vec::from_iter(self.arguments.iter().map(value)), place));
        }
        Ok(())
    }
}
