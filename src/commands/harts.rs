//! Commands about harts and their registers.

use anyhow::{Result, ensure};

use super::{Call, Command};
use crate::machine::dump_registers;

pub const COMMANDS: &[Command] = &[
    Command { names: &["info cpus"], usage: "", help: "List the harts. A star marks the current one.", run: list },
    Command { names: &["cpu"], usage: "INDEX", help: "Choose the hart that commands are about.", run: choose },
    Command { names: &["info registers"], usage: "[-a|INDEX]", help: "Show one hart's registers, or all.", run: show },
];

/// The host's number for the thread that runs a hart. Harts without a thread of their own have the main one.
pub fn thread_id(hart: usize) -> u32 {
    let name = format!("hart {hart}\n");
    let mut threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let found = threads.find(|thread| std::fs::read(thread.path().join("comm")).is_ok_and(|it| it == name.as_bytes()));
    found.and_then(|thread| thread.file_name().to_str()?.parse().ok()).unwrap_or_else(std::process::id)
}

fn list(call: &mut Call) -> Result<()> {
    for hart in 0..call.machine.config().harts {
        let mark = if hart == call.session.hart { '*' } else { ' ' };
        call.line(format_args!("{mark} CPU #{hart}: thread_id={}", thread_id(hart)));
    }
    Ok(())
}

fn choose(call: &mut Call) -> Result<()> {
    call.session.hart = index(call)?;
    Ok(())
}

fn show(call: &mut Call) -> Result<()> {
    let harts = match call.arguments {
        ["-a"] => (0..call.machine.harts().len()).collect(),
        [] => vec![call.session.hart],
        _ => vec![index(call)?],
    };
    for hart in harts {
        call.output += &format!("\nCPU#{hart}\n{}", dump_registers(call.machine.hart_mut(hart), true));
    }
    Ok(())
}

fn index(call: &mut Call) -> Result<usize> {
    let (index, count) = (call.number(call.arguments[0])? as usize, call.machine.harts().len());
    ensure!(index < count, "there is no hart {index}; they are 0 to {}", count - 1);
    Ok(index)
}
