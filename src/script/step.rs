//! The steps of a script, and the checks that each can have on its own.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::pattern::Pattern;
use super::words::quote;

const USAGES: &[&str] = &[
    "machine FLAGS…",
    "timeout DURATION",
    "fail-on PATTERN",
    "expect PATTERN",
    "send TEXT",
    "key NAME",
    "login USER [PASSWORD]",
    "run COMMAND [prints PATTERN] [status N]",
    "put HOST GUEST",
    "get GUEST HOST",
    "symbols FILE",
    "reach SYMBOL",
    "save FILE",
    "exits N",
    "test NAME",
];

const KEYS: &[(&str, &str)] = &[
    ("enter", "\r"),
    ("tab", "\t"),
    ("space", " "),
    ("esc", "\x1b"),
    ("escape", "\x1b"),
    ("backspace", "\x7f"),
    ("delete", "\x1b[3~"),
    ("up", "\x1b[A"),
    ("down", "\x1b[B"),
    ("right", "\x1b[C"),
    ("left", "\x1b[D"),
    ("home", "\x1b[H"),
    ("end", "\x1b[F"),
];

const UNITS: &[(&str, f64)] = &[("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone)]
pub struct Step {
    pub line: usize,
    /// With the variables' values in them.
    pub words: Vec<String>,
    pub action: Action,
}

/// The step as it could be written, but for a password.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = if matches!(self.action, Action::Login { .. }) { &self.words[..2] } else { &self.words };
        f.write_str(&Vec::from_iter(shown.iter().map(|word| quote(word))).join(" "))
    }
}

#[derive(Clone)]
pub enum Action {
    Machine,
    Test(String),
    Timeout(Duration),
    FailOn(Pattern),
    Symbols(PathBuf),
    Expect(Pattern),
    /// `send` and `key`.
    Type(String),
    Login {
        user: String,
        password: String,
    },
    Run {
        command: String,
        prints: Vec<Pattern>,
        status: u8,
    },
    Put {
        host: PathBuf,
        guest: String,
    },
    Get {
        guest: String,
        host: PathBuf,
    },
    Reach(String),
    Save(PathBuf),
    Exits(u8),
}

impl Action {
    /// Whether it needs a machine. The others only set the rules for later steps.
    pub fn acts(&self) -> bool {
        !matches!(self, Self::Machine | Self::Test(_) | Self::Timeout(_) | Self::FailOn(_) | Self::Symbols(_))
    }

    /// The host file that it makes.
    pub fn output(&self) -> Option<&Path> {
        match self {
            Self::Get { host, .. } | Self::Save(host) => Some(host),
            _ => None,
        }
    }

    /// Host paths are relative to `folder`.
    pub fn parse(words: &[String], folder: &Path) -> Result<Self> {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        Ok(match words[..] {
            ["machine", _, ..] => Self::Machine,
            ["test", name] if !name.trim().is_empty() => Self::Test(name.into()),
            ["timeout", limit] => Self::Timeout(duration(limit)?),
            ["fail-on", pattern] => Self::FailOn(telling(pattern)?),
            ["expect", pattern] => Self::Expect(telling(pattern)?),
            ["symbols", file] => Self::Symbols(folder.join(file)),
            ["send", text] => Self::Type(format!("{text}\r")),
            ["key", name] => Self::Type(key(name)?),
            ["login", user] => Self::Login { user: user.into(), password: String::new() },
            ["login", user, password] => Self::Login { user: user.into(), password: password.into() },
            ["run", command, ref checks @ ..] => run(command, checks)?,
            ["put", host, guest] => Self::Put { host: folder.join(host), guest: destination(host, guest)? },
            ["get", guest, host] => Self::Get { guest: guest.into(), host: folder.join(destination(guest, host)?) },
            ["reach", place] => Self::Reach(place.into()),
            ["save", file] => Self::Save(folder.join(file)),
            ["exits", status] => Self::Exits(exit_status(status)?),
            _ => bail!(misuse(&words)),
        })
    }
}

fn misuse(words: &[&str]) -> String {
    let name = |usage: &'static str| usage.split(' ').next().unwrap_or(usage);
    let names = || USAGES.iter().copied().map(name);
    if let Some(usage) = USAGES.iter().find(|usage| name(usage) == words[0]) {
        let has_too_many = words.len() > usage.split(' ').count();
        format!("write `{usage}`{}", if has_too_many { ", with quotes around text that has spaces" } else { "" })
    } else if let Some(meant) = crate::host::spelling::nearest(&words[0].to_lowercase(), names()) {
        format!("unknown step '{}'; did you mean {meant}?", words[0])
    } else {
        format!("unknown step '{}'; the steps are {}", words[0], names().collect::<Vec<_>>().join(", "))
    }
}

/// A pattern that needs some text. One that does not is a mistake, such as a stray `|` or an empty variable.
fn telling(source: &str) -> Result<Pattern> {
    let pattern = Pattern::new(source)?;
    ensure!(!(pattern.is_in(b"")? && pattern.is_in(b"\x01")?), "the pattern {pattern} matches any text");
    Ok(pattern)
}

fn run(command: &str, checks: &[&str]) -> Result<Action> {
    let (mut prints, mut status) = (Vec::new(), None);
    for check in checks.chunks(2) {
        match *check {
            ["prints", pattern] => prints.push(telling(pattern)?),
            ["status", number] => ensure!(status.replace(exit_status(number)?).is_none(), "status is given twice"),
            ["prints" | "status"] => bail!("{} needs a word after it", check[0]),
            _ => bail!(
                "expected prints or status, not '{}'; put quotes around a command or pattern that has spaces",
                check[0]
            ),
        }
    }
    Ok(Action::Run { command: command.into(), prints, status: status.unwrap_or(0) })
}

fn exit_status(word: &str) -> Result<u8> {
    word.parse().ok().with_context(|| format!("'{word}' is not an exit status from 0 to 255"))
}

fn duration(word: &str) -> Result<Duration> {
    let (number, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let seconds = number.parse::<f64>().ok().zip(UNITS.iter().find(|(name, _)| *name == unit));
    let limit = seconds.and_then(|(number, (_, scale))| Duration::try_from_secs_f64(number * scale).ok());
    let limit = limit.with_context(|| format!("'{word}' is not a duration; write 500ms, 30s, 5m or 1h"))?;
    ensure!(!limit.is_zero() && limit <= LONGEST_TIMEOUT, "a timeout must be more than 0, and at most a year");
    Ok(limit)
}

fn key(name: &str) -> Result<String> {
    let lower = name.to_lowercase();
    if let Some(&[letter @ (b'a'..=b'z' | b'@' | b'['..=b'_')]) = lower.strip_prefix("ctrl-").map(str::as_bytes) {
        return Ok(char::from(letter & 0x1f).into());
    }
    let named = KEYS.iter().find(|(known, _)| *known == lower).map(|(_, sequence)| *sequence);
    named.or((name.chars().count() == 1).then_some(name)).map(String::from).with_context(|| {
        let names: Vec<_> = KEYS.iter().map(|(name, _)| *name).collect();
        format!("unknown key '{name}'; give one character, ctrl-a to ctrl-z, or one of {}", names.join(", "))
    })
}

/// A copy into a folder, which ends in a slash, keeps its name.
fn destination(from: &str, to: &str) -> Result<String> {
    ensure!(!from.is_empty() && !to.is_empty(), "a path is empty");
    Ok(format!("{to}{}", from.rsplit('/').next().filter(|_| to.ends_with('/')).unwrap_or_default()))
}
