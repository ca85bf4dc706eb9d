//! Commands that read a Linux guest's data. They need nothing of its kernel, which may hang.

use super::Command;
use crate::inspect;

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["ps"],
        usage: "",
        help: "List a Linux guest's processes.",
        run: |call| Ok(inspect::ps(&call.session.linux, call.machine).map(|text| call.output = text)?),
    },
    Command {
        names: &["dmesg"],
        usage: "",
        help: "Print a Linux guest's kernel log.",
        run: |call| Ok(inspect::dmesg(&call.session.linux, call.machine).map(|text| call.output = text)?),
    },
];
