//! Boot scripts, and `hartwell test`, which runs them. `docs/boot-tests.md` describes the format.

mod config;
mod console;
mod junit;
mod parse;
mod pattern;
mod report;
mod screen;
mod session;
mod shell;
mod step;
mod suite;
mod words;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use config::FlagParser;
pub use parse::{Script, Setting};
pub use suite::run;

/// The exit status if a test has failed, and if a script or the command line is wrong.
pub const FAILED: u8 = 1;
pub const MISUSED: u8 = 2;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Scripts, and folders in which every *.boot is one
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// How many tests run at once. Default: one for each core
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZero<usize>>,
    /// Run only the tests that have this in their "PATH: NAME"
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Run only part I of N, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Keep each test's console in this folder, and the recordings of failed ones
    #[arg(long, value_name = "FOLDER")]
    pub logs: Option<PathBuf>,
    /// Interleave the harts in another way, and draw other random bytes
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Set ${NAME} in the scripts. Other names come from the environment
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = definition)]
    pub definitions: Vec<(String, String)>,
    /// Neither use nor keep the state after the opening steps
    #[arg(long)]
    pub no_cache: bool,
    /// Do not run a failed test again to record it
    #[arg(long)]
    pub no_record: bool,
    /// Check the scripts and name the chosen tests, but run none
    #[arg(long)]
    pub list: bool,
}

fn definition(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(words::is_in_name));
    parts.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE, with letters, digits and _ in NAME")
}

/// One of several parts of a suite, which have no test in common and leave none out.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    fn has(self, position: usize) -> bool {
        position % self.count == self.index - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        let numbers = numbers.filter(|(index, count)| (1..=*count).contains(index));
        numbers.map(|(index, count)| Self { index, count }).ok_or("write I/N with I from 1 to N, such as 2/4")
    }
}

/// The folder that a file is in, or would be in.
fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests;
