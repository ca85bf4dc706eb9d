//! The commands that the human monitor and gdb's `monitor` share. Each is one row of a table, which `help` prints.

mod board;
mod core_file;
mod harts;
mod linux;
mod memory;
mod network;
mod paging;
mod replay;
mod run;
mod snapshots;
mod syntax;
mod traps;

use std::fmt::Display;

use anyhow::{Context, Result, bail, ensure};
pub use board::uuid;
pub use harts::thread_id;
pub use run::status_name;
pub use traps::describe as describe_trap;

use crate::cpu::{Hart, Register};
use crate::host::quit;
use crate::inspect::Linux;
use crate::machine::{Control, Stopped};

/// The release of QEMU whose command line and monitor we follow, and which we give to scripts that ask.
pub const QEMU_VERSION: [u32; 3] = [10, 0, 0];
pub const VERSION: &str = concat!("hartwell ", env!("CARGO_PKG_VERSION"));

struct Command {
    /// A name may have several words, as `info mem` has.
    names: &'static [&'static str],
    /// The arguments. Those in brackets may be left out, and with `…` there may be any number.
    usage: &'static str,
    help: &'static str,
    run: fn(&mut Call) -> Result<()>,
}

const GROUPS: &[&[Command]] = &[
    GENERAL,
    run::COMMANDS,
    replay::COMMANDS,
    snapshots::COMMANDS,
    harts::COMMANDS,
    memory::COMMANDS,
    board::COMMANDS,
    network::COMMANDS,
    paging::COMMANDS,
    traps::COMMANDS,
    linux::COMMANDS,
];

const GENERAL: &[Command] =
    &[Command { names: &["help", "?"], usage: "[COMMAND…]", help: "List the commands.", run: help }];

/// What one user's commands have in common.
#[derive(Clone)]
pub struct Session {
    pub control: Control,
    pub linux: Linux,
    /// The hart that commands are about.
    pub hart: usize,
    format: memory::Format,
}

/// One run of a command. The harts stand still throughout.
struct Call<'a> {
    machine: &'a mut Stopped,
    session: &'a mut Session,
    /// As many as the command's usage allows.
    arguments: &'a [&'a str],
    output: String,
}

impl Session {
    pub fn new(control: Control, linux: Linux) -> Self {
        Self { control, linux, hart: 0, format: memory::Format::default() }
    }

    /// Returns what the command prints, in whole lines.
    pub fn execute(&mut self, line: &str) -> Result<String> {
        self.run(&syntax::words(line)?.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// As [`Self::execute`], for words that are never split further.
    pub fn run(&mut self, words: &[&str]) -> Result<String> {
        if words.is_empty() {
            return Ok(String::new());
        }
        let (command, name) = find(words)?;
        let arguments = &words[name.split(' ').count()..];
        let forms = || command.usage.split_whitespace();
        let most = if command.usage.contains('…') { usize::MAX } else { forms().count() };
        let least = forms().filter(|form| !form.starts_with('[')).count();
        ensure!((least..=most).contains(&arguments.len()), "usage: {name} {}", command.usage);
        if command.names[0] == run::QUIT {
            // A hart that waits for a stalled console would never stop otherwise.
            quit::announce();
        }
        self.control.clone().with(|machine| {
            let mut call = Call { machine, session: self, arguments, output: String::new() };
            (command.run)(&mut call).map(|()| call.output)
        })?
    }
}

pub fn names() -> Vec<&'static str> {
    commands().map(|command| command.names[0]).collect()
}

fn commands() -> impl Iterator<Item = &'static Command> {
    GROUPS.iter().copied().flatten()
}

/// The command with the longest name that the words start with.
fn find(words: &[&str]) -> Result<(&'static Command, &'static str)> {
    let named = commands().flat_map(|command| command.names.iter().map(move |&name| (command, name)));
    let matching = named.filter(|(_, name)| words.starts_with(&name.split(' ').collect::<Vec<_>>()));
    let found = matching.max_by_key(|(_, name)| name.len());
    found.with_context(|| format!("unknown command: '{}'; `help` lists the commands", words.join(" ")))
}

fn help(call: &mut Call) -> Result<()> {
    let topic = call.arguments.join(" ");
    for command in commands().filter(|command| command.names.iter().any(|name| name.starts_with(&topic))) {
        let form = format!("{} {}", command.names.join("|"), command.usage);
        call.line(format_args!("{} -- {}", form.trim_end(), command.help));
    }
    if call.output.is_empty() {
        bail!("unknown command: '{topic}'");
    }
    Ok(())
}

impl Call<'_> {
    fn line(&mut self, text: impl Display) {
        self.output += &format!("{text}\n");
    }

    fn hart(&self) -> &Hart {
        self.machine.hart(self.session.hart)
    }

    fn number(&mut self, expression: &str) -> Result<u64> {
        syntax::evaluate(expression, &mut |word| self.atom(word))
    }

    /// A decimal number, a hexadecimal one after `0x`, or a register after `$`.
    fn atom(&mut self, word: &str) -> Result<u64> {
        let value = match (word.strip_prefix('$'), word.strip_prefix("0x")) {
            (Some(name), _) => Register::named(name).and_then(|r| self.machine.hart_mut(self.session.hart).register(r)),
            (_, Some(digits)) => u64::from_str_radix(digits, 16).ok(),
            _ => word.parse().ok(),
        };
        value.with_context(|| format!("'{word}' is not a number or a register; write 4096, 0x1000 or $pc"))
    }

    /// The argument at `index` as a number, if it was given.
    fn optional_number(&mut self, index: usize) -> Result<Option<u64>> {
        self.arguments.get(index).map(|word| self.number(word)).transpose()
    }
}
