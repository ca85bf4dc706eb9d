//! Retraces an access that faulted, to the page table entry, PMP entry or hole in the address map that refused it.
//!
//! `satp` and `mstatus` are those of the fault. The tables and PMP entries are as they are now.

use crate::bus::{PhysAddr, VirtAddr};
use crate::cpu::{Access, AddressSpace, Cause, Hart, Link, Privilege, State};
use crate::isa::Extension;

/// The kind of access behind a page fault or an access fault.
pub fn access(link: &Link) -> Option<Access> {
    let kinds = [
        (Access::Fetch, [Cause::FetchAccess, Cause::FetchPage]),
        (Access::Read, [Cause::LoadAccess, Cause::LoadPage]),
        (Access::Write, [Cause::StoreAccess, Cause::StorePage]),
    ];
    kinds.into_iter().find(|(_, causes)| causes.iter().any(|&cause| link.trap.is(cause))).map(|(access, _)| access)
}

/// The steps of the access. The last says what stopped it.
pub fn retrace(hart: &Hart, link: &Link, access: Access) -> Vec<String> {
    let state = State { privilege: link.trap.from, mstatus: link.mstatus, ..hart.core.state.clone() };
    let mode = if access == Access::Fetch { state.mode() } else { state.data_mode() };
    let (platform, privilege, address) = (hart.platform(), mode.privilege(), VirtAddr(link.trap.tval));
    let space = AddressSpace::new(platform, if privilege == Privilege::Machine { 0 } else { link.satp });
    let mut entries = Vec::new();
    let outcome = space.walk(address, |entry| entries.push(entry));
    let mut lines = Vec::new();
    if space.levels() > 0 {
        lines.push(format!("page walk ({space}):"));
    }
    for entry in &entries {
        if let Some(refusal) = pmp_refusal(hart, entry.slot, Access::Read, Privilege::Supervisor) {
            return [lines, vec![format!("the page table cannot be read: {refusal}")]].concat();
        }
        lines.push(format!("  {entry}"));
    }
    let is_page_fault = [Cause::FetchPage, Cause::LoadPage, Cause::StorePage].iter().any(|&it| link.trap.is(it));
    lines.push(match outcome {
        Err(flaw) => format!("so {address} is not mapped: {flaw}"),
        Ok(_) if is_page_fault => {
            let objection = entries.last().and_then(|leaf| leaf.objection(access, mode, &state));
            objection.map_or("the page table allows it now, so it has changed since".into(), |it| format!("so {it}"))
        }
        Ok(physical) => pmp_refusal(hart, physical, access, privilege).unwrap_or_else(|| bus_refusal(hart, physical)),
    });
    lines
}

fn pmp_refusal(hart: &Hart, address: PhysAddr, access: Access, privilege: Privilege) -> Option<String> {
    if !hart.platform().extensions.has(Extension::Pmp) || hart.pmp_allows(address, access, privilege) {
        return None;
    }
    let verb = match access {
        Access::Read => "reading",
        Access::Write => "writing",
        Access::Fetch => "executing",
    };
    let entries: Vec<_> = hart.core.state.pmp_entries().collect();
    Some(match entries.iter().find(|entry| entry.range.contains(&address.0)) {
        Some(entry) => format!("PMP {entry} does not allow {verb} {address}"),
        None => {
            let others: Vec<_> = entries.iter().map(ToString::to_string).collect();
            let others = if others.is_empty() { "none is set".into() } else { format!("set: {}", others.join(", ")) };
            format!("no PMP entry covers {address}, and {privilege} may use only what one allows ({others})")
        }
    })
}

fn bus_refusal(hart: &Hart, address: PhysAddr) -> String {
    let (ram, map) = (&hart.platform().ram, &hart.platform().map);
    let (start, end) = (ram.base(), ram.base() + ram.size());
    if map.covers(address, 1) {
        format!("the device at {address} refuses an access of this kind or size")
    } else if (start..end).contains(&address) {
        format!("{address} is RAM, so the access runs over the end of RAM or of a PMP entry")
    } else {
        format!("there is no RAM or device at {address}; RAM is {start}..{end}")
    }
}
