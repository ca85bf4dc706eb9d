//! Follows a step into a signal's handler, and out of a call by `longjmp`. On RISC-V, gdb can do neither by itself.
//!
//! gdb steps a Linux process by a breakpoint on the next instruction, so a handler would run unseen. The stub reports a
//! breakpoint at the handler's start. gdb takes that for the end of its step, or ignores it if it was not stepping.
//!
//! `next` passes over a call by a breakpoint on the return address, which a `longjmp` never reaches. While gdb has such
//! a breakpoint, the stub has its own on `longjmp`, and stops the thread if it lands outside the call.

use std::sync::Arc;

use anyhow::Result;
use gdbstub::common::Signal;

use super::condition::Condition;
use super::debuggee::{Halt, Plan, Progress, ThreadId};
use super::debugger::{Debugger, Subject};
use super::packet;
use super::points::{Kind, Points};
use crate::bus::VirtAddr;
use crate::cpu::Register;

const LONGJMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];
/// A `jmp_buf` starts with `ra`, `sp` and `s0` to `s11`. Their order depends on the library, so each may be the landing.
const SAVED_WORDS: usize = 14;

const RA: Register = Register::X(1);
const SP: Register = Register::X(2);
const TP: Register = Register::X(4);
const A0: Register = Register::X(10);

#[derive(Default)]
pub struct Jumps {
    /// Other clients would not ignore a breakpoint that they have not set.
    pub is_gdb: bool,
    /// The thread that is on its way into a handler.
    entering: Option<ThreadId>,
    longjmps: Vec<u64>,
    /// The breakpoints at gdb's last resume, and the `pc`, whose breakpoint gdb lifts for a moment.
    before: (Arc<Points>, u64),
    /// The last call on whose return address gdb has put a new breakpoint.
    call: Option<Call>,
    /// gdb's last resume, without its signals.
    plan: Plan,
}

struct Call {
    thread: ThreadId,
    ra: u64,
    sp: u64,
    tp: u64,
    /// Where the `longjmp` that is under way may land.
    landings: Vec<u64>,
}

impl Jumps {
    /// Asks for the address of each `longjmp` in turn. gdb starts this whenever it has new symbols.
    pub fn look_up(&mut self, value: &[u8], name: &[u8]) -> Vec<u8> {
        let mut names = LONGJMPS.iter().map(|name| packet::hex(name.as_bytes()));
        if name.is_empty() {
            self.longjmps.clear();
        } else if names.any(|asked| asked == name) {
            self.longjmps.extend(packet::number(value).filter(|address| !self.longjmps.contains(address)));
        }
        names.next().map_or(b"OK".to_vec(), |name| [b"qSymbol:", &name[..]].concat())
    }

    /// The call that gdb waits for the end of, and the stub's own breakpoints for it.
    fn hooks(&self, points: &Points) -> Option<(&Call, &[u64])> {
        let is_stepping = self.plan.actions.iter().any(|action| action.step.is_some());
        let call = self.call.as_ref().filter(|call| !is_stepping && points.has(call.ra))?;
        Some((call, if call.landings.is_empty() { &self.longjmps } else { &call.landings }))
    }

    pub fn add_hooks(&self, mut points: Arc<Points>) -> Arc<Points> {
        if let Some((call, hooks)) = self.hooks(&points) {
            let conditions = vec![Condition::equality(TP, call.tp)];
            let hooks = hooks.iter().map(|&hook| ((VirtAddr(hook), Kind::Hook), conditions.clone()));
            Arc::make_mut(&mut points).breakpoints.extend(hooks);
        }
        points
    }
}

impl Debugger {
    fn registers_of<const N: usize>(&mut self, thread: ThreadId, registers: [Register; N]) -> Option<[u64; N]> {
        self.with(|debuggee, machine| debuggee.registers(machine, thread, &registers)).ok()?.try_into().ok()
    }

