//! A server for gdb's remote protocol, on `gdbstub`. It debugs the whole machine, or one Linux process inside it.
//!
//! One thread serves one client at a time, and reaches the machine only through its run control.

mod arch;
mod condition;
mod debuggee;
mod debugger;
mod files;
mod filter;
mod harts;
mod jumps;
mod link;
mod packet;
mod points;
mod process;
mod session;
mod signals;
mod stub;
mod target;
mod traveller;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Receiver;

use self::debugger::{Debugger, Subject};
use self::harts::Harts;
use self::link::{Bell, Link};
use self::process::Process;
use self::session::Session;
use crate::chardev::{CharOptions, Endpoint, Stop};
use crate::inspect::{Linux, Tracer};
use crate::machine::{Control, Ended};

/// How long the end of the program waits for a client to take the news.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub device: CharOptions,
    /// The file name of a program to stop at its first instruction. The device opens only then.
    pub process: Option<String>,
    /// Whether to wait for that program again after each client.
    pub again: bool,
}

/// Serves until it is dropped, which should be after the machine has ended.
pub struct Server {
    stop: Arc<Stop>,
    finished: Receiver<()>,
}

impl Server {
    /// Call it before the machine runs. It reports a device that cannot be opened.
    pub fn start(options: &Options, control: Control, linux: Linux) -> Result<Self> {
        let (stop, bell) = (Arc::new(Stop::new()?), Bell::new(&control)?);
        let listener = Listener { options: options.clone(), control, linux, bell, stop: stop.clone() };
        let endpoint = listener.open()?;
        let (finishing, finished) = crossbeam_channel::bounded(0);
        if let Some(name) = options.process.clone() {
            // gdb tries again only while its connection is refused.
            drop(endpoint);
            let tracer = listener.expect(&name)?;
            crate::host::spawn("gdb", move || {
                if let Some(error) = listener.follow(&name, tracer).err().filter(|error| !error.is::<Ended>()) {
                    tracing::error!("-gdb: {error:#}");
                }
                drop(finishing);
            })?;
        } else {
            crate::host::spawn("gdb", move || {
                listener.serve(endpoint, None);
                drop(finishing);
            })?;
        }
        Ok(Self { stop, finished })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.raise();
        let _ = self.finished.recv_timeout(LAST_WORDS);
    }
}

struct Listener {
    options: Options,
    control: Control,
    linux: Linux,
    bell: Bell,
    stop: Arc<Stop>,
}

impl Listener {
    fn open(&self) -> Result<Endpoint> {
        Endpoint::open(&self.options.device.id, &self.options.device.kind)
    }

    fn expect(&self, name: &str) -> Result<Tracer> {
        Ok(self.control.with(|machine| Tracer::await_exec(&self.linux, machine, name))?)
    }

    /// Serves the awaited program, or the machine if the guest's kernel cannot be looked into.
    fn follow(&self, name: &str, mut tracer: Tracer) -> Result<()> {
        loop {
            let endpoint = match self.wait_for(&mut tracer).and_then(|()| self.open()) {
                Ok(endpoint) => endpoint,
                Err(error) => {
                    self.control.with(|machine| tracer.detach(machine))?;
                    self.control.resume()?;
                    tracing::error!("-gdb process={name}: {error:#}");
                    self.serve(self.open()?, None);
                    return Ok(());
                }
            };
            // Standard error need not be open.
            let (pid, place) = (tracer.pid(), &endpoint.name);
            let _ = writeln!(std::io::stderr(), "hartwell: {name} (process {pid}) waits for gdb on {place}\r");
            if !self.serve(endpoint, Some(tracer)) {
                return Ok(());
            }
            tracer = self.expect(name)?;
            self.control.resume()?;
        }
    }

    fn wait_for(&self, tracer: &mut Tracer) -> Result<()> {
        while self.control.with(|machine| tracer.poll(machine))??.is_none() {
            self.bell.wait();
        }
        Ok(())
    }

    /// The first client gets `started`, and later ones too while it lives. Returns whether to wait for it again.
    fn serve(&self, mut endpoint: Endpoint, mut started: Option<Tracer>) -> bool {
        let pid = started.as_ref().map(Tracer::pid);
        let is_once = pid.is_some() && self.options.again;
        while let Some(connection) = endpoint.first.take().or_else(|| endpoint.next.as_mut()?(&self.stop)) {
            let (mut link, mut is_open) = (Link::new(connection, &self.bell), true);
            while is_open {
                let debugger = Debugger::new(self.control.clone(), self.linux.clone());
                is_open = Session::new(&mut link, debugger).run(|debugger| {
                    debugger.hands_over = is_once;
                    let process = match started.take() {
                        Some(tracer) => debugger.attach(Subject::Process(Process::new(tracer))).ok(),
                        None => pid.and_then(|pid| debugger.attach_process(pid).ok()),
                    };
                    // This fails only if the machine has ended, which the session sees for itself.
                    let _ = process.map_or_else(|| debugger.attach(Subject::Machine(Harts::default())), Ok);
                });
                if is_once && started.is_none() {
                    return true;
                }
            }
        }
        false
    }
}
