//! Puts a hang into words.

use super::{Hang, Names, halt, refusal};
use crate::cpu::{Access, AddressSpace, Cause, Hart, Link, Privilege, Trap, TrapLoop, status};
use crate::formats::debug::Frame;
use crate::isa::{self, Op, X};
use crate::machine::Stopped;

/// How many frames of a backtrace are shown.
const DEPTH: usize = 24;

/// Whole lines. The first is a summary, and the others are indented.
pub fn explain(machine: &Stopped, names: &Names, hang: &Hang) -> String {
    let mut lines = Vec::new();
    let summary = match hang {
        Hang::Loop { hart, traps: TrapLoop { links, start, .. } } => {
            chain(&mut lines, machine.hart(*hart), names, links, Some(*start));
            let others = machine.harts().filter(|other| other.id() != *hart && other.trap_loop().is_some());
            let others: Vec<_> = others.map(|other| other.id().to_string()).collect();
            if !others.is_empty() {
                lines.push(format!("Other harts in a trap loop: {}", others.join(", ")));
            }
            format!("hart {hart} is caught in a trap loop")
        }
        Hang::Parked { hart, traps } => {
            chain(&mut lines, machine.hart(*hart), names, traps, None);
            format!("hart {hart} took a trap, and its handler only halts")
        }
        Hang::Asleep(harts) => {
            for (id, reasons) in harts {
                let hart = machine.hart(*id);
                // The hart is past its `wfi`.
                let frame = Frame { pc: hart.core.state.pc.wrapping_sub(4), x: hart.core.state.x };
                lines.push(format!("Hart {id} sleeps in {} at {}", hart.core.state.privilege, names.place(frame.pc)));
                lines.extend(reasons.iter().map(|reason| format!("  {reason}")));
                backtrace(&mut lines, names.backtrace(frame, hart.space()));
                if hart.open_traps().first().is_some_and(|first| !first.trap.is_interrupt()) {
                    lines.push("It has not returned from a trap.".into());
                    chain(&mut lines, hart, names, hart.open_traps(), None);
                }
            }
            "all harts are asleep, and nothing can wake them".into()
        }
    };
    lines.iter().fold(summary + "\n", |text, line| text + "  " + line + "\n")
}

/// One line on where a hart is.
pub fn whereabouts(hart: &Hart, names: &Names) -> String {
    let state = &hart.core.state;
    match (state.waiting, state.privilege) {
        (true, Privilege::Machine) if hart.platform().builtin_sbi => "stopped".into(),
        (true, privilege) => format!("asleep in {privilege} at {}", names.place(state.pc)),
        (false, Privilege::User) => format!("running in U-mode at {:#x}", state.pc),
        (false, privilege) => format!("running in {privilege} at {}", names.place(state.pc)),
    }
}

fn chain(lines: &mut Vec<String>, hart: &Hart, names: &Names, links: &[Link], loop_start: Option<usize>) {
    for (index, link) in links.iter().enumerate() {
        let lead = match (index, loop_start.is_some_and(|start| index >= start)) {
            (0, false) => "First",
            (0, true) => "First, and ever since",
            (_, false) => "Then",
            (_, true) => "Then, over and over",
        };
        let trap = &link.trap;
        lines.push(format!("{lead}: {} in {} at {}", cause(trap), trap.from, names.place(trap.pc)));
        lines.extend(details(hart, link).iter().map(|line| format!("  {line}")));
        if index == 0 {
            let mut x = [0; 32];
            (x[1], x[2], x[8]) = (link.ra, link.sp, link.fp);
            backtrace(lines, names.backtrace(Frame { pc: trap.pc, x }, space(hart, link)));
        }
        if index == 0 || trap.to != links[index - 1].trap.to {
            let register = if trap.to == Privilege::Machine { "mtvec" } else { "stvec" };
            lines.push(match link.tvec {
                0 => format!("  {register} is 0: no trap handler was set"),
                tvec => format!("  {register} leads to {}", names.place(trap.handler(tvec))),
            });
        }
    }
    if let ([only], Some(_)) = (links, loop_start) {
        lines.push(advice(&only.trap).into());
    }
}

