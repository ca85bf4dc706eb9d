//! Finds and checks scripts, chooses tests, and runs them side by side.

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::config::{self, FlagParser};
use super::parse::{Script, Setting, Test};
use super::report::{self, Reporter};
use super::session::{Outcome, Plan};
use super::step::{Action, Step};
use super::{FAILED, MISUSED, Options, junit};
use crate::machine::{Snapshot, SnapshotCache};
use crate::state::Key;

/// Where recordings go without `--logs`.
const RECORDINGS: &str = "hartwell-failures";
/// How much of a failed test's console is kept for the JUnit report, in bytes.
const CONSOLE_KEPT: usize = 64 << 10;

/// A test that is to run.
pub struct Case<'a> {
    pub script: &'a Script,
    pub test: &'a Test,
    /// The state after the script's opening steps, or how they failed. Its tests share this.
    opening: &'a OnceLock<Result<Snapshot, Outcome>>,
}

impl Case<'_> {
    /// What `--filter` looks at.
    pub fn title(&self) -> String {
        let name = self.test.name.as_ref().map(|name| format!(": {name}")).unwrap_or_default();
        format!("{}{name}", self.script.path.display())
    }
}

pub struct Finished<'a> {
    pub case: &'a Case<'a>,
    pub time: Duration,
    /// The end of it, if the test has failed.
    pub console: String,
    /// The reason in a line, and the whole report.
    pub failure: Option<(String, String)>,
}

/// Returns the exit status. Once `interrupted` is set, tests stop and no more start.
pub fn run(options: &Options, flags: FlagParser, interrupted: &AtomicBool) -> u8 {
    let variables = |name: &str| {
        let given = options.definitions.iter().rfind(|(defined, _)| defined == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok())
    };
    let setting = Setting { variables: &variables, flags, seed: options.seed };
    let (mut scripts, mut mistakes) = (Vec::new(), Vec::new());
    let outcome = find_scripts(&options.paths).and_then(|paths| {
        for path in paths {
            Script::read(&path, setting).map_or_else(|more| mistakes.extend(more), |script| scripts.push(script));
        }
        mistakes.iter().for_each(|mistake| report::complain(mistake));
        ensure!(mistakes.is_empty(), "no test was run");
        run_scripts(options, &scripts, interrupted)
    });
    outcome.unwrap_or_else(|error| {
        report::complain(&format!("hartwell: {error:#}"));
        MISUSED
    })
}

/// In an order that is the same on every host, and each only once.
fn find_scripts(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for path in paths {
        if !path.is_dir() {
            scripts.push(path.clone());
            continue;
        }
        let before = scripts.len();
        // Editors and archivers leave hidden files with the same ending.
        let is_shown =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown) {
            let found = entry?.into_path();
            let is_script =
                found.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("boot")) && !found.is_dir();
            scripts.extend(is_script.then_some(found));
        }
        ensure!(scripts.len() > before, "{}: there is no *.boot file in this folder", path.display());
    }
    let mut seen = BTreeSet::new();
    scripts.retain(|path| seen.insert(std::path::absolute(path).unwrap_or_else(|_| path.clone())));
    Ok(scripts)
}

fn run_scripts(options: &Options, scripts: &[Script], interrupted: &AtomicBool) -> Result<u8> {
    let openings: Vec<_> = scripts.iter().map(|_| OnceLock::new()).collect();
    let cases = scripts.iter().zip(&openings);
    let cases = cases.flat_map(|(script, opening)| script.tests.iter().map(move |test| Case { script, test, opening }));
    let cases = choose(cases.collect(), options)?;
    if options.list {
        cases.iter().for_each(|case| report::say(&case.title()));
        return Ok(0);
    }
    if let Some(folder) = &options.logs {
        fs::create_dir_all(folder).with_context(|| format!("--logs {}", folder.display()))?;
    }
    let junit = options.junit.as_deref().map(junit::File::create).transpose()?;
    let runner = Runner { options, interrupted, reporter: Reporter::new(cases.len()), scratch: OnceLock::new() };
    let finished = runner.run_all(&cases);
    let failed = finished.iter().filter(|test| test.failure.is_some()).count();
    runner.reporter.conclude(finished.len() - failed, failed, cases.len() - finished.len());
    junit.map(|junit| junit.write(&cases, &finished)).transpose()?;
    Ok(if failed == 0 && finished.len() == cases.len() { 0 } else { FAILED })
}

