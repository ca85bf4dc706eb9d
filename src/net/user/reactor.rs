//! Which sockets need attention: by the host's events, by timers, or because they may have something for the guest.
//!
//! Nothing here visits an idle socket, so their number costs nothing.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::event::Source;
use mio::{Interest, Registry, Token};

/// The token of the event that only interrupts the thread's sleep.
pub const ALARM: Token = Token(usize::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    TcpListener,
    TcpConnection,
    UdpListener,
    UdpFlow,
}

impl Kind {
    pub fn of(token: Token) -> Self {
        [Self::TcpListener, Self::TcpConnection, Self::UdpListener, Self::UdpFlow][token.0 % 4]
    }
}

pub struct Reactor {
    registry: Registry,
    pub interrupt: Arc<mio::Waker>,
    serial: usize,
    timers: BTreeSet<(Instant, Token)>,
    deadlines: HashMap<Token, Instant>,
    /// When the thread next wakes. It is no later than any timer, and stays when one is cancelled, so that a stream
    /// of short-lived timers does not interrupt the thread each time.
    alarm: Option<Instant>,
    /// It may still hold tokens that have left `is_ready`.
    ready: VecDeque<Token>,
    is_ready: HashSet<Token>,
}

impl Reactor {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        Ok(Self {
            registry: registry.try_clone()?,
            interrupt: Arc::new(mio::Waker::new(registry, ALARM)?),
            serial: 0,
            timers: BTreeSet::new(),
            deadlines: HashMap::new(),
            alarm: None,
            ready: VecDeque::new(),
            is_ready: HashSet::new(),
        })
    }

    /// Tokens are never used again, so a late event for a closed socket finds nothing.
    pub fn token(&mut self, kind: Kind) -> Token {
        self.serial += 1;
        Token(self.serial * 4 + kind as usize)
    }

    pub fn register(&mut self, kind: Kind, socket: &mut impl Source) -> io::Result<Token> {
        let token = self.token(kind);
        let interest =
            if kind == Kind::TcpConnection { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        self.registry.register(socket, token, interest).map(|()| token)
    }

    /// Drops all that is kept for a socket that is about to close.
    pub fn forget(&mut self, token: Token) {
        self.cancel(token);
        if self.is_ready.remove(&token) && self.ready.len() > 2 * self.is_ready.len() {
            self.ready.retain(|other| self.is_ready.contains(other));
        }
    }

    /// Makes the token's one timer expire at `deadline`, unless it is set to expire sooner.
    pub fn arm(&mut self, token: Token, deadline: Instant) {
        if self.deadlines.get(&token).is_some_and(|&sooner| sooner <= deadline) {
            return;
        }
        self.cancel(token);
        self.deadlines.insert(token, deadline);
        self.timers.insert((deadline, token));
        if self.alarm.is_none_or(|alarm| deadline < alarm) {
            self.alarm = Some(deadline);
            let _ = self.interrupt.wake();
        }
    }

    fn cancel(&mut self, token: Token) {
        if let Some(deadline) = self.deadlines.remove(&token) {
            self.timers.remove(&(deadline, token));
        }
    }

    pub fn take_expired(&mut self, now: Instant) -> Option<Token> {
        let &(_, token) = self.timers.first().filter(|(deadline, _)| *deadline <= now)?;
        self.cancel(token);
        Some(token)
    }

    /// How long the thread may sleep, once it has taken the timers that had expired by `now`.
    pub fn timeout(&mut self, now: Instant) -> Option<Duration> {
        self.alarm = self.alarm.filter(|&alarm| alarm > now).or(self.timers.first().map(|timer| timer.0));
        self.alarm.map(|alarm| alarm - now)
    }

    /// Gives the socket a turn, after the others, when the guest next takes frames.
    pub fn mark_ready(&mut self, token: Token) {
        if self.is_ready.insert(token) {
            self.ready.push_back(token);
        }
    }

    pub fn take_ready(&mut self) -> Option<Token> {
        std::iter::from_fn(|| self.ready.pop_front()).find(|token| self.is_ready.remove(token))
    }

    pub fn has_ready(&self) -> bool {
        !self.is_ready.is_empty()
    }
}

impl Drop for Reactor {
    /// Lets the thread see that the network is gone.
    fn drop(&mut self) {
        let _ = self.interrupt.wake();
    }
}
