//! Runs harts, each on a host thread of its own, until the machine has an event.

use std::io;
use std::thread;

use super::Control;
use crate::cpu::{Hart, SLICE, Stop};
use crate::sbi::Sbi;

/// A hart and the engine that runs it.
pub struct Processor {
    pub hart: Hart,
}

/// What a hart's thread needs from the machine.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub control: &'a Control,
    pub sbi: Option<&'a Sbi>,
    /// Whether harts have to share host cores.
    pub crowded: bool,
}

/// The first hart runs on the calling thread.
pub fn run(processors: &mut [Processor], surroundings: Surroundings) -> io::Result<()> {
    let (first, others) = processors.split_first_mut().expect("a machine has a hart");
    thread::scope(|scope| {
        for processor in others {
            let builder = thread::Builder::new().name(format!("hart {}", processor.hart.id()));
            builder
                .spawn_scoped(scope, move || processor.run(surroundings))
                .inspect_err(|_| surroundings.control.quit())?;
        }
        first.run(surroundings);
        Ok(())
    })
}

impl Processor {
    fn run(&mut self, Surroundings { control, sbi, crowded }: Surroundings) {
        let hart = &mut self.hart;
        hart.line().set_away(false);
        let mut limit = hart.core.state.steps;
        loop {
            let stop = hart.interpret(limit);
            match stop {
                Stop::Limit => {
                    hart.read_clock();
                    limit = hart.core.state.steps + SLICE;
                }
                Stop::Yield if control.has_event() => break,
                Stop::Spin if crowded => thread::yield_now(),
                Stop::Yield | Stop::Spin => {}
                Stop::Sbi => sbi.expect("only a machine with an SBI has its harts call it").call(hart),
                Stop::Idle if sbi.is_some_and(|sbi| sbi.start_if_asked(hart)) => {}
                Stop::Idle => sleep(hart),
            }
        }
        hart.line().set_away(true);
    }
}

fn sleep(hart: &mut Hart) {
    hart.line().set_away(true);
    hart.line().sleep(hart.until_timer());
    hart.line().set_away(false);
    hart.read_clock();
}
