//! System calls, signals and exits as text, in the style of `strace`.

use std::net::{Ipv4Addr, Ipv6Addr};

use syscalls::Errno;
use syscalls::riscv64::Sysno;

use super::names;
use super::signatures::{self, Kind};
use crate::cpu::State;
use crate::inspect::registers::{SP, error_number};
use crate::inspect::{Result, Space, Task};

/// How many bytes of data are shown, how many of a string, and how many elements of an array.
const DATA_LIMIT: u64 = 64;
const TEXT_LIMIT: usize = 4096;
const ARRAY_LIMIT: u64 = 64;
const AT_FDCWD: i32 = -100;

pub struct Call {
    pub task: Task,
    pub number: u64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The call with its arguments. Those that it fills in are shown only with a `result` that is no error.
    pub fn text(&self, space: Option<&Space>, result: Option<u64>) -> String {
        let call = Sysno::new(self.number as usize);
        let name = call.map_or_else(|| format!("syscall_{}", self.number), |call| call.name().into());
        let (mut kinds, result) =
            (signatures::arguments(call), result.filter(|&result| error_number(result).is_none()));
        const O_CREAT_OR_TMPFILE: u64 = 0o20000100;
        if call == Some(Sysno::openat) && self.arguments[2] & O_CREAT_OR_TMPFILE == 0 {
            kinds = &kinds[..3];
        }
        let argument = |(index, &kind): (usize, &Kind)| {
            let (value, next) = (self.arguments[index], self.arguments.get(index + 1).copied().unwrap_or(0));
            let shown = match (kind, result) {
                (Kind::Out(Kind::Status), Some(0)) | (Kind::Out(_), None) => None,
                (Kind::Out(&kind), Some(filled)) => show(space, kind, value, next, filled),
                _ => show(space, kind, value, next, u64::MAX),
            };
            shown.unwrap_or_else(|| pointer(value))
        };
        format!("{name}({})", list(kinds.iter().enumerate().map(argument)))
    }

