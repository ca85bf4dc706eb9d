//! Tells code that halts, such as `1: wfi; j 1b`, from code that waits for something: a halt has no way out.

use crate::bus::VirtAddr;
use crate::cpu::{AddressSpace, Hart};
use crate::isa::{self, Op, Operand, System, X};

/// The longest way to a halt and round it. Unoptimised code calls a function for its `wfi`.
const MOST_INSTRUCTIONS: usize = 128;

/// The instruction at an address.
pub fn fetch(space: AddressSpace, pc: u64) -> Option<u32> {
    let mut bytes = [0; 4];
    let len = space.read(VirtAddr(pc), &mut bytes) as u64;
    let bits = u32::from_le_bytes(bytes);
    (len >= isa::length(bits)).then_some(if isa::length(bits) == 4 { bits } else { bits & 0xffff })
}

/// Whether a sleeping hart would only go back to sleep if it woke.
pub fn is_halted(hart: &Hart) -> bool {
    let pc = hart.core.state.pc;
    // A last `wfi` may have no code after it at all.
    fetch(hart.space(), pc).is_none_or(|bits| bits == 0) || follow(hart, pc).is_some()
}

/// Whether the code at `start` ends in a loop without a sign to anyone, and the hart is in that loop.
///
/// A loop that leads back to the instruction which `trapped` is a search, and no halt.
pub fn is_halted_by(hart: &Hart, start: u64, trapped: u64) -> bool {
    let is_halt =
        |Way { round, is_silent }| is_silent && round.contains(&hart.core.state.pc) && !round.contains(&trapped);
    follow(hart, start).is_some_and(is_halt)
}

struct Way {
    /// The addresses of the loop that it ends in.
    round: Vec<u64>,
    /// Whether it stores only to the stack and calls no firmware.
    is_silent: bool,
}

/// Executes on a copy of the registers, until the code repeats. Gives up at the first choice that it makes.
fn follow(hart: &Hart, mut pc: u64) -> Option<Way> {
    let (space, mut state) = (hart.space(), hart.core.state.clone());
    let (mut visited, mut stored, mut is_silent) = (Vec::new(), Vec::new(), true);
    while visited.len() < MOST_INSTRUCTIONS {
        let place = (pc, state.x(X::RA));
        if let Some(start) = visited.iter().position(|&earlier| earlier == place) {
            return Some(Way { round: visited[start..].iter().map(|&(pc, _)| pc).collect(), is_silent });
        }
        visited.push(place);
        let bits = fetch(space, pc)?;
        let (here, next) = (pc, pc.wrapping_add(isa::length(bits)));
        let plus = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
        pc = next;
        match hart.platform().decoder.decode(bits) {
            Op::Alu { op, rd, a, b } => state.set_x(rd, op.eval(state.x(a), state.operand(b))),
            Op::AddPc { rd, offset } => state.set_x(rd, plus(here, offset)),
            Op::Jump { link, offset } => {
                pc = plus(here, offset);
                state.set_x(link, next);
            }
            Op::JumpReg { link, base, offset } => {
                pc = plus(state.x(base), offset) & !1;
                state.set_x(link, next);
            }
            Op::Branch { condition, a, b, offset } if a == b => {
                pc = if condition.holds(0, 0) { plus(here, offset) } else { next };
            }
            Op::Store { src, base, offset, .. } => {
                is_silent &= base == X::SP;
                stored.push((plus(state.x(base), offset), state.x(src)));
            }
            // Only a return address needs to be right.
            Op::Load { rd, base, offset, .. } => {
                let (address, mut word) = (plus(state.x(base), offset), [0; 8]);
                space.read(VirtAddr(address), &mut word);
                let own = stored.iter().rfind(|(at, _)| *at == address);
                state.set_x(rd, own.map_or(u64::from_le_bytes(word), |&(_, value)| value));
            }
            Op::Csr { src, .. } => is_silent &= matches!(src, Operand::Reg(X::ZERO) | Operand::Imm(_)),
            Op::System(System::Ecall) => is_silent = false,
            Op::Fence { .. } | Op::System(System::Wfi | System::Pause { .. } | System::FenceI) => {}
            _ => return None,
        }
    }
    None
}