/// For a loop of one trap, whose handler works.
fn advice(trap: &Trap) -> &'static str {
    if trap.is_interrupt() {
        "The handler leaves the interrupt pending, so it is taken again at once."
    } else if (Cause::UserEcall as u64..=Cause::MachineEcall as u64).contains(&trap.cause) {
        "The handler comes back to the same ecall. It has to add 4 to the exception pc."
    } else {
        "The handler comes back to the same instruction, and has not removed the cause."
    }
}

fn backtrace(lines: &mut Vec<String>, places: Vec<String>) {
    lines.push("  backtrace:".into());
    lines.extend(places.iter().take(DEPTH).enumerate().map(|(depth, place)| format!("    #{depth} {place}")));
    if places.len() > DEPTH {
        lines.push("    and more".into());
    }
}

/// The address space of the code that trapped.
fn space<'a>(hart: &'a Hart, link: &Link) -> AddressSpace<'a> {
    AddressSpace::new(hart.platform(), if link.trap.from == Privilege::Machine { 0 } else { link.satp })
}

fn details(hart: &Hart, link: &Link) -> Vec<String> {
    let (trap, decoder, access) = (&link.trap, &hart.platform().decoder, refusal::access(link));
    let bits = match trap.is(Cause::IllegalInstruction) {
        true => Some(trap.tval as u32),
        false => halt::fetch(space(hart, link), trap.pc).filter(|_| !trap.is_interrupt()),
    };
    let mut lines = Vec::new();
    if let Some(bits) = bits.filter(|_| access != Some(Access::Fetch)) {
        let digits = 2 * isa::length(bits) as usize;
        lines.push(format!("instruction: {} ({bits:0digits$x})", isa::disassemble(decoder, bits, trap.pc)));
        match decoder.decode(bits) {
            Op::Load { base: X::SP, .. } | Op::Store { base: X::SP, .. } => {
                lines.push(format!("the stack pointer is bad: sp is {:#x}", link.sp));
            }
            Op::Float(_) | Op::FloatLoad { .. } | Op::FloatStore { .. } if link.mstatus & status::FS == 0 => {
                lines.push("floating point is off: mstatus.FS is 0".into());
            }
            _ if bits == 0 => lines.push("this memory holds zeros, not code".into()),
            _ => {}
        }
    }
    lines.extend(access.into_iter().flat_map(|access| refusal::retrace(hart, link, access)));
    lines
}

fn cause(trap: &Trap) -> String {
    let (code, address) = (trap.cause & !Trap::INTERRUPT, trap.tval);
    if trap.is_interrupt() {
        let kind = ["software", "timer", "external"][(code as usize / 4).min(2)];
        return format!("{} {kind} interrupt", if code & 2 == 0 { "supervisor" } else { "machine" });
    }
    let words = [
        (Cause::FetchMisaligned, "misaligned jump to"),
        (Cause::FetchAccess, "instruction access fault on"),
        (Cause::LoadMisaligned, "misaligned load from"),
        (Cause::LoadAccess, "load access fault on"),
        (Cause::StoreMisaligned, "misaligned store to"),
        (Cause::StoreAccess, "store access fault on"),
        (Cause::FetchPage, "instruction page fault on"),
        (Cause::LoadPage, "load page fault on"),
        (Cause::StorePage, "store page fault on"),
    ];
    match words.iter().find(|(cause, _)| trap.is(*cause)) {
        Some((_, words)) => format!("{words} {address:#x}"),
        None if trap.is(Cause::IllegalInstruction) => "illegal instruction".into(),
        None if trap.is(Cause::Breakpoint) => "breakpoint".into(),
        None => "environment call".into(),
    }
}
