//! `hartwell WORD …`: the commands that QEMU does not have. These use ordinary options, parsed by `clap`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};

use super::{Log, carry_out, exec, replay, resume};
use crate::host::quit;
use crate::image::{self, Mirror, Options, PackageName};

/// A variant here is a subcommand, and its comment is its line in `-help`.
#[derive(Parser)]
#[command(name = "hartwell", bin_name = "hartwell", no_binary_name = true)]
enum Command {
    /// Build a guest image
    #[command(subcommand)]
    Image(Image),
    /// Run boot scripts
    Test(crate::script::Options),
    /// Run a riscv64 program under Debian's kernel
    Exec(exec::Arguments),
    /// Repeat a run that -record has kept, and debug it backwards
    Replay {
        /// The recording, and any of -s, -S, -gdb, -checkpoints, -profile, -strace, -vmlinux, -accel, -d and -D
        #[arg(value_name = "FILE [FLAGS]", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Go on from a snapshot
    Resume {
        /// Undo all that has been written to its disk images since it was saved
        #[arg(long)]
        revert: bool,
        /// A file that `savevm` wrote
        file: PathBuf,
        /// QEMU's flags that leave the hardware alone, such as -s, -S, -serial and -snapshot
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
}

#[derive(Subcommand)]
enum Image {
    /// Build a small Debian 13 guest, with its kernel, initrd, OpenSBI and U-Boot
    Debian {
        /// The folder to make. If it exists, it must be empty
        out: PathBuf,
        /// More packages to install, separated by commas or spaces
        #[arg(long, value_name = "PACKAGES")]
        include: Vec<String>,
        /// The Debian archive. Default: the host's if that is Debian, or else Debian's own
        #[arg(long, value_name = "URL")]
        mirror: Option<Mirror>,
    },
}

pub fn exists(word: &OsStr) -> bool {
    word.to_str().is_some_and(Command::has_subcommand)
}

/// Each subcommand's name and summary.
pub fn summaries() -> Vec<(String, String)> {
    let summary = |command: &clap::Command| command.get_about().map(ToString::to_string).unwrap_or_default();
    Command::command().get_subcommands().map(|command| (command.get_name().into(), summary(command))).collect()
}

/// Returns the exit status.
pub fn run(arguments: &[OsString]) -> Result<u8> {
    let command = Command::try_parse_from(arguments);
    // `resume` and `replay` have QEMU's flags for the log.
    if !matches!(command, Ok(Command::Resume { .. } | Command::Replay { .. })) {
        Log::default().install()?;
    }
    match command {
        Ok(Command::Exec(arguments)) => Ok(exec::run(arguments)),
        Ok(Command::Replay { arguments }) => carry_out(replay::invocation(&arguments)?),
        Ok(Command::Resume { revert, file, flags }) => carry_out(resume::invocation(&file, revert, &flags)?),
        Ok(Command::Image(Image::Debian { out, include, mirror })) => {
            build_image(&out, &Options { include: package_names(&include)?, mirror }).map(|()| 0)
        }
        Ok(Command::Test(options)) => super::test::run(&options),
        // Unlike `error.exit()`, this gives a mistake the status that it has among QEMU's flags.
        Err(error) => {
            let _ = error.print();
            // Status 1 may mean that a test or the program has failed.
            let mistake = match arguments[0].to_str() {
                Some("test") => crate::script::MISUSED,
                Some("exec") => exec::FAILURE,
                _ => 1,
            };
            Ok(if error.use_stderr() { mistake } else { 0 })
        }
    }
}

fn package_names(lists: &[String]) -> Result<Vec<PackageName>> {
    let names = lists.iter().flat_map(|list| list.split(',')).flat_map(str::split_whitespace);
    names.map(|name| name.parse().map_err(|reason| anyhow!("--include {name}: {reason}"))).collect()
}

fn build_image(out: &Path, options: &Options) -> Result<()> {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    quit::on_signal(|| INTERRUPTED.store(true, Ordering::Relaxed)).context("cannot handle signals")?;
    image::build_debian(out, options, &INTERRUPTED)
}
