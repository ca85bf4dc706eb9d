//! The scheduler that runs each hart on a host thread of its own. The threads last, so that a resume is cheap.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::crowd::Crowd;
use super::processor::{Processor, Surroundings};
use crate::bus::HartLine;
use crate::cpu::{Hart, SLICE, Stop};

/// Waking a thread takes a good part of this, so a hart whose sleeps have been shorter polls for so long first.
const BRIEF: Duration = Duration::from_micros(250);

pub enum Threads {
    /// One for each hart but the first, which runs on the calling thread.
    Own(Vec<Worker>),
    /// For when harts have to share host cores.
    Shared(Crowd),
}

/// A thread that borrows a processor for each run. It ends when this is dropped.
pub struct Worker {
    lend: Sender<(Processor, Arc<Surroundings>)>,
    returned: Receiver<Processor>,
}

impl Threads {
    pub fn new(lines: &[Arc<HartLine>]) -> io::Result<Self> {
        let harts = lines.len();
        if harts > 1
            && let cores = thread::available_parallelism().map_or(harts, usize::from)
            && cores < harts
        {
            return Ok(Self::Shared(Crowd::new(cores, lines)));
        }
        let workers = (1..harts).map(|id| {
            let ((lend, lent), (give_back, returned)) = (bounded::<(_, Arc<_>)>(1), bounded(1));
            crate::host::spawn(&format!("hart {id}"), move || {
                for (mut processor, surroundings) in lent {
                    run(&mut processor, &surroundings);
                    drop(surroundings);
                    give_back.send(processor).expect("the lender waits");
                }
            })?;
            Ok(Worker { lend, returned })
        });
        workers.collect::<io::Result<_>>().map(Self::Own)
    }

    /// Runs the harts in the mask `chosen` until the run control recalls them.
    pub fn run(&self, processors: &mut Vec<Processor>, chosen: u64, surroundings: &Arc<Surroundings>) {
        let workers = match self {
            Self::Own(workers) => workers,
            Self::Shared(crowd) => return crowd.run(processors, chosen, surroundings),
        };
        let lend = |(processor, worker): (Processor, &Worker)| {
            if chosen >> processor.hart.id() & 1 == 0 {
                return Some(processor);
            }
            worker.lend.send((processor, surroundings.clone())).expect("a hart's thread lasts");
            None
        };
        let kept: Vec<_> = processors.drain(1..).zip(workers).map(lend).collect();
        if chosen & 1 != 0 {
            run(&mut processors[0], surroundings);
        }
        for (kept, worker) in kept.into_iter().zip(workers) {
            processors.push(kept.unwrap_or_else(|| worker.returned.recv().expect("a hart's thread lasts")));
        }
    }
}

fn run(processor: &mut Processor, surroundings: &Surroundings) {
    processor.hart.line().set_away(false);
    // A bit for each of the last sleeps.
    let mut brief_sleeps = 0u8;
    let mut limit = processor.hart.core.state.steps;
    loop {
        let stop = processor.run(limit, surroundings);
        let hart = &mut processor.hart;
        match stop {
            Stop::Limit => {
                hart.read_clock();
                limit = hart.core.state.steps + SLICE;
            }
            Stop::Yield if surroundings.control.must_stop() => break,
            Stop::Idle => {
                let poll = brief_sleeps & 0xf != 0;
                brief_sleeps = brief_sleeps << 1 | u8::from(sleep(hart, poll) < BRIEF);
            }
            _ => {}
        }
    }
    processor.hart.line().set_away(true);
}

/// Returns how long it was.
fn sleep(hart: &mut Hart, poll: bool) -> Duration {
    hart.line().set_away(true);
    let (start, patience) = (Instant::now(), hart.until_timer().min(BRIEF));
    while poll && !hart.line().has_changed() && start.elapsed() < patience {
        std::hint::spin_loop();
    }
    hart.line().sleep(hart.until_timer());
    hart.line().set_away(false);
    hart.read_clock();
    start.elapsed()
}
