//! Commands about the page table that a hart's `satp` names, whatever mode the hart is in.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use super::{Call, Command};
use crate::bus::VirtAddr;
use crate::cpu::{AddressSpace, PageEntry};

/// A listing ends after this many lines.
const MOST_LINES: usize = 100_000;

pub const COMMANDS: &[Command] = &[
    Command { names: &["info mem"], usage: "[SATP]", help: "List the page table's mappings.", run: list },
    Command { names: &["gva2gpa"], usage: "ADDRESS", help: "Give a virtual address's physical one.", run: physical },
    Command {
        names: &["translate"],
        usage: "ADDRESS [SATP]",
        help: "Show each entry on the way to a virtual address, and why it faults.",
        run: translate,
    },
];

/// The `satp` in the argument at `index`, or else the hart's.
fn satp(call: &mut Call, index: usize) -> Result<u64> {
    let satp = call.optional_number(index)?.unwrap_or(call.hart().core.state.satp);
    ensure!(matches!(satp >> 60, 0 | 8..=10), "satp {satp:#x} names no paging mode that the hart has");
    Ok(satp)
}

fn list(call: &mut Call) -> Result<()> {
    let satp = satp(call, 0)?;
    let space = AddressSpace::new(call.hart().platform(), satp);
    if space.levels() == 0 {
        call.line("No translation or protection");
        return Ok(());
    }
    // Virtual address, physical address, size and attributes of each run of pages that continue each other.
    let mut runs: Vec<(u64, u64, u64, u8)> = Vec::new();
    let flow = space.mappings(|address, entry| {
        let next = (address.0, entry.target().0, entry.bits as u8);
        match runs.last_mut() {
            Some((start, target, size, bits)) if (start.wrapping_add(*size), *target + *size, *bits) == next => {
                *size += entry.size();
            }
            _ => runs.push((next.0, next.1, entry.size(), next.2)),
        }
        if runs.len() < MOST_LINES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    call.line("vaddr            paddr            size             attr");
    call.line("---------------- ---------------- ---------------- -------");
    for (start, target, size, bits) in runs {
        call.line(format_args!("{start:016x} {target:016x} {size:016x} {}", PageEntry::attributes(bits.into())));
    }
    if flow.is_break() {
        call.line("The table is too large to list in full.");
    }
    Ok(())
}

fn physical(call: &mut Call) -> Result<()> {
    let address = VirtAddr(call.number(call.arguments[0])?);
    let found = call.hart().space().translate(address);
    call.line(found.map_or("Unmapped".into(), |physical| format!("gpa: {physical}")));
    Ok(())
}

fn translate(call: &mut Call) -> Result<()> {
    let (address, satp) = (VirtAddr(call.number(call.arguments[0])?), satp(call, 1)?);
    let space = AddressSpace::new(call.hart().platform(), satp);
    let mut lines = vec![space.to_string()];
    let outcome = space.walk(address, |entry| lines.push(entry.to_string()));
    call.line(lines.join("\n"));
    call.line(match outcome {
        Ok(physical) => format!("{address} -> {physical}"),
        Err(flaw) => format!("{address} faults: {flaw}"),
    });
    Ok(())
}
