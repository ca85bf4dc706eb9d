//! Commands that list the last traps and pause the machine at chosen ones.

use anyhow::{Context, Result};

use super::{Call, Command};
use crate::cpu::{Privilege, Trap, TrapSet, Triggers};
use crate::machine::Probe;

const PROBE: &str = "catch";

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["info traps"],
        usage: "[COUNT]",
        help: "Decode each hart's last traps, oldest first: 10 by default, and at most 64.",
        run: list,
    },
    Command {
        names: &["catch"],
        usage: "[CAUSE…]",
        help: "Pause in the handler of these traps: names, numbers, `faults`, `exceptions`, `interrupts` or `off`.",
        run: catch,
    },
];

const CAUSES: &[(u64, &str)] = &[
    (0, "fetch-misaligned"),
    (1, "fetch-access-fault"),
    (2, "illegal-instruction"),
    (3, "ebreak"),
    (4, "load-misaligned"),
    (5, "load-access-fault"),
    (6, "store-misaligned"),
    (7, "store-access-fault"),
    (8, "user-ecall"),
    (9, "supervisor-ecall"),
    (11, "machine-ecall"),
    (12, "fetch-page-fault"),
    (13, "load-page-fault"),
    (15, "store-page-fault"),
    (Trap::INTERRUPT | 1, "supervisor-software"),
    (Trap::INTERRUPT | 3, "machine-software"),
    (Trap::INTERRUPT | 5, "supervisor-timer"),
    (Trap::INTERRUPT | 7, "machine-timer"),
    (Trap::INTERRUPT | 9, "supervisor-external"),
    (Trap::INTERRUPT | 11, "machine-external"),
];

/// One line, such as `load-page-fault (exception 13) at pc 0x80200010, tval 0x8, S -> S`.
pub fn describe(trap: &Trap) -> String {
    let name = CAUSES.iter().find(|(cause, _)| *cause == trap.cause).map_or("unknown", |(_, name)| name);
    let kind = if trap.is_interrupt() { "interrupt" } else { "exception" };
    let [from, to] = [trap.from, trap.to].map(|privilege| match privilege {
        Privilege::User => 'U',
        Privilege::Supervisor => 'S',
        Privilege::Machine => 'M',
    });
    let code = trap.cause & !Trap::INTERRUPT;
    format!("{name} ({kind} {code}) at pc {:#x}, tval {:#x}, {from} -> {to}", trap.pc, trap.tval)
}

fn list(call: &mut Call) -> Result<()> {
    let count = call.optional_number(0)?.unwrap_or(10) as usize;
    let mut lines = Vec::new();
    for hart in call.machine.harts() {
        let total = hart.last_traps().count();
        lines.push(format!("hart {}:{}", hart.id(), if total == 0 { " no traps" } else { "" }));
        for trap in hart.last_traps().skip(total.saturating_sub(count)) {
            let age = hart.core.state.steps.saturating_sub(trap.steps);
            lines.push(format!("  {}, {age} instructions ago", describe(trap)));
        }
    }
    call.line(lines.join("\n"));
    Ok(())
}

fn catch(call: &mut Call) -> Result<()> {
    let mut traps = call.machine.probe(PROBE).map(|probe| probe.triggers.traps).unwrap_or_default();
    for &word in call.arguments {
        traps.0 = if word == "off" { 0 } else { traps.0 | causes(word)?.0 };
    }
    call.machine.set_probe(PROBE, Probe::stopping(Triggers { traps, ..Triggers::default() }));
    let names: Vec<_> = CAUSES.iter().filter(|(cause, _)| traps.contains(*cause)).map(|(_, name)| *name).collect();
    call.line(format_args!("catching {}", if names.is_empty() { "nothing".into() } else { names.join(" ") }));
    Ok(())
}

fn causes(word: &str) -> Result<TrapSet> {
    let chosen = |&&(cause, name): &&(u64, &str)| match word {
        "interrupts" => cause >= Trap::INTERRUPT,
        "exceptions" => cause < Trap::INTERRUPT,
        "faults" => cause < Trap::INTERRUPT && !name.ends_with("ecall"),
        _ => word == name || word.parse() == Ok(cause),
    };
    let sets = CAUSES.iter().filter(chosen).map(|(cause, _)| TrapSet::of(*cause).0);
    sets.reduce(|all, one| all | one).map(TrapSet).with_context(|| {
        let names: Vec<_> = CAUSES.iter().map(|(_, name)| *name).collect();
        format!("'{word}' is not a trap cause; the causes are {}", names.join(", "))
    })
}
