//! Calls a waker when guest time reaches a deadline. It has no thread until it is first set, and never polls while idle.
//!
//! On a counted clock it has no thread at all: whoever moves that clock fires its timers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Waker;
use super::clock::Clock;

/// How often a pending deadline is looked at while the clock is paused.
const WHILE_PAUSED: Duration = Duration::from_millis(100);

/// The waker runs on the timer's own thread, so whoever sets the timer may hold any lock.
pub struct Timer(Arc<Shared>);

struct Shared {
    clock: Arc<Clock>,
    waker: Waker,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    deadline: Option<u64>,
    has_thread: bool,
    dropped: bool,
}

/// The timers of a counted clock, in the order in which they were made.
#[derive(Debug)]
pub(super) struct Agenda {
    timers: Mutex<Vec<Weak<Shared>>>,
    pub next: AtomicU64,
}

impl Default for Agenda {
    fn default() -> Self {
        Self { timers: Mutex::default(), next: AtomicU64::new(u64::MAX) }
    }
}

impl Agenda {
    fn timers(&self) -> Vec<Arc<Shared>> {
        self.timers.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn update(&self) {
        self.next.store(
            self.timers().iter().filter_map(|timer| timer.state.lock().deadline).min().unwrap_or(u64::MAX),
            Relaxed,
        );
    }

    pub fn fire(&self, now: u64) {
        for timer in self.timers() {
            let due = timer.state.lock().deadline.take_if(|deadline| *deadline <= now);
            due.inspect(|_| (timer.waker)());
        }
        self.update();
    }
}

impl Timer {
    pub fn new(clock: Arc<Clock>, waker: Waker) -> Self {
        let shared = Arc::new(Shared { clock, waker, state: Mutex::default(), changed: Condvar::new() });
        shared.clock.agenda().inspect(|agenda| agenda.timers.lock().push(Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Wakes once, when [`Clock::nanos`] has reached `deadline`. It replaces the earlier deadline.
    pub fn set(&self, deadline: u64) {
        let mut state = self.0.state.lock();
        state.deadline = Some(deadline);
        if let Some(agenda) = self.0.clock.agenda() {
            drop(state);
            return agenda.update();
        }
        if !std::mem::replace(&mut state.has_thread, true) {
            let shared = self.0.clone();
            super::spawn_or_exit("timer", move || shared.run());
        }
        self.0.changed.notify_one();
    }

    pub fn cancel(&self) {
        self.0.state.lock().deadline = None;
        self.0.clock.agenda().inspect(|agenda| agenda.update());
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.state.lock().dropped = true;
        self.0.changed.notify_one();
    }
}

impl Shared {
    fn run(&self) {
        let (mut state, mut last_look) = (self.state.lock(), None);
        while !state.dropped {
            let now = self.clock.nanos();
            let paused = last_look.replace(now) == Some(now);
            match state.deadline {
                None => self.changed.wait(&mut state),
                Some(deadline) if deadline <= now => {
                    state.deadline = None;
                    MutexGuard::unlocked(&mut state, || (self.waker)());
                }
                Some(_) if paused => _ = self.changed.wait_for(&mut state, WHILE_PAUSED),
                Some(deadline) => _ = self.changed.wait_for(&mut state, Duration::from_nanos(deadline - now)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_wakes_once_at_the_latest_deadline_and_not_while_paused() {
        let (clock, (sender, wakes)) = (Arc::new(Clock::default()), crossbeam_channel::unbounded());
        let timer = Timer::new(clock.clone(), Arc::new(move || sender.send(()).unwrap()));
        clock.pause();
        let deadline = clock.nanos() + 2_000_000;
        timer.set(u64::MAX);
        timer.set(deadline);
        assert!(wakes.recv_timeout(Duration::from_millis(20)).is_err());
        clock.resume();
        wakes.recv().unwrap();
        assert!(clock.nanos() >= deadline);
        drop(timer);
        assert!(wakes.recv().is_err(), "the thread ends without another call");
    }
}
