//! The virt machine: its configuration, its board, and the control of its harts.
//!
//! Harts run only inside [`Machine::resume`]. At any other time the machine is plain data to its owner.

mod backends;
mod board;
mod config;
mod control;
mod fdt;
mod handoff;
mod harts;
pub mod layout;
mod load;
mod rom;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use board::{Board, Boot};
pub use config::{Config, Engine, Firmware, Kernel, Serial, Virtio, VirtioKind};
pub use control::{Control, Event};
pub use load::device_tree;

use self::harts::{Processor, Surroundings};
use crate::bus::{HartLine, PowerLine, PowerRequest};
use crate::cpu::{Hart, Platform};
use crate::isa::Decoder;
use crate::sbi::Sbi;

pub struct Machine {
    board: Board,
    processors: Vec<Processor>,
    sbi: Option<Sbi>,
    control: Control,
    config: Config,
}

impl Machine {
    /// Builds the machine and opens its files. Every mistake in the configuration is reported here.
    pub fn new(config: &Config) -> Result<Self> {
        config.validate()?;
        let lines: Arc<[_]> = (0..config.harts).map(|_| Arc::new(HartLine::default())).collect();
        let control = Control::new(lines.clone());
        let (for_power, for_quit) = (control.clone(), control.clone());
        let power: PowerLine = Arc::new(move |request| for_power.send(Event::Power(request)));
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
        let processors = (0..config.harts)
            .map(|id| {
                let hart = Hart::new(id, platform.clone()).context("-smp: the host has no memory for the harts")?;
                Ok(Processor { hart })
            })
            .collect::<Result<_>>()?;
        let sbi = platform.builtin_sbi.then(|| Sbi::new(config.harts, board.uart.clone(), power));
        Ok(Self { board, processors, sbi, control, config: config.clone() })
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Powers the machine on, and runs it until it is off or told to quit. Returns the exit status.
    pub fn run(mut self) -> Result<u8> {
        self.reset();
        let status = loop {
            match self.resume() {
                Ok(Event::Power(PowerRequest::Reset)) if !self.config.no_reboot => self.reset(),
                Ok(Event::Power(PowerRequest::Off { status })) => break Ok(status),
                Ok(_) => break Ok(0),
                Err(error) => break Err(error),
            }
        };
        self.board.flush()?;
        status
    }

    fn reset(&mut self) {
        let boot = self.board.reset();
        for Processor { hart, .. } in &mut self.processors {
            match (boot, &self.sbi) {
                (Boot::Sbi { entry, fdt }, Some(sbi)) => sbi.boot(hart, entry, fdt),
                (Boot::Rom(entry) | Boot::Sbi { entry, .. }, _) => hart.reset(entry),
            }
        }
    }

    /// Runs the harts until there is an event, which may already be waiting.
    fn resume(&mut self) -> Result<Event> {
        let harts = self.processors.len();
        let crowded = harts > 1 && std::thread::available_parallelism().is_ok_and(|cores| harts > cores.get());
        let surroundings = Surroundings { control: &self.control, sbi: self.sbi.as_ref(), crowded };
        loop {
            if let Some(event) = self.control.take_event() {
                return Ok(event);
            }
            harts::run(&mut self.processors, surroundings).context("-smp: cannot start a thread for each hart")?;
        }
    }
}
