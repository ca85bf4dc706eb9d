//! Tells the user how far the build is, from the output of the work in hand, and notices when it has to stop.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const POLL: Duration = Duration::from_millis(100);
/// Long enough for the longest quiet step on the interpreter.
const MAX_SILENCE: Duration = Duration::from_secs(30 * 60);
/// With this, a script's line names its next step.
const STEP: &str = "== ";
/// How many of a log's lines an error quotes.
const QUOTED: usize = 12;

/// Prints a line for each step. On a terminal, the latest line of the work's own output shows below them.
pub struct Progress<'a> {
    status_line: ProgressBar,
    interrupted: &'a AtomicBool,
}

impl<'a> Progress<'a> {
    pub fn new(interrupted: &'a AtomicBool) -> Self {
        let style = ProgressStyle::with_template("    {spinner} {wide_msg}").expect("the template is valid");
        Self {
            status_line: ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear),
            interrupted,
        }
    }

    pub fn step(&self, title: &str) {
        let seconds = self.status_line.elapsed().as_secs();
        self.status_line.set_message("");
        // The build is worth finishing even if nobody reads this.
        let _ = self.status_line.suspend(|| writeln!(io::stderr(), "{:2}:{:02} {title}", seconds / 60, seconds % 60));
    }

    pub fn check_interruption(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted; no image was made");
        Ok(())
    }

    /// Shows what is added to a log until the work has ended. After an error the caller must stop the work.
    pub fn follow(&self, log: &mut Log, mut has_ended: impl FnMut() -> bool) -> Result<()> {
        let mut last_heard = Instant::now();
        loop {
            let ended = has_ended();
            while let Some(line) = log.next_line()? {
                last_heard = Instant::now();
                match line.strip_prefix(STEP) {
                    Some(title) => self.step(title),
                    None => self.status_line.set_message(line.to_owned()),
                }
            }
            self.check_interruption()?;
            if ended {
                return Ok(());
            } else if last_heard.elapsed() > MAX_SILENCE {
                return Err(log.failure(&format!("nothing has happened for {} minutes", MAX_SILENCE.as_secs() / 60)));
            }
            self.status_line.tick();
            std::thread::sleep(POLL);
        }
    }
}

/// A file that some work appends its output to.
pub struct Log {
    path: PathBuf,
    reader: BufReader<File>,
    unfinished: Vec<u8>,
    lines: Vec<String>,
}

impl Log {
    pub fn create(path: PathBuf) -> Result<Self> {
        let reader = BufReader::new(File::create_new(&path).with_context(|| path.display().to_string())?);
        Ok(Self { path, reader, unfinished: Vec::new(), lines: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The next whole line, with nothing in it that a terminal would act on.
    fn next_line(&mut self) -> io::Result<Option<&str>> {
        self.reader.read_until(b'\n', &mut self.unfinished)?;
        if !self.unfinished.ends_with(b"\n") {
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).replace(char::is_control, " ");
        self.lines.push(line.trim_end().into());
        Ok(self.lines.last().map(String::as_str))
    }

    pub fn has_line(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line == text)
    }

    /// An error that quotes the end of the log, and names a copy that outlasts the scratch folder.
    pub fn failure(&self, reason: &str) -> Error {
        let last = &self.lines[self.lines.len().saturating_sub(QUOTED)..];
        let quoted = String::from_iter(last.iter().flat_map(|line| ["\n  ", line]));
        let keep = || -> io::Result<PathBuf> {
            let (mut file, path) = tempfile::Builder::new().prefix("hartwell-").suffix(".log").tempfile()?.keep()?;
            file.write_all(&fs::read(&self.path)?).map(|()| path)
        };
        let whole = keep().map(|path| format!("\nThe whole output is in {}", path.display()));
        anyhow!("{reason}:{quoted}{}", whole.unwrap_or_default())
    }
}
