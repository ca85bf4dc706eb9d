//! Commands that pause, resume, reset and end the machine.

use anyhow::{Result, ensure};

use super::{Call, Command};
use crate::machine::{Reason, Status};

pub const QUIT: &str = "quit";

pub const COMMANDS: &[Command] = &[
    Command { names: &["info status"], usage: "", help: "Say whether the machine runs.", run: status },
    Command { names: &["stop", "s"], usage: "", help: "Pause the harts and the guest's time.", run: stop },
    Command { names: &["cont", "c"], usage: "", help: "Resume.", run: resume },
    Command { names: &["system_reset"], usage: "", help: "Reset the machine.", run: reset },
    Command { names: &["system_powerdown"], usage: "", help: "No effect, as on QEMU's virt board.", run: power_down },
    Command { names: &[QUIT, "q", "exit"], usage: "", help: "Flush the disks and exit with status 0.", run: quit },
];

/// QEMU's name for it.
pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Running => "running",
        Status::Paused(Reason::Reset) => "prelaunch",
        Status::Paused(Reason::Asked) => "paused",
        Status::Paused(Reason::DiskError) => "io-error",
        Status::Paused(Reason::Hit { .. }) => "debug",
        Status::Paused(Reason::Shutdown) | Status::Ended(_) => "shutdown",
    }
}

fn status(call: &mut Call) -> Result<()> {
    match status_name(call.machine.status()) {
        name @ ("running" | "paused") => call.line(format_args!("VM status: {name}")),
        name => call.line(format_args!("VM status: paused ({name})")),
    }
    Ok(())
}

fn stop(call: &mut Call) -> Result<()> {
    call.machine.pause();
    Ok(())
}

fn resume(call: &mut Call) -> Result<()> {
    ensure!(call.machine.status() != Status::Paused(Reason::Shutdown), "the machine is off; use system_reset first");
    call.machine.resume();
    Ok(())
}

fn reset(call: &mut Call) -> Result<()> {
    if call.machine.is_replay() {
        call.machine.require_free()?;
    }
    call.machine.reset();
    Ok(())
}

fn power_down(call: &mut Call) -> Result<()> {
    call.line("the board has no power button; shut down from within the guest, or use quit");
    Ok(())
}

fn quit(call: &mut Call) -> Result<()> {
    call.session.control.quit();
    Ok(())
}
