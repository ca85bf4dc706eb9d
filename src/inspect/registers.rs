//! A thread's user registers, whether they are on a hart or where the kernel saved them.

use super::{Error, Kernel, Result, Task};
use crate::cpu::{Cause, Privilege, State, status};

const ENOSYS: u64 = 38;
/// By this far into its trap handler, Linux has saved the registers.
const ENTRY_SIZE: u64 = 512;

pub const RA: usize = 1;
pub const SP: usize = 2;
pub const A0: usize = 10;
pub const A7: usize = 17;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub x: [u64; 32],
    pub pc: u64,
    pub f: [u64; 32],
    pub fcsr: u32,
}

impl Registers {
    fn take_floats(&mut self, state: &State) {
        (self.f, self.fcsr) = (state.f, u32::from(state.frm) << 5 | u32::from(state.fflags));
    }

    fn put_floats(&self, state: &mut State) {
        (state.f, state.frm, state.fflags) = (self.f, (self.fcsr >> 5 & 7) as u8, (self.fcsr & 31) as u8);
    }
}

/// Linux returns an error as a small negative number.
pub fn error_number(result: u64) -> Option<u32> {
    (result > 4096u64.wrapping_neg()).then_some(result.wrapping_neg() as u32)
}

/// Whether a hart is on its way into or out of the kernel, so that its task's registers are partly in each place.
pub fn is_in_transit(state: &State) -> bool {
    match state.privilege {
        Privilege::User => false,
        Privilege::Supervisor => {
            state.supervisor.scratch != 0 || state.pc.wrapping_sub(state.supervisor.tvec) < ENTRY_SIZE
        }
        Privilege::Machine => true,
    }
}

impl Kernel {
    /// The address of the `pt_regs` at the top of a task's kernel stack.
    pub(super) fn saved_registers(&self, task: Task) -> Result<u64> {
        let stack_size = match self.field("thread_union") {
            Ok(union) => union.size,
            Err(_) => self.symbol("__end_init_stack")?.wrapping_sub(self.symbol("init_stack")?),
        };
        let top = self.get(task.0, "task_struct.stack")?.wrapping_add(stack_size);
        Ok(top.wrapping_sub(self.field("pt_regs")?.size) & !15)
    }

    /// Whether a task that is in the kernel got there by a system call.
    pub(super) fn is_in_call(&self, task: Task) -> Result<bool> {
        Ok(self.get(self.saved_registers(task)?, "pt_regs.cause")? == Cause::UserEcall as u64)
    }

    /// `hart` is the one that runs the task, if any, and must not be in transit.
    ///
    /// A thread in a system call that has no result yet is shown at the `ecall`, as `ptrace` shows it.
    pub fn registers(&self, task: Task, hart: Option<&State>) -> Result<Registers> {
        let mut registers = Registers::default();
        if let Some(state) = hart.filter(|state| state.privilege == Privilege::User) {
            (registers.x, registers.pc) = (state.x, state.pc);
            registers.take_floats(state);
            return Ok(registers);
        }
        // `pt_regs` starts as the `user_regs_struct` of the ABI does: with `pc` in the place of `x0`.
        let saved = self.saved_registers(task)?;
        registers.x = *self.get_words(saved, "pt_regs")?.first_chunk().ok_or(Error::Damaged("`pt_regs`"))?;
        registers.pc = std::mem::take(&mut registers.x[0]);
        if self.is_in_call(task)? && registers.x[A0] == ENOSYS.wrapping_neg() {
            (registers.pc, registers.x[A0]) = (registers.pc.wrapping_sub(4), self.get(saved, "pt_regs.orig_a0")?);
        }
        // The kernel saves the float registers only when it switches tasks, and only if they have changed.
        match hart {
            Some(state) if self.get(saved, "pt_regs.status")? & status::FS == status::FS => {
                registers.take_floats(state)
            }
            _ => {
                let floats = self.get_words(task.0, "task_struct.thread.fstate.f")?;
                registers.f = *floats.first_chunk().ok_or(Error::Damaged("`fstate`"))?;
                registers.fcsr = self.get(task.0, "task_struct.thread.fstate.fcsr")? as u32;
            }
        }
        Ok(registers)
    }

    /// The counterpart of [`Self::registers`], for a task that is not in a system call.
    pub fn set_registers(&self, task: Task, hart: Option<&mut State>, new: &Registers) -> Result<()> {
        let old = self.registers(task, hart.as_deref())?;
        self.write(self.member(task.0, "task_struct.thread.fstate.f")?, &new.f.map(u64::to_le_bytes).concat())?;
        self.set(task.0, "task_struct.thread.fstate.fcsr", u64::from(new.fcsr & 0xff))?;
        let mut words = new.x;
        if let Some(state) = hart {
            // In the middle of a switch, the hart may have the next task's float registers already.
            if state.f == old.f {
                new.put_floats(state);
            }
            if state.privilege == Privilege::User {
                words[0] = 0;
                (state.x, state.pc) = (words, new.pc & !1);
                return Ok(());
            }
        }
        words[0] = new.pc & !1;
        self.write(self.saved_registers(task)?, &words.map(u64::to_le_bytes).concat())
    }
}
