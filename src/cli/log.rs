//! Where `tracing` events go: warnings and errors to standard error, and what `-d` selects to the `-D` file.

use std::fs::File;
use std::path::PathBuf;
use std::{fmt, io};

use anyhow::{Context, Result};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// Each item of `-d`, and the `tracing` target that it turns on. A guest's use of a missing feature counts as its error.
pub const ITEMS: &[(&str, &str)] = &[("guest_errors", "guest_errors"), ("unimp", "guest_errors")];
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
            Some(path) => BoxMakeWriter::new(File::create(path).with_context(|| format!("-D {}", path.display()))?),
            None => BoxMakeWriter::new(io::stderr),
        };
        let selected =
            Targets::new().with_targets(self.targets.iter().chain([&STRACE]).map(|&target| (target, Level::INFO)));
        let problems = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::WARN);
        let subscriber = tracing_subscriber::registry()
            .with(layer().event_format(Line).with_writer(file).with_filter(selected))
            .with(layer().event_format(Line).with_writer(io::stderr).with_filter(problems));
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
