//! The steps that need a POSIX shell on the console: `login`, `run`, `put` and `get`.
//!
//! A command is typed as data for `printf`, so no character of it means anything to the terminal or the line editor.
//! It prints marks before and after its output. Their echo is only the text `\033`, which is no mark.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};

use super::console::FILE_MARK;
use super::pattern::Pattern;
use super::session::Session;
use super::words::quote;

/// Line editors and terminals limit the length of a line, some to 256 bytes.
const LINE_LENGTH: usize = 120;
/// A file goes in pieces, each when the guest asks for it, which the buffer of Linux's terminal always holds.
const PIECE: usize = 32 << 10;
/// How often a file is fetched if the kernel prints into the middle of it.
const ATTEMPTS: usize = 4;
/// How each command starts as it is typed.
const ECHO: &str = r"printf '\033]H";

/// Prints a mark. It does so twice, in case the kernel prints into the middle of one.
fn mark(command: u32, text: &str) -> String {
    format!(r#"{ECHO}{command};%s\007' "{text}" "{text}""#)
}

/// The keys that run a command.
pub fn keys(number: u32, command: &str) -> String {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !br#"'"\%!"#.contains(&byte);
    let (mut format, mut line_end) = (String::new(), LINE_LENGTH);
    for (index, byte) in command.bytes().enumerate() {
        if format.len() >= line_end {
            format += "'\\\r'";
            line_end = format.len() + LINE_LENGTH;
        }
        if is_plain(byte) && (index, byte) != (0, b'-') {
            format.push(byte.into());
        } else {
            format += &format!("\\{byte:03o}");
        }
    }
    // With `command`, a syntax error does not abandon the rest of the line.
    format!("{}; command eval \"$(printf '{format}')\"; {}\r", mark(number, "start"), mark(number, "status $?"))
}

/// Runs `command` with the terminal passing all bytes unchanged.
fn raw(command: &str) -> String {
    format!(r#"(modes=$(stty -g) && trap 'stty "$modes"' EXIT && stty raw -echo && {command})"#)
}

impl Session<'_> {
    pub(super) fn log_in(&mut self, user: &str, password: &str) -> Result<()> {
        let pattern = |source| Pattern::new(source).expect("the pattern is valid");
        let [login, asks, refusal, prompt] =
            ["login: ", "[Pp]assword: ?", "Login incorrect", r"[#$%>] \z"].map(pattern);
        self.expect_any(&[&login], "a login prompt")?;
        for answer in [user, password] {
            self.settle()?;
            self.type_in(format!("{answer}\r").as_bytes());
            match self.expect_any(&[&prompt, &refusal, &asks], "a password prompt or a shell's prompt")? {
                0 => return Ok(()),
                1 => break,
                _ => {}
            }
        }
        bail!("the guest refused the login")
    }

    pub(super) fn run(&mut self, command: &str, prints: &[Pattern], expected: u8) -> Result<()> {
        let (status, output) = self.execute(command, command, &[])?;
        ensure!(status == expected, "the command ended with status {status}, not {expected}");
        for pattern in prints {
            ensure!(pattern.is_in(&output)?, "the command did not print {pattern}");
        }
        Ok(())
    }

    pub(super) fn put(&mut self, host: &Path, guest: &str) -> Result<()> {
        let (name, mut packed) = (|| host.display().to_string(), Vec::new());
        let file = File::open(host).with_context(name)?;
        let mode = file.metadata().with_context(name)?.permissions().mode() & 0o7777;
        GzEncoder::new(file, Compression::new(2)).read_to_end(&mut packed).with_context(name)?;
        let (target, ask, size) = (quote(guest), mark(self.next_command(), "more $left"), packed.len());
        let receive = format!(
            "left={size}; while [ $left -gt 0 ]; do {ask} >&2; \
             head -c $((left < {PIECE} ? left : {PIECE})) || exit; left=$((left - {PIECE})); done"
        );
        let command = format!(
            "true >{target} && {} && chmod -- {mode:o} {target}",
            raw(&format!("({receive}) | gzip -d >{target}"))
        );
        let (status, _) = self.execute(&command, &format!("(put {guest})"), &packed)?;
        ensure!(status == 0, "the guest could not write {guest}");
        Ok(())
    }

    pub(super) fn get(&mut self, guest: &str, host: &Path) -> Result<()> {
        let (source, shown) = (quote(guest), format!("(get {guest})"));
        for _ in 0..ATTEMPTS {
            let [mode, file] = ["mode $mode", FILE_MARK].map(|text| mark(self.next_command(), text));
            let send = raw(&format!("{mode} && {file} && gzip -1 -f 2>/dev/null <{source}"));
            let command =
                format!("(mode=$(stat -L -c %a -- {source}) && head -c 0 <{source} && test ! -d {source} && {send})");
            let (status, _) = self.execute(&command, &shown, &[])?;
            let mut console = self.console.lock();
            let mode =
                console.marks.iter().find_map(|mark| u32::from_str_radix(mark.text.strip_prefix("mode ")?, 8).ok());
            let mode = mode.filter(|_| status == 0).with_context(|| format!("the guest could not read {guest}"))?;
            let packed = std::mem::take(&mut console.received);
            // The second copy of the mark comes first.
            let packed = &packed[memchr::memmem::find(&packed, b"\x1f\x8b").unwrap_or(0)..];
            if io::copy(&mut GzDecoder::new(packed), &mut io::sink()).is_ok() {
                return unpack(packed, host, mode).with_context(|| host.display().to_string());
            }
            // What the kernel said still counts for `fail-on`.
            for line in packed.split_inclusive(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b"\r\n")) {
                let start = line.iter().rposition(|byte| !(b' '..=b'~').contains(byte)).map_or(0, |at| at + 1);
                if line.len() - start >= 16 {
                    console.show(&[&line[start..], b"\n"].concat())?;
                }
            }
        }
        bail!("other output on the console spoiled the copy {ATTEMPTS} times; silence it, as with `run \"dmesg -n 1\"`")
    }

    fn next_command(&self) -> u32 {
        self.console.lock().transcript.commands + 1
    }

    /// Returns the command's status and output. `input` is typed in pieces, as the command asks for them.
    fn execute(&mut self, command: &str, shown: &str, input: &[u8]) -> Result<(u8, Vec<u8>)> {
        if std::mem::take(&mut self.console.lock().transcript.has_typed) {
            self.settle()?;
        }
        let typed = keys(self.next_command(), command);
        let mut console = self.console.lock();
        console.transcript.commands += 1;
        console.begin_echo(&typed, command)?;
        let echo = console.transcript.text.len();
        drop(console);
        self.type_in(typed.as_bytes());
        self.await_mark(0, "a POSIX shell to take the command")?;
        let start = self.console.lock().end_echo(echo, ECHO, shown)?;
        let (mut pieces, mut index) = (input.chunks(PIECE), 0);
        loop {
            let (mark, end) = self.await_mark(index, "the command to end")?;
            if let Some(status) = mark.strip_prefix("status ").and_then(|number| number.parse().ok()) {
                let transcript = &mut self.console.lock().transcript;
                transcript.cursor = end;
                return Ok((status, transcript.text[start..end].into()));
            } else if mark.starts_with("more ") {
                self.type_in(pieces.next().unwrap_or_default());
            }
            index += 1;
        }
    }

    fn await_mark(&mut self, index: usize, what: &str) -> Result<(String, usize)> {
        self.wait(what, |session| Ok(session.console.lock().marks.get(index).map(|it| (it.text.clone(), it.position))))
    }
}

/// Replaces the file in one step. The guest's set-user-ID bit means nothing here.
fn unpack(packed: &[u8], path: &Path, mode: u32) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(super::folder_of(path))?;
    io::copy(&mut GzDecoder::new(packed), &mut file)?;
    file.as_file().set_permissions(Permissions::from_mode(mode & 0o777))?;
    file.persist(path)?;
    Ok(())
}
