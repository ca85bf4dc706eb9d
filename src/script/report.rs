//! What the user reads: a line for each running test on a terminal, one for each that has ended, and why one failed.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::Options;
use super::session::Failure;
use super::suite::{Case, Finished};
use super::words::quote;

/// How much of the console a failure shows.
const CONSOLE_LINES: usize = 20;
const CONSOLE_WIDTH: usize = 400;
const TICK: Duration = Duration::from_millis(200);

/// Text from a script or a guest, which must neither drive the terminal nor spoil XML.
pub fn plain(text: &str) -> String {
    let shown = |c: char| {
        if c.is_control() && !"\n\t".contains(c) || "\u{fffe}\u{ffff}".contains(c) {
            c.escape_debug().to_string()
        } else {
            c.into()
        }
    };
    text.chars().map(shown).collect()
}

/// The tests are worth finishing even if nobody reads this.
pub fn say(text: &str) {
    let _ = writeln!(io::stdout(), "{}", plain(text));
}

pub fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

pub struct Reporter {
    lines: MultiProgress,
    total: ProgressBar,
}

fn line(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Reporter {
    pub fn new(tests: usize) -> Self {
        let lines = MultiProgress::new();
        let total = lines.add(line("{pos} of {len} done"));
        total.set_length(tests as u64);
        Self { lines, total }
    }

    /// The test's line, which goes when this is dropped.
    pub fn begin(&self, case: &Case) -> ProgressBar {
        let line = line("{spinner}    {elapsed:>7}  {prefix}  > {wide_msg}").with_prefix(plain(&case.title()));
        let line = self.lines.insert_before(&self.total, line);
        if !self.lines.is_hidden() {
            line.enable_steady_tick(TICK);
        }
        line
    }

    pub fn end(&self, Finished { case, time, failure, .. }: &Finished) {
        let (word, seconds) = (if failure.is_some() { "FAIL" } else { "ok" }, time.as_secs_f64());
        let report = failure.iter().flat_map(|(_, report)| report.lines()).map(|line| format!("\n    {line}"));
        self.lines.suspend(|| say(&format!("{word:4} {seconds:6.2}s  {}{}", case.title(), String::from_iter(report))));
        self.total.inc(1);
    }

    pub fn conclude(&self, passed: usize, failed: usize, unfinished: usize) {
        self.total.finish_and_clear();
        let rest = if unfinished > 0 { format!(", {unfinished} interrupted") } else { String::new() };
        say(&format!("{passed} passed, {failed} failed{rest}"));
    }
}

/// The reason in one line, and the whole report.
pub fn describe(case: &Case, failure: &Failure, console: &str, options: &Options) -> (String, String) {
    let path = case.script.path.display();
    let mut lines = vec![match &failure.step {
        Some((line, step)) => format!("{path}:{line}: {step}"),
        None => format!("{path}:{}: the machine", case.script.opening.first().unwrap_or(&case.test.steps[0]).line),
    }];
    lines.extend(failure.reason.lines().map(|line| format!("  {line}")));
    if failure.step.is_some() {
        let mut last: Vec<_> = console.trim_end().lines().rev().take(CONSOLE_LINES).collect();
        last.reverse();
        lines.push(if last.is_empty() { "the console is empty" } else { "the console ends with:" }.into());
        lines.extend(last.iter().map(|line| format!("  | {line:.CONSOLE_WIDTH$}")));
    }
    lines.extend(failure.harts.iter().enumerate().map(|(id, place)| format!("hart {id}: {place}")));
    lines.push(format!("repeat it with: {}", repetition(case, options)));
    lines.extend(failure.recording.iter().map(|recording| match &**recording {
        Ok(path) => format!("replay it with: {}", command(&["replay".into(), path.to_string_lossy().into()])),
        Err(reason) => format!("there is no recording: {reason}"),
    }));
    (plain(failure.reason.lines().next().unwrap_or_default()), plain(&lines.join("\n")))
}

fn repetition(case: &Case, options: &Options) -> String {
    let mut words = vec!["test".to_owned()];
    words.extend(options.definitions.iter().flat_map(|(name, value)| ["-D".into(), format!("{name}={value}")]));
    words.extend(options.seed.iter().flat_map(|seed| ["--seed".into(), seed.to_string()]));
    words.extend(case.test.name.iter().flat_map(|_| ["--filter".into(), case.title()]));
    let path = case.script.path.to_string_lossy();
    words.extend(path.starts_with('-').then(|| "--".into()));
    words.push(path.into());
    command(&words)
}

/// A line that runs this program from a shell.
fn command(arguments: &[String]) -> String {
    let program = std::env::args_os().next().map_or("hartwell".into(), |name| name.to_string_lossy().into_owned());
    Vec::from_iter([&program].into_iter().chain(arguments).map(|word| quote(word))).join(" ")
}
