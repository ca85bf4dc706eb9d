//! One client, from its first packet until it detaches or its connection ends.

use gdbstub::common::Signal;
use gdbstub::stub::{DisconnectReason, MultiThreadStopReason as StopReason};
use gdbstub::target::ext::breakpoints::WatchKind;

use super::debuggee::{Halt, Progress};
use super::debugger::{Debugger, Subject};
use super::link::{Input, Link, Patience};
use super::points::Kind;
use super::stub::Stub;
use super::target::tid;
use super::{filter, packet};
use crate::bus::VirtAddr;
use crate::cpu::Register;
use crate::machine::Status;

pub struct Session<'a, 'b> {
    link: &'a mut Link<'b>,
    debugger: Debugger,
    stub: Stub,
}

impl<'a, 'b> Session<'a, 'b> {
    pub fn new(link: &'a mut Link<'b>, debugger: Debugger) -> Self {
        link.acknowledges = true;
        Self { link, debugger, stub: Stub::default() }
    }

    /// Returns whether the connection is still open. `begin` attaches the debugger when the first packet comes, so a
    /// connection that only tests the port disturbs nothing.
    pub fn run(mut self, begin: impl FnOnce(&mut Debugger)) -> bool {
        let mut begin = Some(begin);
        let is_open = loop {
            let patience = match self.debugger.progress {
                None => Patience::Eager,
                Some(Progress::Running) => Patience::Asleep,
                Some(_) => Patience::None,
            };
            match self.link.receive(patience) {
                Input::Packet(body) => {
                    begin.take().into_iter().for_each(|begin| begin(&mut self.debugger));
                    self.interrupt();
                    self.answer(&self.debugger.spell_out(&body));
                }
                Input::Interrupt => self.interrupt(),
                Input::Machine => self.debugger.poll(false),
                Input::Closed => break false,
            }
            if matches!(self.debugger.control.status(), Status::Ended(_)) {
                self.interrupt();
                break false;
            }
            self.report();
            if let Some(reason) = self.stub.disconnected.take() {
                if reason != DisconnectReason::Kill && !self.debugger.killed {
                    self.debugger.detach();
                }
                if !self.debugger.extended {
                    break true;
                }
            }
        };
        self.link.flush();
        match self.debugger.subject {
            _ if self.debugger.killed => self.debugger.control.quit(),
            // The rest of the guest is not to wait for a debugger of one process to come back.
            Subject::Process(_) => self.debugger.detach(),
            _ => self.debugger.release(),
        }
        is_open
    }

    /// Stops the subject and says so, if it runs.
    fn interrupt(&mut self) {
        self.debugger.poll(true);
        self.report();
    }

    fn answer(&mut self, body: &[u8]) {
        let mut replies = match self.debugger.filter(body) {
            Ok(Some(reply)) => vec![reply],
            // `gdbstub` need only know that the subject runs.
            Ok(None) if self.debugger.backwards.is_some() => self.stub.answer(&mut self.debugger, b"vCont;c"),
            Ok(None) => self.stub.answer(&mut self.debugger, body),
            Err(error) => {
                self.debugger.failure = Some(format!("{error:#}"));
                vec![b"E0e".to_vec()]
            }
        };
        let starts = |prefix: &str| body.starts_with(prefix.as_bytes());
        match (&mut replies[..], self.debugger.failure.take()) {
            ([reply], None) if starts("qSupported") && reply.starts_with(b"PacketSize") => {
                self.stub.greeting = body.to_vec();
                // Only gdb offers to relocate instructions.
                self.debugger.jumps.is_gdb = body.split(|&byte| byte == b';').any(|it| it == b"qRelocInsn+");
                reply.extend(filter::FEATURES.bytes());
                if self.debugger.is_replay() {
                    reply.extend(filter::REPLAY_FEATURES.bytes());
                }
            }
            ([reply], None) if body == b"QStartNoAckMode" && reply == b"OK" => self.link.acknowledges = false,
            // gdb shows the text of a failure for some of these, depending on its version.
            ([reply], Some(failure)) if starts("vAttach") || starts("vRun") || starts("qXfer:osdata") => {
                tracing::warn!("gdb: {failure}");
                *reply = [b"E.", &packet::escape(failure.as_bytes())[..]].concat();
            }
            _ => {}
        }
        // `k` has no reply, and a client that sends it may wait for the connection to close.
        replies.iter().filter(|_| body != b"k").for_each(|reply| self.link.send(reply));
    }

    /// Tells the client of a halt, if there is one.
    fn report(&mut self) {
        let is_halted = |progress: &mut Progress| matches!(progress, Progress::Halted(_));
        let Some(Progress::Halted(halt)) = self.debugger.progress.take_if(is_halted) else { return };
        let debugger = &mut self.debugger;
        if let Some(thread) = halt.thread() {
            debugger.choose(thread);
            debugger.to_step = None;
        }
        let tid = tid(debugger.selected);
        let trap = StopReason::SignalWithThread { tid, signal: Signal::SIGTRAP };
        let reason = match &halt {
            Halt::Breakpoint(_) => {
                let pc = debugger.registers(&[Register::Pc]).ok();
                match pc.and_then(|pc| debugger.points.kind_at(VirtAddr(pc[0]))) {
                    Some(Kind::Hardware) => StopReason::HwBreak(tid),
                    _ => StopReason::SwBreak(tid),
                }
            }
            Halt::Watchpoint(_, access) => debugger.points.met_by(access).map_or(trap, |(watchpoint, address)| {
                let kind = match (watchpoint.reads, watchpoint.writes) {
                    (true, true) => WatchKind::ReadWrite,
                    (true, false) => WatchKind::Read,
                    (false, _) => WatchKind::Write,
                };
                StopReason::Watch { tid, kind, addr: address.0 }
            }),
            &Halt::Signal(_, signal) => StopReason::SignalWithThread { tid, signal },
            Halt::Caught(_, line) | Halt::HistoryEnds(_, line) => {
                self.link.send(&[b"O", &packet::hex(format!("{line}\n").as_bytes())[..]].concat());
                trap
            }
            Halt::Stepped(_) | Halt::Exec(..) | Halt::HistoryBegins(_) => trap,
            &Halt::Exited(status) => StopReason::Exited(status),
            &Halt::Killed(signal) => StopReason::Terminated(signal),
        };
        let mut reply = self.stub.report(debugger, reason).unwrap_or_else(|| b"S05".to_vec());
        if let Halt::Exec(_, path) = &halt {
            // gdb takes the old program's breakpoints to be gone with it.
            debugger.points = Default::default();
            reply.extend([b"exec:", &packet::hex(path.as_bytes())[..], b";"].concat());
        }
        match halt {
            Halt::HistoryBegins(_) => reply.extend(b"replaylog:begin;"),
            Halt::HistoryEnds(..) => reply.extend(b"replaylog:end;"),
            _ => {}
        }
        self.link.send(&reply);
    }
}
