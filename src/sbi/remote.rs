//! Calls that reach other harts: interrupts and fences. A set of harts is a bit mask.

use super::{Arguments, Error};
use crate::bus::{PAGE_SIZE, Request, VirtAddr};
use crate::cpu::Hart;

/// A fence over more pages than this flushes the whole address space.
const PAGES_ONE_BY_ONE: u64 = 64;

fn all(hart: &Hart) -> u64 {
    u64::MAX >> (64 - hart.platform().lines.len())
}

/// The harts that a mask and its base name.
pub fn targets(hart: &Hart, [mask, base, ..]: Arguments) -> Result<u64, Error> {
    match base {
        u64::MAX => Ok(all(hart)),
        _ if mask == 0 => Ok(0),
        0..64 if mask & !(all(hart) >> base) == 0 => Ok(mask << base),
        _ => Err(Error::InvalidParameter),
    }
}

/// The harts in the mask at a virtual address. A fault there is the `ecall`'s.
pub fn legacy_targets(hart: &mut Hart, address: u64) -> Option<u64> {
    let mask = if address == 0 { u64::MAX } else { hart.load_for_ecall(VirtAddr(address))? };
    Some(mask & all(hart))
}

pub fn interrupt(hart: &Hart, targets: u64) -> u64 {
    hart.platform().lines_in(targets).for_each(|line| line.request(Request::SupervisorSoftware));
    0
}

/// Returns once no target can execute another instruction without the fence. `function` is RFENCE's, 0 to 2.
pub fn fence(hart: &mut Hart, targets: u64, function: u64, [start, size, asid]: [u64; 3]) -> u64 {
    let (request, asid) = match function {
        0 => (Request::ForgetCode, None),
        1 => (Request::FlushTlb, None),
        _ => (Request::FlushAddressSpace, Some(asid as u16)),
    };
    let own = 1 << hart.id();
    if targets & own != 0 && request != Request::ForgetCode {
        if size == 0 || size > PAGES_ONE_BY_ONE * PAGE_SIZE {
            hart.fence_translations(None, asid);
        } else {
            for offset in (0..VirtAddr(start).offset() + size).step_by(PAGE_SIZE as usize) {
                hart.fence_translations(Some(VirtAddr(start) + offset), asid);
            }
        }
    }
    let others = || hart.platform().lines_in(targets & !own);
    others().for_each(|line| line.post(request));
    // Two harts may be waiting for each other.
    hart.line().set_away(true);
    while others().any(|line| request.is_in(line.requests()) && !line.is_away()) {
        std::thread::yield_now();
    }
    hart.line().set_away(false);
    0
}
