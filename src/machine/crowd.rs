//! The scheduler for more harts than the host has cores. A thread for each core runs whichever hart is ready.
//!
//! Harts wait for each other by spinning. The host's scheduler would let one spin for milliseconds while the other
//! has no core; here it makes way within microseconds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::processor::{Processor, Surroundings};
use crate::bus::HartLine;
use crate::cpu::{Privilege, SLICE, Stop};

/// How many slices a hart keeps its core while others are ready.
const TURN: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Rings when any hart's line changes.
#[derive(Default)]
struct Bell {
    rung: AtomicBool,
    /// The threads that have no hart.
    idle: AtomicUsize,
    lock: Mutex<()>,
    ringing: Condvar,
}

impl Bell {
    fn ring(&self) {
        self.rung.store(true, SeqCst);
        if self.idle.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.ringing.notify_one();
        }
    }
}

pub struct Crowd {
    cores: usize,
    bell: Arc<Bell>,
}

/// A hart that has no core.
struct Waiter<'a> {
    processor: &'a mut Processor,
    asleep_until: Option<Instant>,
}

type Queue<'a> = Mutex<VecDeque<Waiter<'a>>>;

enum After {
    Ready,
    Asleep,
    Recalled,
}

impl Crowd {
    pub fn new(cores: usize, lines: &[Arc<HartLine>]) -> Self {
        let bell = Arc::new(Bell::default());
        for line in lines {
            let bell = bell.clone();
            line.on_wake(Arc::new(move || bell.ring()));
        }
        Self { cores, bell }
    }

    /// Runs the harts in the mask `chosen` until the run control recalls them.
    pub fn run(&self, processors: &mut [Processor], chosen: u64, surroundings: &Surroundings) {
        let chosen = processors.iter_mut().filter(|processor| chosen >> processor.hart.id() & 1 != 0);
        let queue: Queue = Mutex::new(chosen.map(|processor| Waiter { processor, asleep_until: None }).collect());
        let left = AtomicUsize::new(queue.lock().len());
        let work = || {
            while let Some(processor) = self.next(&queue, &left) {
                let asleep_until = match self.turn(processor, surroundings) {
                    After::Ready => None,
                    After::Asleep => Some(Instant::now() + processor.hart.until_timer().min(LONGEST_SLEEP)),
                    After::Recalled => {
                        left.fetch_sub(1, SeqCst);
                        continue;
                    }
                };
                queue.lock().push_back(Waiter { processor, asleep_until });
            }
        };
        thread::scope(|scope| {
            // Any number of threads can run all harts.
            (1..self.cores).for_each(|_| drop(thread::Builder::new().name("harts".into()).spawn_scoped(scope, work)));
            work();
        });
    }

    /// Waits for a hart that is ready. None once no hart is `left`.
    fn next<'a>(&self, queue: &Queue<'a>, left: &AtomicUsize) -> Option<&'a mut Processor> {
        let bell = &*self.bell;
        let mut lock = bell.lock.lock();
        bell.idle.fetch_add(1, SeqCst);
        let found = loop {
            bell.rung.store(false, SeqCst);
            let (mut queue, now) = (queue.lock(), Instant::now());
            let is_ready = |waiter: &Waiter| {
                waiter.asleep_until.is_none_or(|until| until <= now) || waiter.processor.hart.line().has_changed()
            };
            let ready = queue.iter().position(is_ready).and_then(|index| queue.remove(index));
            if ready.is_some() || left.load(SeqCst) == 0 {
                break ready;
            }
            let until = queue.iter().filter_map(|waiter| waiter.asleep_until).min();
            drop(queue);
            bell.ringing.wait_until(&mut lock, until.unwrap_or(now + LONGEST_SLEEP));
        };
        bell.idle.fetch_sub(1, SeqCst);
        // Another thread takes over the watch.
        bell.ringing.notify_one();
        found.map(|waiter| waiter.processor)
    }

    fn turn(&self, processor: &mut Processor, surroundings: &Surroundings) -> After {
        processor.hart.line().sleep(Duration::ZERO);
        processor.hart.line().set_away(false);
        let mut slices = 0;
        let after = loop {
            processor.hart.read_clock();
            let stop = processor.run(processor.hart.core.state.steps + SLICE, surroundings);
            slices += 1;
            // Firmware that runs for a whole slice is most likely waiting for another hart.
            let waits = stop == Stop::Spin || processor.hart.core.state.privilege == Privilege::Machine;
            match stop {
                Stop::Yield if surroundings.control.must_stop() => break After::Recalled,
                Stop::Idle => break After::Asleep,
                _ if self.bell.idle.load(SeqCst) > 0 => slices = 0,
                _ if waits || slices >= TURN || self.bell.rung.load(SeqCst) => break After::Ready,
                _ => {}
            }
        };
        processor.hart.line().set_away(true);
        after
    }
}
