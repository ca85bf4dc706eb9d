//! The one gate through which the host's input reaches a guest.
//!
//! By default it is open: a back end wakes its device at once. In deterministic mode a back end can only knock, and the
//! scheduler admits the knocks between two turns. There, too, all that passes can be recorded, or come from a recording.

mod console;
mod journal;
mod taped;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub use journal::{Arrival, Question};
use parking_lot::Mutex;

use self::journal::Journal;
use super::Config;
use crate::bus::HartLine;
use crate::host::Waker;
use crate::host::entropy::{Entropy, FileEntropy, HostEntropy, SeededEntropy};
use crate::state::Value;

/// A way in for one back end.
struct Port {
    /// Has the device take its input.
    service: Waker,
    /// Whether a knock is about anything that the guest could notice.
    has_news: Box<dyn Fn() -> bool + Send>,
}

pub struct Gate {
    is_open: bool,
    is_replaying: bool,
    journal: Mutex<Journal>,
    /// See [`Self::end`].
    end: AtomicU64,
    /// Whether the user has asked for a reset, which in a recording is an input too.
    wants_reset: AtomicBool,
    ports: Mutex<Vec<Port>>,
    knocks: Arc<Mutex<BTreeSet<usize>>>,
    /// The scheduler sleeps on this line.
    line: Arc<HartLine>,
    seed: Option<u64>,
    /// How many random words the guest has had from the seed.
    drawn: Arc<AtomicU64>,
}

impl Gate {
    /// A replay's gate is given the facts from its recording.
    pub fn new(config: &Config, line: Arc<HartLine>, facts: Option<Vec<Value>>) -> Arc<Self> {
        let (ports, knocks, drawn, wants_reset) = Default::default();
        let seed = config.seed.or(config.icount.filter(|icount| icount.interleaving.is_none()).map(|_| 0));
        let (is_open, is_replaying, end) = (config.icount.is_none(), facts.is_some(), AtomicU64::new(u64::MAX));
        let journal = Mutex::new(Journal::with_facts(facts.unwrap_or_default()));
        Arc::new(Self { is_open, is_replaying, journal, end, wants_reset, ports, knocks, line, seed, drawn })
    }

    /// What a back end calls in place of its device's waker.
    fn waker(&self, service: Waker) -> Waker {
        self.add_port(Port { service, has_news: Box::new(|| true) })
    }

    fn add_port(&self, port: Port) -> Waker {
        if self.is_open {
            return port.service;
        }
        let (mut ports, knocks, line) = (self.ports.lock(), self.knocks.clone(), self.line.clone());
        let number = ports.len();
        ports.push(port);
        Arc::new(move || {
            knocks.lock().insert(number);
            line.wake();
        })
    }

    pub fn ask_for_reset(&self) {
        self.wants_reset.store(true, Relaxed);
    }

    /// Takes the knocks, and returns what is new, if anything. `nanos` is guest time.
    pub fn news(&self, nanos: u64) -> Option<Arrival> {
        let knocks = std::mem::take(&mut *self.knocks.lock()).into_iter().filter(|_| !self.is_replaying);
        let ports: Vec<_> = knocks.filter(|&port| (self.ports.lock()[port].has_news)()).collect();
        let reset = self.wants_reset.swap(false, Relaxed);
        (reset || !ports.is_empty()).then_some(Arrival { nanos, ports, reset })
    }

    /// Lets a port's device take its input.
    pub fn admit(&self, port: usize) {
        let service = self.ports.lock().get(port).map(|port| port.service.clone());
        service.inspect(|service| service());
    }

    /// The guest's source of random bytes.
    pub fn entropy(&self) -> Box<dyn Entropy> {
        match self.seed {
            Some(seed) => Box::new(SeededEntropy { seed, drawn: self.drawn.clone() }),
            None => Box::new(HostEntropy),
        }
    }

    /// Random bytes from a file. A seed stands in for the host's generator under its usual names too.
    pub fn entropy_from(&self, path: &Path) -> std::io::Result<Box<dyn Entropy>> {
        if self.seed.is_some() && ["/dev/urandom", "/dev/random"].map(Path::new).contains(&path) {
            return Ok(self.entropy());
        }
        Ok(Box::new(FileEntropy::open(path)?))
    }

    pub fn drawn(&self) -> u64 {
        self.drawn.load(Relaxed)
    }

    pub fn set_drawn(&self, drawn: u64) {
        self.drawn.store(drawn, Relaxed);
    }
}
