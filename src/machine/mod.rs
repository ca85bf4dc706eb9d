//! The virt machine: its configuration, its board, and the control of its harts.
//!
//! Harts run only inside [`Machine::run`]. Any thread can have the machine as plain data through its [`Control`].

mod backends;
mod board;
mod config;
mod control;
mod crowd;
mod deterministic;
mod fdt;
mod gate;
mod handoff;
mod harts;
pub mod layout;
mod load;
mod mark;
mod paths;
mod pcie;
mod processor;
mod replay;
mod rom;
mod snapshot;
mod stopped;
mod trace;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use board::{Board, Boot};
pub use config::{
    Config, Engine, Firmware, Icount, Kernel, Loader, Place, SemihostingOptions, SerialBus, SerialPort, Virtio,
    VirtioKind,
};
pub use control::{Control, Ended, Event, Reason, Status, Subscription};
pub use deterministic::TurnsState;
pub use load::device_tree;
pub use mark::Mark;
pub use paths::PathUse;
pub use replay::{Leg, Probes, Recording, ReplayOptions, Search, Sighting};
pub use snapshot::{Snapshot, SnapshotCache};
pub use stopped::{Judge, Probe, Stopped};
pub use trace::{TraceOptions, disassemble_at, dump_registers};

use self::control::Demand;
use self::harts::Threads;
use self::processor::{Processor, Surroundings};
use crate::bus::{HartLine, PowerLine};
use crate::chardev::{CharBackend, Chardevs};
use crate::cpu::{Hart, Platform, Privilege, Translations};
use crate::isa::Decoder;
use crate::jit::{self, Compiler, Runner};
use crate::sbi::{self, Sbi};
use crate::state::Value;

pub struct Machine {
    control: Control,
    threads: Threads,
    chardevs: Arc<Chardevs>,
}

impl Machine {
    /// Builds the machine, opens its files and resets it. Only its character devices can still fail to open.
    pub fn new(config: &Config) -> Result<Self> {
        Self::build(config, None, Stopped::power_on)
    }

    /// As [`Self::new`], with the caller's own back end behind the UART.
    pub fn with_console(config: &Config, console: Box<dyn CharBackend>) -> Result<Self> {
        Self::build(config, Some(console), Stopped::power_on)
    }

    fn build(config: &Config, console: Option<Box<dyn CharBackend>>, start: fn(&mut Stopped)) -> Result<Self> {
        Self::assemble(config, console, None, start)
    }

    /// With the `facts` from a recording, nothing is opened on the host.
    fn assemble(
        config: &Config,
        console: Option<Box<dyn CharBackend>>,
        facts: Option<Vec<Value>>,
        start: fn(&mut Stopped),
    ) -> Result<Self> {
        config.validate()?;
        let lines: Arc<[_]> = (0..config.harts).map(|_| Arc::new(HartLine::default())).collect();
        let status = if config.start_paused { Status::Paused(Reason::Reset) } else { Status::Running };
        let control = Control::new(lines.clone(), status);
        let (for_power, for_quit, for_disks) = (control.clone(), control.clone(), control.clone());
        let power: PowerLine = Arc::new(move |request| for_power.demand(Demand::Power(request)));
        let (quit, pause) = (move || for_quit.quit(), move || for_disks.demand(Demand::Pause(Reason::DiskError)));
        let board = Board::new(config, &lines, power.clone(), Arc::new(quit), Arc::new(pause), console, facts)?;
        let exact = config.icount.is_some();
        let platform = Platform {
            ram: board.ram.clone(),
            map: board.map.clone(),
            timebase: board.timebase.clone(),
            lines,
            extensions: config.extensions,
            decoder: Arc::new(Decoder::new(config.extensions)),
            builtin_sbi: config.firmware == Firmware::BuiltIn,
            soloist: (config.harts > 1 && !exact).then(Arc::default),
        };
        let Engine { jit, code_limit, hot, stats, perf_map } = config.engine;
        let options = jit::Options { code_limit, hot, parallel: platform.soloist.is_some(), exact, stats, perf_map };
        let compiler = (jit && jit::supported()).then(|| Compiler::new(&platform, options)).transpose();
        let compiler = compiler.context("cannot set up the compiler; `-accel tcg,jit=off` runs without it")?;
        let processors = (0..config.harts)
            .map(|id| {
                let mut hart = Hart::new(id, platform.clone()).context("-smp: the host has no memory for the harts")?;
                hart.set_translations(exact.then(Translations::default));
                let lowest = |userspace| if userspace { Privilege::User } else { Privilege::Supervisor };
                hart.semihosting = config.semihosting.as_ref().map(|options| lowest(options.userspace));
                let tracer = trace::Tracer::new(&config.trace);
                Ok(Processor {
                    is_muted: false,
                    tracer,
                    jit: compiler.clone().map(|compiler| Runner::new(compiler, &mut hart)),
                    hart,
                })
            })
            .collect::<Result<_>>()?;
        let version = board.gate.fact(|| Ok(sbi::version()))?;
        let sbi = platform.builtin_sbi.then(|| Arc::new(Sbi::new(config.harts, board.uart.clone(), power, version)));
        let threads = Threads::new(&platform.lines[..if exact { 1 } else { config.harts }])
            .context("-smp: cannot start a thread for each hart")?;
        let (chardevs, semihosting) = (board.chardevs.clone(), board.semihosting.clone());
        let surroundings = Surroundings {
            control: control.clone(),
            gate: board.gate.clone(),
            sbi,
            semihosting,
            probes: BTreeMap::new(),
        };
        board.clock.pause();
        platform.lines.iter().for_each(|line| line.set_away(true));
        let mut machine = Stopped::new(board, config.clone(), processors, surroundings);
        start(&mut machine);
        control.replace_machine(Some(machine));
        Ok(Self { control, threads, chardevs })
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// They stay closed until [`Chardevs::open`] or [`Self::run`], so that more front ends can be attached.
    pub fn chardevs(&self) -> &Arc<Chardevs> {
        &self.chardevs
    }

    /// Runs the machine until it is off or told to quit. Returns the exit status.
    pub fn run(self) -> Result<u8> {
        self.chardevs.open()?;
        self.chardevs.start();
        loop {
            let end = self.control.when_open(|machine| {
                machine.run(|processors, chosen, surroundings| self.threads.run(processors, chosen, surroundings));
                let Status::Ended(status) = machine.status() else { return None };
                let flushed = machine.board().flush();
                if machine.config().engine.stats {
                    machine.counters().iter().for_each(|(name, count)| eprintln!("{name:24}{count:16}\r"));
                }
                Some(flushed.map(|()| status))
            });
            if let Some(result) = end {
                return result;
            }
        }
    }
}

/// Closes the back ends, however many handles are left.
impl Drop for Machine {
    fn drop(&mut self) {
        self.control.replace_machine(None).iter_mut().for_each(|machine| machine.end_recording(1));
        if !matches!(self.control.status(), Status::Ended(_)) {
            self.control.announce(Event::Ended(1));
        }
    }
}
