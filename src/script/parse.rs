//! Reads a script, and checks all that can be known before a machine starts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::config::{self, FlagParser};
use super::step::{Action, Step};
use super::words::{self, Variables};
use crate::formats::debug::DebugFile;
use crate::host::fifo;
use crate::machine::{Config, Firmware};

/// Far more than a script needs, and far less than a disk image named by mistake.
const SIZE_LIMIT: u64 = 16 << 20;
/// A file with more is hardly a script at all.
const MOST_MISTAKES: usize = 50;

pub struct Script {
    /// As the user named it.
    pub path: PathBuf,
    /// The steps above the first `test`. Empty if there is none, and then they are the one test's.
    pub opening: Vec<Step>,
    pub tests: Vec<Test>,
    /// The files of the `symbols` steps.
    pub symbols: BTreeMap<PathBuf, Arc<DebugFile>>,
    /// What each `reach` waits for, by its line.
    pub addresses: BTreeMap<usize, u64>,
}

pub struct Test {
    pub name: Option<String>,
    pub config: Config,
    pub steps: Vec<Step>,
}

/// What is wrong, and the line if it has one.
pub type Mistake = (Option<usize>, Error);

/// What a script is read with.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub variables: Variables<'a>,
    pub flags: FlagParser,
    pub seed: Option<u64>,
}

/// What the checks of a step need to know of those before it.
#[derive(Clone, Default)]
struct Past<'a> {
    machine: Vec<&'a Step>,
    /// The line of the first step that runs the machine.
    start: Option<usize>,
    has_ended: bool,
    outputs: BTreeSet<&'a Path>,
    symbols: Vec<&'a PathBuf>,
}

impl<'a> Past<'a> {
    fn add(&mut self, step: &'a Step) {
        self.start = self.start.or(step.action.acts().then_some(step.line));
        self.outputs.extend(step.action.output());
        match &step.action {
            Action::Machine => self.machine.push(step),
            Action::Exits(_) => self.has_ended = true,
            Action::Symbols(path) => self.symbols.push(path),
            _ => {}
        }
    }
}

impl Script {
    /// Returns the mistakes, each starting with the file and line.
    pub fn read(path: &Path, setting: Setting) -> Result<Self, Vec<String>> {
        let parsed =
            read_text(path).map_err(|mistake| vec![mistake]).and_then(|text| Self::parse(path, &text, setting));
        parsed.map_err(|mut mistakes| {
            mistakes.sort_by_key(|(line, _)| *line);
            let place = |line: Option<usize>| line.map(|line| format!(":{line}")).unwrap_or_default();
            let shown = mistakes.iter().map(|(line, error)| format!("{}{}: {error:#}", path.display(), place(*line)));
            let mut shown: Vec<_> = shown.collect();
            // Each test builds the opening's machine.
            let mut seen = BTreeSet::new();
            shown.retain(|mistake| seen.insert(mistake.clone()));
            if let more @ 1.. = shown.len().saturating_sub(MOST_MISTAKES) {
                shown.truncate(MOST_MISTAKES);
                shown.push(format!("{}: and {more} more mistakes", path.display()));
            }
            shown
        })
    }

