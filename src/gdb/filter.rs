//! The packets that `gdbstub` lacks, or answers too slowly or without a bound.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};

use super::arch;
use super::condition::Condition;
use super::debugger::{Debugger, Subject};
use super::files;
use super::packet::{self, PACKET_SIZE};
use super::traveller::Backwards;
use crate::bus::VirtAddr;

/// What this adds to the reply to `qSupported`.
pub const FEATURES: &str = ";qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:osdata:read+\
    ;ConditionalBreakpoints+;exec-events+;binary-upload+";

pub const REPLAY_FEATURES: &str = ";ReverseStep+;ReverseContinue+";

const MALFORMED: &str = "the packet is malformed";

impl Debugger {
    /// The reply, or None to leave the packet to `gdbstub`.
    pub fn filter(&mut self, body: &[u8]) -> Result<Option<Vec<u8>>> {
        let after = |prefix: &str| body.strip_prefix(prefix.as_bytes());
        Ok(Some(if let Some(range) = after("m") {
            packet::compress(&packet::hex(&self.read_range(range)?))
        } else if let Some(range) = after("x") {
            packet::compress(&[b"b", &packet::escape(&self.read_range(range)?)[..]].concat())
        } else if let Some(thread) = after("Hg") {
            self.select(thread)?;
            b"OK".to_vec()
        } else if let Some(thread) = after("Hc") {
            self.to_step = thread_id(thread).filter(|&thread| thread != 0);
            b"OK".to_vec()
        } else if matches!(body, b"bs" | b"bc") && self.is_replay() {
            let step = Backwards::Step(self.to_step.unwrap_or(self.selected));
            self.backwards = Some(if body == b"bs" { step } else { Backwards::Continue });
            return Ok(None);
        } else if let Some(request) = after("qXfer:") {
            self.transfer(request)?
        } else if let Some((value, name)) = after("qSymbol:").and_then(|answer| split(answer, b':')) {
            self.jumps.look_up(value, name)
        } else if let Some(request) = after("qGetTLSAddr:") {
            let (thread, rest) = split(request, b',').context(MALFORMED)?;
            let (thread, [offset, module]) = thread_id(thread).zip(packet::numbers(rest)).context(MALFORMED)?;
            let address = self
                .with_process(|process, machine| Ok(process.tracer.tls_address(machine, thread, module, offset)?))?;
            format!("{address:x}").into()
        } else if after("Z0").or(after("Z1")).is_some() {
            let list = split(body, b';').map_or(&[][..], |(_, list)| list);
            self.conditions = Condition::parse_list(list).context(MALFORMED)?;
            return Ok(None);
        } else {
            match body {
                b"qqemu.Supported" => b"PhyMemMode".to_vec(),
                b"qqemu.PhyMemMode" => vec![b'0' + u8::from(self.physical)],
                b"Qqemu.PhyMemMode:0" | b"Qqemu.PhyMemMode:1" => {
                    self.physical = body.ends_with(b"1");
                    b"OK".to_vec()
                }
                b"qfThreadInfo" if self.list_threads().unwrap_or_default().is_empty() => b"l".to_vec(),
                b"?" if matches!(self.subject, Subject::Nothing) => b"W00".to_vec(),
                _ => return Ok(None),
            }
        }))
    }

    /// Spells out a resume that names no thread. `gdbstub` would run one thread only, or refuse it.
    pub fn spell_out<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        let action = body.strip_prefix(b"vCont;").unwrap_or(body);
        let (thread, text) = (self.to_step.unwrap_or(self.selected), action.escape_ascii());
        Cow::Owned(Vec::from(match action {
            b"c" => String::from("vCont;c"),
            [b'C', _, _] => format!("vCont;{text}:{thread:x};c"),
            b"s" | [b'S', _, _] => format!("vCont;{text}:{thread:x}"),
            _ => return Cow::Borrowed(body),
        }))
    }

    /// Answers `ADDRESS,LENGTH` with as much as there is and a reply can hold.
    fn read_range(&mut self, range: &[u8]) -> Result<Vec<u8>> {
        let [address, len] = packet::numbers(range).context(MALFORMED)?;
        let mut bytes = vec![0; (len as usize).min(PACKET_SIZE / 2)];
        let len = self.read(VirtAddr(address), &mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    fn select(&mut self, thread: &[u8]) -> Result<()> {
        // Zero and -1 leave the choice to the stub.
        if let Some(thread) = thread_id(thread).filter(|&thread| thread != 0) {
            let is_listed = |threads: &[(u32, String)]| threads.iter().any(|(id, _)| *id == thread);
            if !is_listed(&self.threads) && !is_listed(self.list_threads()?) {
                bail!("there is no such thread");
            }
            self.choose(thread);
        }
        Ok(())
    }

    /// `monitor` commands follow gdb to a hart.
    pub fn choose(&mut self, thread: u32) {
        self.selected = thread;
        if matches!(self.subject, Subject::Machine(_)) {
            self.commands.hart = thread as usize - 1;
        }
    }

    /// Answers `OBJECT:read:ANNEX:OFFSET,LENGTH`.
    fn transfer(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let [object, b"read", annex, range] = request.split(|&byte| byte == b':').collect::<Vec<_>>()[..] else {
            return Ok(Vec::new());
        };
        let [offset, len] = packet::numbers(range).context(MALFORMED)?.map(|number| number as usize);
        let is_process = matches!(self.subject, Subject::Process(_));
        let whole = match (object, annex) {
            (b"features", b"target.xml") => self.control.with(|m| arch::describe(m.hart_mut(0), is_process))?.into(),
            (b"auxv", _) => self.with_process(|process, _| Ok(process.tracer.auxv()?))?,
            (b"exec-file", _) => self.with_process(|process, _| Ok(process.tracer.executable()?))?.into(),
            (b"osdata", _) => self.control.with(|machine| files::os_data(&self.linux, machine, annex))??.into(),
            (b"features", _) => bail!("there is no such description"),
            _ => return Ok(Vec::new()),
        };
        let rest = whole.get(offset..).unwrap_or_default();
        let piece = &rest[..rest.len().min(len).min(PACKET_SIZE / 2)];
        Ok([if piece.len() < rest.len() { b"m" } else { b"l" }, &packet::escape(piece)[..]].concat())
    }
}

fn split(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|&byte| byte == separator).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

/// The thread in `THREAD` or `pPROCESS.THREAD`.
fn thread_id(text: &[u8]) -> Option<u32> {
    packet::number(split(text, b'.').map_or(text, |(_, thread)| thread))?.try_into().ok()
}
