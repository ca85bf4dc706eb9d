//! The breakpoints and watchpoints that the client has inserted.

use std::collections::BTreeMap;

use super::condition::Condition;
use crate::bus::VirtAddr;
use crate::cpu::{Hart, Triggers, Watchpoint};

/// All kinds are the same to a hart, but there may be one of each at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Software,
    Hardware,
    /// The stub's own.
    Hook,
}

#[derive(Clone, Default)]
pub struct Points {
    /// A breakpoint stops if it has no conditions, or if any of them holds.
    pub breakpoints: BTreeMap<(VirtAddr, Kind), Vec<Condition>>,
    pub watchpoints: Vec<Watchpoint>,
}

impl Points {
    pub fn triggers(&self) -> Triggers {
        let breakpoints = self.breakpoints.keys().map(|(address, _)| *address).collect();
        Triggers { breakpoints, watchpoints: self.watchpoints.clone(), ..Triggers::default() }
    }

    pub fn has(&self, address: u64) -> bool {
        self.kind_at(VirtAddr(address)).is_some()
    }

    pub fn kind_at(&self, address: VirtAddr) -> Option<Kind> {
        self.at(address).next().map(|((_, kind), _)| *kind)
    }

    /// Whether the breakpoints at the hart's `pc` stop it.
    pub fn stop(&self, hart: &mut Hart) -> bool {
        let mut here = self.at(VirtAddr(hart.core.state.pc));
        here.any(|(_, conditions)| conditions.is_empty() || conditions.iter().any(|condition| condition.holds(hart)))
    }

    /// The watchpoint that an access meets, and the first byte at which it does.
    pub fn met_by(&self, access: &Watchpoint) -> Option<(Watchpoint, VirtAddr)> {
        self.watchpoints.iter().find_map(|watchpoint| Some((*watchpoint, watchpoint.meets(access)?)))
    }

    fn at(&self, address: VirtAddr) -> impl Iterator<Item = (&(VirtAddr, Kind), &Vec<Condition>)> {
        self.breakpoints.range((address, Kind::Software)..=(address, Kind::Hook))
    }
}
