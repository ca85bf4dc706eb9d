//! Where `tracing` events go: warnings and errors to standard error, and what `-d` selects to the `-D` file.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::options::Options;
use super::syntax::{number, one_of, text};
use crate::host::output::Output;
use crate::host::stream;

/// Each item of `-d`, with its help.
pub const ITEMS: &[(&str, &str)] = &[
    ("int", "each exception and interrupt"),
    ("guest_errors", "the guest's misuse of devices and addresses"),
    ("unimp", "the same as guest_errors"),
    ("invalid_mem", "the same as guest_errors"),
    ("cpu_reset", "the registers after each reset"),
    ("in_asm", "each instruction when it first runs (slow)"),
    ("exec", "each block whenever it runs (slow)"),
    ("cpu", "the registers before each block (slow)"),
    ("fpu", "add the floating-point registers to cpu"),
    ("nochain", "no effect: exec and cpu miss no block"),
    ("page", "no effect, as in QEMU's system emulator"),
    ("strace", "no effect; see -strace"),
    ("pcall", "no effect, as in QEMU for RISC-V"),
];

pub fn items(options: &mut Options, value: &OsStr) -> Result<()> {
    let names: Vec<_> = ITEMS.iter().map(|&(name, _)| name).collect();
    let target = |name| if name == "unimp" || name == "invalid_mem" { "guest_errors" } else { name };
    let chosen =
        text(value)?.split(',').map(|item| one_of(&names)(item.as_ref()).map(target)).collect::<Result<Vec<_>>>()?;
    let trace = &mut options.launch.config.trace;
    [trace.in_asm, trace.exec, trace.cpu, trace.fpu] =
        ["in_asm", "exec", "cpu", "fpu"].map(|name| chosen.contains(&name));
    options.launch.log.targets = chosen;
    Ok(())
}

pub fn filter(options: &mut Options, value: &OsStr) -> Result<()> {
    let range = |text: &str| {
        let (sign, (left, right)) =
            ["+", "-", ".."].into_iter().find_map(|sign| Some((sign, text.split_once(sign)?)))?;
        let (left, right) = (number(left.as_ref()).ok()? as u64, number(right.as_ref()).ok()? as u64);
        match sign {
            "+" => Some(left..=left.checked_add(right.checked_sub(1)?)?),
            "-" => Some(left.checked_sub(right.checked_sub(1)?)?..=left),
            _ => (left <= right).then_some(left..=right),
        }
    };
    let ranges = text(value)?.split(',').map(range).collect::<Option<_>>();
    options.launch.config.trace.ranges = ranges.context("a range is START+SIZE, END-SIZE or START..END")?;
    Ok(())
}

/// The target of `-strace`, which is always on.
pub const STRACE: &str = "strace";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    pub targets: Vec<&'static str>,
    /// `None` is standard error.
    pub file: Option<PathBuf>,
}

impl Log {
    /// Makes this the log of the process.
    pub fn install(&self) -> Result<()> {
        let file = match &self.file {
            Some(path) => {
                let file = Output::create(path).with_context(|| format!("-D {}", path.display()))?;
                BoxMakeWriter::new(move || file.clone())
            }
            None => BoxMakeWriter::new(stream::stderr),
        };
        // `Targets` matches by prefix, and would take `cpu_reset` for a part of `cpu`.
        let level = |name| if self.targets.contains(&name) { LevelFilter::INFO } else { LevelFilter::OFF };
        let selected = Targets::new()
            .with_targets(ITEMS.iter().map(|&(name, _)| (name, level(name))))
            .with_target(STRACE, Level::INFO);
        let problems = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::WARN);
        let subscriber = tracing_subscriber::registry()
            .with(layer().event_format(Line).with_writer(file).with_filter(selected))
            .with(layer().event_format(Line).with_writer(stream::stderr).with_filter(problems));
        Ok(tracing::subscriber::set_global_default(subscriber)?)
    }
}

struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Line {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "hartwell: ",
            Level::WARN => "hartwell: warning: ",
            _ => "",
        })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
