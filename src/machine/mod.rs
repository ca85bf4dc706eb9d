//! The virt machine: its configuration, its board, and the control of its harts.
//!
//! Harts run only inside [`Machine::run`]. Any thread can have the machine as plain data through its [`Control`].

mod backends;
mod board;
mod config;
mod control;
mod fdt;
mod handoff;
mod harts;
pub mod layout;
mod load;
mod pcie;
mod processor;
mod rom;
mod stopped;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use board::{Board, Boot};
pub use config::{Config, Engine, Firmware, Kernel, Place, Serial, Virtio, VirtioKind};
pub use control::{Control, Ended, Event, Reason, Status, Subscription};
pub use load::device_tree;
pub use stopped::{Judge, Probe, Stopped};

use self::control::Demand;
use self::harts::Threads;
use self::processor::{Processor, Surroundings};
use crate::bus::{HartLine, PowerLine};
use crate::cpu::{Hart, Platform};
use crate::isa::Decoder;
use crate::jit::{self, Compiler, Runner};
use crate::sbi::Sbi;

pub struct Machine {
    control: Control,
    threads: Threads,
}

impl Machine {
    /// Builds the machine, opens its files and resets it. Every mistake in the configuration is reported here.
    pub fn new(config: &Config) -> Result<Self> {
        config.validate()?;
        let lines: Arc<[_]> = (0..config.harts).map(|_| Arc::new(HartLine::default())).collect();
        let status = if config.start_paused { Status::Paused(Reason::Reset) } else { Status::Running };
        let control = Control::new(lines.clone(), status);
        let (for_power, for_quit) = (control.clone(), control.clone());
        let power: PowerLine = Arc::new(move |request| for_power.demand(Demand::Power(request)));
        let board = Board::new(config, &lines, power.clone(), Arc::new(move || for_quit.quit()))?;
        let platform = Platform {
            ram: board.ram.clone(),
            map: board.map.clone(),
            timebase: board.timebase.clone(),
            lines,
            extensions: config.extensions,
            decoder: Arc::new(Decoder::new(config.extensions)),
            builtin_sbi: config.firmware == Firmware::BuiltIn,
        };
        let Engine { jit, code_limit, hot, stats, perf_map } = config.engine;
        let options = jit::Options { code_limit, hot, parallel: config.harts > 1, exact: false, stats, perf_map };
        let compiler = (jit && jit::supported()).then(|| Compiler::new(&platform, options)).transpose();
        let compiler = compiler.context("cannot set up the compiler; `-accel tcg,jit=off` runs without it")?;
        let processors = (0..config.harts)
            .map(|id| {
                let mut hart = Hart::new(id, platform.clone()).context("-smp: the host has no memory for the harts")?;
                Ok(Processor { jit: compiler.clone().map(|compiler| Runner::new(compiler, &mut hart)), hart })
            })
            .collect::<Result<_>>()?;
        let sbi = platform.builtin_sbi.then(|| Arc::new(Sbi::new(config.harts, board.uart.clone(), power)));
        let threads = Threads::new(config.harts).context("-smp: cannot start a thread for each hart")?;
        let surroundings = Surroundings { control: control.clone(), sbi, probes: BTreeMap::new() };
        board.clock.pause();
        platform.lines.iter().for_each(|line| line.set_away(true));
        let mut machine = Stopped::new(board, config.clone(), processors, surroundings);
        machine.power_on();
        control.replace_machine(Some(machine));
        Ok(Self { control, threads })
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Runs the machine until it is off or told to quit. Returns the exit status.
    pub fn run(self) -> Result<u8> {
        loop {
            let end = self.control.when_open(|machine| {
                machine.run(|processors, chosen, surroundings| self.threads.run(processors, chosen, surroundings));
                let Status::Ended(status) = machine.status() else { return None };
                if machine.config().engine.stats {
                    machine.counters().iter().for_each(|(name, count)| eprintln!("{name:24}{count:16}\r"));
                }
                Some(machine.board().flush().map(|()| status))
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
        self.control.replace_machine(None);
        if !matches!(self.control.status(), Status::Ended(_)) {
            self.control.announce(Event::Ended(1));
        }
    }
}