    /// Looks at a resume that gdb has asked for, and makes the delivery of a signal a step.
    pub fn foresee_jumps(&mut self, plan: &mut Plan) {
        self.jumps.plan = plan.clone();
        self.jumps.plan.actions.iter_mut().for_each(|action| action.signal = None);
        self.jumps.entering = None;
        if self.backwards.is_some() {
            self.jumps.call = None;
            return;
        }
        self.notice_call(plan.selected);
        let is_wanted = self.jumps.is_gdb && matches!(self.subject, Subject::Process(_));
        if is_wanted
            && plan.actions.iter().all(|action| action.step.is_none())
            && let Some(action) = plan.actions.iter_mut().find(|action| action.signal.is_some())
            // With a breakpoint there, gdb means to pass over the handler.
            && self.registers_of(action.thread, [Register::Pc]).is_some_and(|[pc]| !self.points.has(pc))
        {
            (action.step, self.jumps.entering) = (Some(0..0), Some(action.thread));
        }
    }

    fn notice_call(&mut self, thread: ThreadId) {
        if !self.jumps.longjmps.is_empty()
            && let Some([pc, ra, sp, tp]) = self.registers_of(thread, [Register::Pc, RA, SP, TP])
        {
            let (jumps, points) = (&mut self.jumps, &self.points);
            let (old, old_pc) = std::mem::replace(&mut jumps.before, (points.clone(), pc));
            let is_new = points.has(ra) && !old.has(ra) && ra != old_pc && ra != pc;
            if is_new && !jumps.call.as_ref().is_some_and(|call| points.has(call.ra)) {
                jumps.call = Some(Call { thread, ra, sp, tp, landings: Vec::new() });
            }
        }
    }

    /// Turns a halt of the stub's own making into one for gdb, or else goes on from it.
    pub fn follow_jumps(&mut self, is_interrupted: bool) -> Result<()> {
        while let Some(Progress::Halted(halt)) = &self.progress {
            let halt = match *halt {
                Halt::Stepped(thread) if self.jumps.entering == Some(thread) => Some(Halt::Breakpoint(thread)),
                Halt::Breakpoint(thread) => {
                    self.pass_hook(thread).or(is_interrupted.then_some(Halt::Signal(thread, Signal::SIGINT)))
                }
                _ => break,
            };
            if let Some(halt) = halt {
                self.progress = Some(Progress::Halted(halt));
                break;
            }
            self.go(self.jumps.plan.clone())?;
        }
        Ok(())
    }

    /// What gdb is to hear of a breakpoint, if anything.
    fn pass_hook(&mut self, thread: ThreadId) -> Option<Halt> {
        let plain = Some(Halt::Breakpoint(thread));
        let Some((call, hooks)) = self.jumps.hooks(&self.points) else { return plain };
        let (own, ra, top, is_landing, hooks) =
            (call.thread, call.ra, call.sp, !call.landings.is_empty(), hooks.to_vec());
        let Some([pc, sp, a0]) = self.registers_of(thread, [Register::Pc, SP, A0]) else { return plain };
        if thread == own && sp >= top && (pc == ra || is_landing && hooks.contains(&pc)) {
            self.jumps.call = None;
            // gdb would pass over any other stop for as long as it waits for the return.
            return if pc == ra { plain } else { Some(Halt::Signal(thread, Signal::SIGZERO)) };
        } else if !hooks.contains(&pc) {
            return plain;
        }
        let mut saved = [[0; 8]; SAVED_WORDS];
        let landings = if is_landing {
            Vec::new()
        } else {
            // What cannot be read stays zero, where nothing lands.
            let _ = self.with(|it, machine| Ok(it.read(machine, thread, VirtAddr(a0), saved.as_flattened_mut())));
            saved.into_iter().map(u64::from_le_bytes).filter(|word| !hooks.contains(word)).collect()
        };
        self.jumps.call =
            self.jumps.call.take().filter(|_| is_landing || !landings.is_empty()).map(|call| Call { landings, ..call });
        plain.filter(|_| self.points.has(pc))
    }
}