    pub fn outcome(&self, result: u64) -> String {
        match error_number(result).map(|number| (number, Errno::new(number as i32))) {
            Some((number, error)) => match error.name().zip(error.description()) {
                Some((name, words)) => format!("{} {name} ({words})", if number < 512 { "-1" } else { "?" }),
                None => format!("-1 (error {number})"),
            },
            None if Sysno::new(self.number as usize).is_some_and(signatures::returns_address) => format!("{result:#x}"),
            None => (result as i64).to_string(),
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn pointer(address: u64) -> String {
    if address == 0 { "NULL".into() } else { format!("{address:#x}") }
}

fn quoted(bytes: &[u8], is_cut: bool) -> String {
    format!("\"{}\"{}", bytes.escape_ascii().to_string().replace("\\'", "'"), if is_cut { "..." } else { "" })
}

/// `None` if the value is best shown as a pointer. `next` is the next argument, and `filled` bounds the bytes shown.
fn show(space: Option<&Space>, kind: Kind, value: u64, next: u64, filled: u64) -> Option<String> {
    Some(match kind {
        Kind::Directory if value as i32 == AT_FDCWD => "AT_FDCWD".into(),
        Kind::Int | Kind::Directory => (value as i32).to_string(),
        Kind::Long => (value as i64).to_string(),
        Kind::Hex | Kind::Mode if value == 0 => "0".into(),
        Kind::Mode => format!("0{:o}", value as u32),
        Kind::Named(names) => names.spell((value as u32).into()),
        _ => show_memory(space.filter(|_| value != 0)?, kind, value, next, filled).ok()?,
    })
}

fn show_memory(space: &Space, kind: Kind, address: u64, next: u64, filled: u64) -> Result<String> {
    let element = |index: u64, size: u64| address.wrapping_add(index * size);
    let data = |address, length: u64| {
        space.bytes(address, length.min(DATA_LIMIT) as usize).map(|bytes| quoted(&bytes, length > DATA_LIMIT))
    };
    Ok(match kind {
        Kind::Text => space.string(address, TEXT_LIMIT).map(|text| quoted(&text, text.len() == TEXT_LIMIT))?,
        Kind::Texts => {
            let pointers =
                (0..=ARRAY_LIMIT).map_while(|index| space.words(element(index, 8)).ok().filter(|it| *it != [0]));
            let shown = pointers.zip(0..).map(|([text], index)| match index {
                ARRAY_LIMIT => "...".into(),
                _ => show_memory(space, Kind::Text, text, 0, 0).unwrap_or_else(|_| pointer(text)),
            });
            format!("[{}]", list(shown))
        }
        Kind::Data => data(address, next.min(filled))?,
        Kind::Vectors => {
            let (mut parts, mut left) = (Vec::new(), filled);
            for index in 0..next.min(ARRAY_LIMIT) {
                let [base, length] = space.words(element(index, 16))?;
                let shown = data(base, length.min(left)).unwrap_or_else(|_| pointer(base));
                parts.push(format!("{{iov_base={shown}, iov_len={length}}}"));
                left = left.saturating_sub(length);
            }
            format!("[{}{}]", parts.join(", "), if next > ARRAY_LIMIT { ", ..." } else { "" })
        }
        Kind::Address => socket_address(&space.bytes(address, (next as u32).min(128) as usize)?),
        Kind::Time => space.words(address).map(|[s, ns]| format!("{{tv_sec={}, tv_nsec={}}}", s as i64, ns as i64))?,
        Kind::SignalSet => space.words(address).map(|[set]| signal_set(set))?,
        Kind::SignalAction => {
            let [handler, flags, mask] = space.words(address)?;
            let (handler, flags) =
                (names::SIGNAL_HANDLER.spell(handler), names::SIGNAL_FLAGS.spell((flags as u32).into()));
            format!("{{sa_handler={handler}, sa_mask={}, sa_flags={flags}}}", signal_set(mask))
        }
        Kind::Status => {
            let mut status = [0; 4];
            space.read(address, &mut status)?;
            format!("[{}]", wait_status(u32::from_le_bytes(status)))
        }
        Kind::IntPair => space.words(address).map(|[pair]| format!("[{}, {}]", pair as i32, (pair >> 32) as i32))?,
        Kind::Stat => {
            let [_, _, mode, _, _, _, size] = space.words(address)?;
            let kind = names::FILE_TYPE.spell(mode >> 12 & 15);
            format!("{{st_mode={kind}|0{:o}, st_size={size}, ...}}", mode & 0o7777)
        }
        Kind::Limits => {
            let limit = |limit: u64| if limit == u64::MAX { "RLIM_INFINITY".into() } else { limit.to_string() };
            space
                .words(address)
                .map(|[soft, hard]| format!("{{rlim_cur={}, rlim_max={}}}", limit(soft), limit(hard)))?
        }
        _ => pointer(address),
    })
}

fn socket_address(bytes: &[u8]) -> String {
    let port = |high, low| u16::from_be_bytes([high, low]);
    match *bytes {
        [1, 0, 0, ref name @ ..] => format!("{{AF_UNIX, @{}}}", quoted(name, false)),
        [1, 0, ref path @ ..] => {
            format!("{{AF_UNIX, {}}}", quoted(path.split(|&it| it == 0).next().unwrap_or(path), false))
        }
        [2, 0, high, low, a, b, c, d, ..] => format!("{{AF_INET, {}:{}}}", Ipv4Addr::new(a, b, c, d), port(high, low)),
        [10, 0, high, low, _, _, _, _, ref rest @ ..] if let Some(&host) = rest.first_chunk::<16>() => {
            format!("{{AF_INET6, [{}]:{}}}", Ipv6Addr::from(host), port(high, low))
        }
        [low, high, ..] => format!("{{{}, ...}}", names::FAMILY.spell(port(high, low).into())),
        _ => quoted(bytes, false),
    }
}

/// A set that has most signals is shown by those that it lacks.
fn signal_set(set: u64) -> String {
    let (sign, set) = if set.count_ones() > 32 { ("~", !set) } else { ("", set) };
    let members: Vec<_> =
        (0..64).filter(|bit| set >> bit & 1 != 0).map(|bit| names::SIGNAL_IN_SET.spell(bit + 1)).collect();
    format!("{sign}[{}]", members.join(" "))
}

fn wait_status(status: u32) -> String {
    let (signal, code) = (u64::from(status & 0x7f), u64::from(status >> 8 & 0xff));
    match signal {
        0 => format!("exited with {code}"),
        0x7f if code == 0xff => "continued".into(),
        0x7f => format!("stopped by {}", names::SIGNAL.spell(code)),
        _ => format!(
            "killed by {}{}",
            names::SIGNAL.spell(signal),
            if status & 0x80 != 0 { " (core dumped)" } else { "" }
        ),
    }
}

pub fn ended(status: u32) -> String {
    format!("+++ {} +++", wait_status(status))
}

/// The `execve` that has started a program. Its arguments are gone, but the new stack has the same.
pub fn started(space: &Space, state: &State) -> String {
    let path = quoted(&space.invoked_as().unwrap_or_default(), false);
    let arguments = show(Some(space), Kind::Texts, state.x[SP].wrapping_add(8), 0, 0).unwrap_or_default();
    format!("execve({path}, {arguments}, ...) = 0")
}

/// From the start of a `siginfo_t`.
pub fn signal(info: &[u8; 32]) -> String {
    let words = info.as_chunks::<4>().0;
    let word = |index: usize| u64::from(u32::from_le_bytes(words[index]));
    let (number, code) = (word(0), word(2));
    let fault = |codes: &names::Names| format!("{}, si_addr={}", codes.spell(code), pointer(word(5) << 32 | word(4)));
    let sender = |codes: &names::Names| format!("{}, si_pid={}, si_uid={}", codes.spell(code), word(4), word(5));
    let details = match (number, code as i32) {
        (_, 0 | -1 | -6) => sender(&names::SIGNAL_ORIGIN),
        (4, 1..128) => fault(&names::ILL_CODE),
        (5, 1..128) => fault(&names::TRAP_CODE),
        (7, 1..128) => fault(&names::BUS_CODE),
        (11, 1..128) => fault(&names::SEGV_CODE),
        (17, 1..128) => format!("{}, si_status={}", sender(&names::CHILD_CODE), word(6)),
        _ => names::SIGNAL_ORIGIN.spell(code),
    };
    format!("--- {} {{si_code={details}}} ---", names::SIGNAL.spell(number))
}
