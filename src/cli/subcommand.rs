//! `hartwell WORD …`: the commands that QEMU does not have. These use ordinary options, parsed by `clap`.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// A variant here is a subcommand, and its comment is its line in `-help`.
#[derive(Parser)]
#[command(name = "hartwell", bin_name = "hartwell", no_binary_name = true)]
enum Command {}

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
    match Command::try_parse_from(arguments) {
        Ok(command) => match command {},
        Err(error) => error.exit(),
    }
}
