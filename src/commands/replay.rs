//! Positions in a deterministic run.

use anyhow::{Context, Result, ensure};

use super::{Call, Command};
use crate::machine::Mark;

pub const COMMANDS: &[Command] = &[
    Command { names: &["when"], usage: "", help: "Give the position: how many instructions have run.", run: when },
    Command { names: &["goto"], usage: "POSITION", help: "Go to a position of a replay.", run: go_to },
    Command { names: &["info replay"], usage: "", help: "Show a replay's extent and checkpoints.", run: describe },
];

const NO_HISTORY: &str = "this needs `hartwell replay FILE` with -s or -gdb";

fn when(call: &mut Call) -> Result<()> {
    let (position, nanos) = (call.machine.instructions(), call.machine.board().clock.nanos());
    call.line(format_args!("position {position}, guest time {}.{:09} s", nanos / 1_000_000_000, nanos % 1_000_000_000));
    Ok(())
}

fn go_to(call: &mut Call) -> Result<()> {
    let (history, position) = (call.machine.history().context(NO_HISTORY)?, call.number(call.arguments[0])?);
    ensure!(history.contains(&position), "the recording has positions {} to {}", history.start(), history.end());
    call.machine.go_to(Mark::at(position))?;
    when(call)?;
    call.line("gdb sees this after `maintenance flush register-cache`");
    Ok(())
}

fn describe(call: &mut Call) -> Result<()> {
    let (history, (count, bytes)) = call.machine.history().zip(call.machine.checkpoints()).context(NO_HISTORY)?;
    call.line(format_args!(
        "positions {} to {}; {count} checkpoints in {} MiB",
        history.start(),
        history.end(),
        bytes >> 20
    ));
    Ok(())
}