fn choose<'a>(mut cases: Vec<Case<'a>>, options: &Options) -> Result<Vec<Case<'a>>> {
    if let Some(text) = &options.filter {
        // A whole title means that one test, even if it is part of another's.
        let is_title = cases.iter().any(|case| case.title() == *text);
        cases.retain(|case| if is_title { case.title() == *text } else { case.title().contains(text) });
        ensure!(!cases.is_empty(), "--filter {text}: no test has this in its name; --list shows the names");
    }
    let in_shard = |(position, case)| options.shard.is_none_or(|shard| shard.has(position)).then_some(case);
    Ok(cases.into_iter().enumerate().filter_map(in_shard).collect())
}

struct Runner<'a> {
    options: &'a Options,
    interrupted: &'a AtomicBool,
    reporter: Reporter,
    /// Holds the states that are not to be cached.
    scratch: OnceLock<std::io::Result<TempDir>>,
}

impl Runner<'_> {
    /// The results are in the order of the cases.
    fn run_all<'a>(&self, cases: &'a [Case<'a>]) -> Vec<Finished<'a>> {
        let jobs = self.options.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
        let mut order: Vec<_> = (0..cases.len()).collect();
        if jobs > 1 {
            // Each script's first test comes first, so that jobs run different openings and do not wait for one.
            order.sort_by_key(|&index| index > 0 && std::ptr::eq(cases[index].script, cases[index - 1].script));
        }
        let next = AtomicUsize::new(0);
        let work = || {
            let indices = std::iter::from_fn(|| order.get(next.fetch_add(1, Relaxed)));
            Vec::from_iter(indices.map_while(|&index| Some((index, self.run_case(&cases[index])?))))
        };
        let mut finished: Vec<_> = std::thread::scope(|scope| {
            let start = |_| std::thread::Builder::new().name("test".into()).spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..jobs.min(cases.len())).map_while(start).collect();
            work().into_iter().chain(others.into_iter().flat_map(|job| job.join().expect("a job ends"))).collect()
        });
        finished.sort_by_key(|(index, _)| *index);
        finished.into_iter().map(|(_, test)| test).collect()
    }

    /// None if it was interrupted.
    fn run_case<'a>(&self, case: &'a Case<'a>) -> Option<Finished<'a>> {
        if self.interrupted.load(Relaxed) {
            return None;
        }
        let (Case { script, test, opening }, began, line) = (case, Instant::now(), self.reporter.begin(case));
        let all = [&script.opening[..], &test.steps].concat();
        let progress = |step: &Step| line.set_message(report::plain(&step.to_string()));
        let (config, interrupted) = (&test.config, self.interrupted);
        let mut plan = Plan {
            script,
            config,
            start: None,
            steps: &all,
            save: None,
            record: None,
            progress: &progress,
            interrupted,
        };
        let outcome = if script.opening.iter().any(|step| step.action.acts()) {
            plan.steps = &script.opening;
            match opening.get_or_init(|| self.open(&plan).map_err(|outcome| self.record(case, &plan, outcome))) {
                Ok(snapshot) => {
                    (plan.start, plan.steps) = (Some(snapshot), &test.steps);
                    self.record(case, &plan, plan.carry_out())
                }
                Err(outcome) => outcome.clone(),
            }
        } else {
            self.record(case, &plan, plan.carry_out())
        };
        if outcome.failure.is_some() && interrupted.load(Relaxed) {
            return None;
        }
        let (time, console) = (began.elapsed(), String::from_utf8_lossy(&outcome.console).into_owned());
        let mut failure = outcome.failure;
        if let Some(path) = self.options.logs.as_deref().map(|folder| log_path(folder, case, "log")) {
            let written = fs::write(&path, &console).with_context(|| path.display().to_string());
            failure = failure.or(written.err().map(Into::into));
        }
        let failure = failure.map(|failure| report::describe(case, &failure, &console, self.options));
        let kept = if failure.is_some() { CONSOLE_KEPT } else { 0 };
        let console = console[console.ceil_char_boundary(console.len().saturating_sub(kept))..].into();
        let finished = Finished { case, time, console, failure };
        self.reporter.end(&finished);
        Some(finished)
    }

    /// If a step has failed, runs the plan again to record it. Tests that pass thereby pay nothing for recordings.
    fn record(&self, case: &Case, plan: &Plan, mut outcome: Outcome) -> Outcome {
        let path = log_path(self.options.logs.as_deref().unwrap_or(Path::new(RECORDINGS)), case, "recording");
        let Some(failure) = &mut outcome.failure else {
            // It is of a failure that is gone.
            let _ = fs::remove_file(path);
            return outcome;
        };
        if failure.step.is_some() && !self.options.no_record && !self.interrupted.load(Relaxed) {
            let made = fs::create_dir_all(super::folder_of(&path)).with_context(|| path.display().to_string());
            let again = made.map_or_else(
                |error| Some(error.into()),
                |()| Plan { record: Some(&path), ..*plan }.carry_out().failure,
            );
            let recording = match again {
                Some(again) if again.step == failure.step => Ok(path),
                other => {
                    let _ = fs::remove_file(path);
                    Err(other.map_or("the test passed when it was run again".into(), |again| again.reason))
                }
            };
            failure.recording = Some(Box::new(recording));
        }
        outcome
    }

    /// The state after a plan's steps, from the cache if it is there.
    fn open(&self, plan: &Plan) -> Result<Snapshot, Outcome> {
        let mut outcome = Outcome::default();
        let make = |path: &Path| {
            outcome = Plan { save: Some(path), ..*plan }.carry_out();
            outcome.failure.as_ref().map_or(Ok(()), |failure| Err(anyhow!("{}", failure.reason)))
        };
        let snapshot = self.entry(plan).and_then(|(cache, key)| cache.get_or_make(&key, make));
        snapshot.map_err(|error| Outcome { failure: outcome.failure.or(Some(error.into())), ..outcome })
    }

    fn entry(&self, plan: &Plan) -> Result<(SnapshotCache, Key)> {
        let mut key = Key::new("test")?;
        // Steps that make files on the host have to run each time.
        if self.options.no_cache || plan.steps.iter().any(|step| step.action.output().is_some()) {
            let scratch = self.scratch.get_or_init(TempDir::new).as_ref();
            let scratch = scratch.map_err(|error| anyhow!("cannot make a temporary folder: {error}"))?;
            return Ok((
                SnapshotCache::in_folder(scratch.path())?,
                key.text(plan.script.path.as_os_str().as_encoded_bytes()),
            ));
        }
        for step in plan.steps.iter().filter(|step| !matches!(step.action, Action::Machine)) {
            key = step.words.iter().fold(key.text(step.words.len().to_le_bytes()), Key::text);
            key = match &step.action {
                Action::Put { host, .. } => key.file(host)?.text(host.metadata()?.permissions().mode().to_le_bytes()),
                Action::Reach(_) => key.text(plan.script.addresses[&step.line].to_le_bytes()),
                _ => key,
            };
        }
        Ok((SnapshotCache::open()?, config::add_to_key(plan.config, key)?))
    }
}

/// A name that any file system takes, and that no other test has.
fn log_path(folder: &Path, case: &Case, ending: &str) -> PathBuf {
    let stem = case.script.path.file_stem().unwrap_or_default().to_string_lossy();
    let words = format!("{stem} {}", case.test.name.as_deref().unwrap_or_default());
    let words: Vec<_> = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut sum = flate2::Crc::new();
    sum.update(case.title().as_bytes());
    folder.join(format!("{:.100}-{:08x}.{ending}", words.join("-"), sum.sum()))
}
