//! The one gate through which the host's input reaches a guest.
//!
//! By default it is open: a back end wakes its device at once. In deterministic mode a back end can only knock, and the
//! scheduler admits the knocks between two turns.

mod console;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Config;
use crate::bus::HartLine;
use crate::host::Waker;
use crate::host::entropy::{Entropy, FileEntropy, HostEntropy, SeededEntropy};

/// A way in for one back end.
struct Port {
    /// Has the device take its input.
    service: Waker,
    /// Whether a knock is about anything that the guest could notice.
    has_news: Box<dyn Fn() -> bool + Send>,
}

pub struct Gate {
    is_open: bool,
    ports: Mutex<Vec<Port>>,
    knocks: Arc<Mutex<BTreeSet<usize>>>,
    /// The scheduler sleeps on this line.
    line: Arc<HartLine>,
    seed: Option<u64>,
    /// How many random words the guest has had from the seed.
    drawn: Arc<AtomicU64>,
}

impl Gate {
    pub fn new(config: &Config, line: Arc<HartLine>) -> Arc<Self> {
        let (ports, knocks, drawn) = Default::default();
        let seed = config.seed.or(config.icount.map(|_| 0));
        Arc::new(Self { is_open: config.icount.is_none(), ports, knocks, line, seed, drawn })
    }

    /// What a back end calls in place of its device's waker.
    pub fn waker(&self, service: Waker) -> Waker {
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

    /// Takes the knocks. Returns the ports that have news.
    pub fn news(&self) -> Vec<usize> {
        let knocks = std::mem::take(&mut *self.knocks.lock());
        knocks.into_iter().filter(|&port| (self.ports.lock()[port].has_news)()).collect()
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
