//! Whether anything can wake a sleeping hart, and whether it expects to be woken.

use std::time::Duration;

use super::halt;
use crate::bus::Request;
use crate::cpu::interrupt::{MEI, MSI, MTI, SEI, SSI, STI};
use crate::cpu::{Hart, Privilege, envcfg};
use crate::machine::{Firmware, Stopped, layout};

/// Kernels turn a timer off by setting it far ahead.
const NEVER: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sleep {
    /// The firmware holds the hart until the kernel starts it.
    Stopped,
    Halted,
    /// It waits for another hart, as spare ones do.
    Standby,
    Waiting,
}

/// If all harts sleep for good, and not by choice: those that wait, each with what keeps it asleep.
pub fn deadlock(machine: &Stopped) -> Option<Vec<(usize, Vec<String>)>> {
    if !machine.harts().all(|hart| hart.core.state.waiting && !can_wake(machine, hart)) {
        return None;
    }
    let sleeps: Vec<_> = machine.harts().map(|hart| classify(machine, hart)).collect();
    let is_intended = sleeps.contains(&Sleep::Halted) || !sleeps.contains(&Sleep::Standby);
    if is_intended && !sleeps.contains(&Sleep::Waiting) {
        return None;
    }
    let waiting = machine.harts().filter(|hart| matches!(sleeps[hart.id()], Sleep::Waiting | Sleep::Standby));
    Some(waiting.map(|hart| (hart.id(), reasons(machine, hart))).collect())
}

fn can_wake(machine: &Stopped, hart: &Hart) -> bool {
    let mie = hart.core.state.mie;
    hart.due() != 0
        || hart.until_timer() < NEVER
        || mie & SSI != 0 && Request::SupervisorSoftware.is_in(hart.line().requests())
        || machine.is_starting(hart.id())
        || [MEI, SEI].into_iter().any(|line| mie & line != 0 && external_obstacle(machine, hart, line).is_none())
}

/// The enabled interrupts that are meant for the code that sleeps, and not for firmware above it.
fn wanted(hart: &Hart) -> u64 {
    let state = &hart.core.state;
    state.mie & if state.privilege == Privilege::Machine { !0 } else { state.mideleg }
}

fn timer_is_set(hart: &Hart) -> bool {
    let state = &hart.core.state;
    let is_set = |compare| compare != 0 && hart.platform().timebase.until(compare) < NEVER;
    is_set(hart.line().mtimecmp()) || state.menvcfg & envcfg::STCE != 0 && is_set(state.stimecmp)
}

fn classify(machine: &Stopped, hart: &Hart) -> Sleep {
    let (state, config) = (&hart.core.state, machine.config());
    let has_firmware = config.firmware != Firmware::None && config.kernel.is_some();
    let hopes = wanted(hart) & !(MSI | SSI) != 0 || timer_is_set(hart);
    if state.privilege == Privilege::Machine && has_firmware {
        Sleep::Stopped
    } else if halt::is_halted(hart) && !(state.takes_interrupts() && hopes) {
        Sleep::Halted
    } else if wanted(hart) != 0 && !hopes {
        Sleep::Standby
    } else {
        Sleep::Waiting
    }
}

fn reasons(machine: &Stopped, hart: &Hart) -> Vec<String> {
    let wanted = wanted(hart);
    let register = if hart.core.state.privilege == Privilege::Machine { "mie" } else { "sie" };
    let mut reasons = Vec::new();
    if wanted == 0 {
        reasons.push(format!("{register} is 0, so no interrupt is enabled"));
    }
    if wanted & (MTI | STI) != 0 {
        reasons.push("the timer interrupt is enabled, but no timer is set".into());
    } else if timer_is_set(hart) {
        reasons.push(format!("a timer is set, but {register} does not enable its interrupt"));
    }
    if wanted & (MSI | SSI) != 0 {
        reasons.push("the software interrupt is enabled, but no hart is awake to send it".into());
    }
    let obstacles = [MEI, SEI].into_iter().filter(|line| wanted & line != 0);
    let obstacles = obstacles.filter_map(|line| external_obstacle(machine, hart, line));
    reasons.extend(obstacles.map(|obstacle| format!("the external interrupt is enabled, but {obstacle}")));
    reasons
}

/// Why no device can raise `MEI` or `SEI` on this hart. Any device but the UART is taken to be able to.
fn external_obstacle(machine: &Stopped, hart: &Hart, line: u64) -> Option<String> {
    let (board, context) = (machine.board(), 2 * hart.id() + usize::from(line == SEI));
    let sources = board.plic.lock().enabled_sources(context);
    let obstacles = sources.into_iter().map(|(source, obstacle)| match obstacle {
        Some(obstacle) => Some(format!("PLIC source {source} {obstacle}")),
        None if source == layout::UART_IRQ && !board.uart.lock().enables_interrupts() => {
            Some("the UART's IER enables none".into())
        }
        None => None,
    });
    Some(match &obstacles.collect::<Option<Vec<_>>>()?[..] {
        [] => format!("the PLIC enables no source for context {context}"),
        obstacles => obstacles[..obstacles.len().min(4)].join(", and "),
    })
}
