//! The flag table as text.

use std::path::PathBuf;

use super::subcommand;
use super::table::{Action, Flag, SECTIONS};
use crate::commands::{QEMU_VERSION, VERSION};

const HELP_COLUMN: usize = 34;

/// Under QEMU's name, it begins as QEMU's does.
pub fn version() -> String {
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    if program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"qemu-")) {
        let [major, minor, micro] = QEMU_VERSION;
        return format!("QEMU emulator version {major}.{minor}.{micro} ({VERSION})\n");
    }
    format!("{VERSION}\n")
}

/// Each flag starts a line, which is how scripts test for one.
pub fn help() -> String {
    let mut text =
        version() + "usage: hartwell [FLAGS]\n\nFlags are those of qemu-system-riscv64, with one dash or two.\n";
    for (title, flags) in SECTIONS.iter().filter(|(_, flags)| !matches!(flags[0].action, Action::Refuse)) {
        text += &format!("\n{title}:\n");
        text.extend(flags.iter().map(describe));
    }
    for (index, (name, summary)) in subcommand::summaries().iter().enumerate() {
        text += if index == 0 { "\nSubcommands, each with its own --help:\n" } else { "" };
        text += &line(&format!("hartwell {name}"), summary);
    }
    text
}

pub fn describe(flag: &Flag) -> String {
    let properties = flag.properties.iter().map(|(property, help)| line(&format!("    {property}"), help));
    line(&synopsis(flag), flag.help) + &properties.collect::<String>()
}

fn line(left: &str, right: &str) -> String {
    let wrap = if left.chars().count() < HELP_COLUMN { String::new() } else { format!("\n{:HELP_COLUMN$}", "") };
    format!("{left:HELP_COLUMN$}{wrap}{}\n", right.replace('`', ""))
}

fn synopsis(flag: &Flag) -> String {
    format!("-{} {}", flag.names.join(", -"), flag.usage).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str =
        "<!-- Generated from src/cli/table.rs. To update: UPDATE_DOCS=1 cargo test --lib cli::help -->\n";
    const END: &str = "<!-- End of the generated part. -->\n";

    fn tables() -> String {
        let mut text = String::new();
        let cell = |text: &str| text.replace('|', "\\|");
        for (title, flags) in SECTIONS {
            text += &format!("\n### {title}\n\n| Flag | Property | Notes |\n| --- | --- | --- |\n");
            for flag in *flags {
                text += &format!("| `{}` | | {} |\n", cell(&synopsis(flag)), cell(flag.help));
                text.extend(
                    flag.properties.iter().map(|(key, help)| format!("| | `{}` | {} |\n", cell(key), cell(help))),
                );
            }
        }
        text
    }

    #[test]
    fn the_compatibility_page_is_in_step() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/qemu-compatibility.md");
        let page = std::fs::read_to_string(path).unwrap();
        let (before, after) = (page.split_once(START).unwrap().0, page.split_once(END).unwrap().1);
        let wanted = format!("{before}{START}{}\n{END}{after}", tables());
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &wanted).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == wanted, "run UPDATE_DOCS=1 cargo test --lib cli::help");
    }
}