    fn parse(path: &Path, text: &str, setting: Setting) -> Result<Self, Vec<Mistake>> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let (mut steps, mut mistakes) = (Vec::new(), Vec::new());
        for (line, words) in words::lines(text, setting.variables) {
            match words.and_then(|words| Ok(Step { line, action: Action::parse(&words, folder)?, words })) {
                Ok(step) => steps.push(step),
                Err(error) => mistakes.push((Some(line), error)),
            }
        }
        if !mistakes.is_empty() {
            // A line that is left out would make right ones seem wrong.
            return Err(mistakes);
        }
        let is_title = |step: &Step| matches!(step.action, Action::Test(_));
        let (opening, tests) = steps.split_at(steps.iter().position(is_title).unwrap_or(0));
        let (symbols, addresses) = Default::default();
        let mut script = Self { path: path.into(), opening: opening.into(), tests: Vec::new(), symbols, addresses };
        let (mut past, mut names) = (Past::default(), BTreeSet::new());
        opening.iter().for_each(|step| past.add(step));
        for steps in tests.chunk_by(|_, next| !is_title(next)) {
            let name = if let Action::Test(name) = &steps[0].action { Some(name) } else { None };
            let mut note = |reason| mistakes.push((Some(steps[0].line), Error::msg(reason)));
            if !names.insert(name) {
                note("an earlier test has this name");
            } else if !steps.iter().any(|step| step.action.acts()) {
                note("nothing is tested here; add a step such as expect, run or exits");
            }
            let own = steps.iter().filter(|step| matches!(step.action, Action::Machine));
            let machine: Vec<_> = past.machine.iter().copied().chain(own).collect();
            let config = build(&machine, opening.first().unwrap_or(&steps[0]), folder, setting, &mut mistakes);
            if script.tests.is_empty() {
                mistakes.extend(script.check_all(opening, Past::default(), true, config.as_ref()));
            }
            mistakes.extend(script.check_all(steps, past.clone(), false, config.as_ref()));
            script.tests.push(Test { name: name.cloned(), config: config.unwrap_or_default(), steps: steps.into() });
        }
        if steps.is_empty() {
            mistakes.push((None, anyhow!("the script has no steps")));
        }
        if mistakes.is_empty() { Ok(script) } else { Err(mistakes) }
    }

    fn check_all<'a>(
        &mut self,
        steps: &'a [Step],
        mut past: Past<'a>,
        is_opening: bool,
        config: Option<&Config>,
    ) -> Vec<Mistake> {
        let mistakes = steps.iter().filter_map(|step| {
            let outcome = self.check(step, &past, is_opening, config);
            past.add(step);
            Some((Some(step.line), outcome.err()?))
        });
        mistakes.collect()
    }

    fn check(&mut self, step: &Step, past: &Past, is_opening: bool, config: Option<&Config>) -> Result<()> {
        let needs_machine = step.action.acts() && !matches!(step.action, Action::Expect(_));
        ensure!(!(past.has_ended && needs_machine), "the machine has ended by now, so only expect can follow");
        match &step.action {
            Action::Machine if let Some(line) = past.start => {
                bail!("the machine has run since line {line}; move this line above that one")
            }
            Action::Exits(_) => ensure!(!is_opening, "the tests need a machine that still runs; move this into one"),
            Action::Put { host, .. } if !past.outputs.contains(host.as_path()) => {
                let is_file = host.metadata().with_context(|| host.display().to_string())?.is_file();
                ensure!(is_file, "{}: this is not a plain file", host.display());
                File::open(host).with_context(|| host.display().to_string())?;
            }
            Action::Get { host, .. } | Action::Save(host) => {
                let folder = super::folder_of(host);
                ensure!(folder.is_dir(), "{}: there is no such folder", folder.display());
                ensure!(!host.is_dir(), "{}: this is a folder; name a file in it", host.display());
            }
            Action::Symbols(path) => _ = self.load_symbols(path)?,
            Action::Reach(place) => {
                let address = self.find_address(place, past, config)?;
                self.addresses.insert(step.line, address);
            }
            _ => {}
        }
        Ok(())
    }

    fn load_symbols(&mut self, path: &Path) -> Result<Arc<DebugFile>> {
        if !self.symbols.contains_key(path) {
            let file = DebugFile::open(path).with_context(|| path.display().to_string())?;
            self.symbols.insert(path.into(), Arc::new(file));
        }
        Ok(self.symbols[path].clone())
    }

    /// Looks in the files of the `symbols` steps, the last first. Without any, it looks in the kernel and firmware.
    fn find_address(&mut self, place: &str, past: &Past, config: Option<&Config>) -> Result<u64> {
        if let Some(digits) = place.strip_prefix("0x") {
            return u64::from_str_radix(digits, 16).ok().with_context(|| format!("'{place}' is not an address"));
        }
        let mut paths: Vec<_> = past.symbols.iter().rev().copied().collect();
        if let Some(config) = config.filter(|_| paths.is_empty()) {
            paths.extend(config.kernel.iter().map(|kernel| &kernel.path));
            paths.extend(if let Firmware::File(path) = &config.firmware { Some(path) } else { None });
        }
        let files: Vec<_> = paths.iter().filter_map(|path| self.load_symbols(path).ok()).collect();
        ensure!(!files.is_empty(), "there are no symbols to find '{place}' in; add `symbols FILE` above, or give 0x…");
        files.iter().find_map(|file| file.symbols().address(place)).with_context(|| {
            let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            format!("there is no symbol '{place}' in {}", paths.join(" or "))
        })
    }
}

/// What the `machine` steps come to. `first` is the script's first step.
fn build(
    machine: &[&Step],
    first: &Step,
    folder: &Path,
    setting: Setting,
    mistakes: &mut Vec<Mistake>,
) -> Option<Config> {
    let mut note = |step: &Step, error| mistakes.push((Some(step.line), error));
    if machine.is_empty() {
        note(first, anyhow!("there is no machine; start with a line such as `machine -kernel FILE`"));
        return None;
    }
    let flags = |steps: &[&Step]| Vec::from_iter(steps.iter().flat_map(|it| &it.words[1..]).map(OsString::from));
    let attempt = |steps: &[&Step]| config::build(&flags(steps), folder, setting.flags, setting.seed);
    let mut config = attempt(machine)
        .map_err(|error| {
            // The line at fault is the first with which the flags go wrong in this way.
            let is_same = |&end: &usize| attempt(&machine[..=end]).is_err_and(|it| it.to_string() == error.to_string());
            note(machine[(0..machine.len()).find(is_same).unwrap_or(0)], error);
        })
        .ok()?;
    for (path, error) in config::unreadable_files(&mut config, folder) {
        let named = machine.iter().find(|step| step.words.iter().any(|word| word.replace(",,", ",").contains(&path)));
        note(named.unwrap_or(&machine[0]), error);
    }
    Some(config)
}

/// UTF-8, or UTF-16 with a byte order mark.
fn read_text(path: &Path) -> Result<String, Mistake> {
    let mut bytes = Vec::new();
    fifo::open(path, File::options().read(true))
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|it| (None, it.into()))?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err((None, anyhow!("this is too large for a script; the limit is {} MiB", SIZE_LIMIT >> 20)));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).map(|index| index + 1);
        return Err((line, anyhow!("this is not UTF-8 text; save the script as UTF-8")));
    }
    Ok(text.into())
}
