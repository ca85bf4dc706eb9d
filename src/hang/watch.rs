//! Looks at the harts' pulses now and then, and at the stopped machine when they give cause.

use std::io::{self, IsTerminal, Write};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, unbounded};

use super::{Hang, Names, explain, find};
use crate::cpu::{Hart, Progress, Pulse};
use crate::machine::{Control, Event, Status, Stopped, Subscription};

const POLL: Duration = Duration::from_millis(100);

struct Watch {
    control: Control,
    pulses: Vec<Pulse>,
    /// As of the last poll, and of the last look at the machine.
    polled: Vec<Progress>,
    examined: Vec<Progress>,
}

impl Watch {
    fn new(machine: &Stopped) -> Self {
        let pulses: Vec<_> = machine.harts().map(Hart::pulse).collect();
        let busy = vec![Progress::default(); pulses.len()];
        Self { control: machine.control().clone(), pulses, polled: busy.clone(), examined: busy }
    }

    /// If the machine is certain to hang, returns what `report` makes of that. Each standstill is examined once.
    fn poll<T>(&mut self, report: impl FnOnce(&Stopped, Hang) -> T) -> Option<T> {
        let before = std::mem::replace(&mut self.polled, self.pulses.iter().map(Pulse::read).collect());
        let now = &self.polled;
        let all_still = *now == before && !now.iter().any(|progress| progress.is_busy()) && *now != self.examined;
        let is_caught = |id: usize| now[id].is_in_trap() && now[id] == before[id] && now[id] != self.examined[id];
        if !all_still && !(0..now.len()).any(is_caught) || self.control.status() != Status::Running {
            return None;
        }
        self.examined.clone_from(now);
        self.control.with(|machine| find(machine).filter(Hang::is_certain).map(|hang| report(machine, hang))).ok()?
    }
}

/// Explains the first hang after each reset on standard error, and leaves the machine running. Ends when dropped.
pub struct Watchdog {
    _subscription: Subscription,
    events: Sender<Event>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// `names` is called only if there is a hang.
    pub fn start(machine: &Stopped, names: impl Fn(&Stopped) -> Names + Send + 'static) -> io::Result<Self> {
        let (mut watch, (events, received)) = (Watch::new(machine), unbounded());
        let sender = events.clone();
        let subscription = machine.control().subscribe(move |event| {
            if matches!(event, Event::Reset { .. }) {
                let _ = sender.send(event);
            }
        });
        let thread = crate::host::spawn("watchdog", move || {
            let mut has_reported = false;
            loop {
                match received.recv_timeout(POLL) {
                    Ok(Event::Reset { .. }) => has_reported = false,
                    Ok(_) | Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) if has_reported => {}
                    Err(RecvTimeoutError::Timeout) => {
                        let text = watch.poll(|machine, hang| explain(machine, &names(machine), &hang));
                        has_reported = text.inspect(|text| announce(text)).is_some();
                    }
                }
            }
        })?;
        Ok(Self { _subscription: subscription, events, thread: Some(thread) })
    }
}

fn announce(explanation: &str) {
    // A terminal may be raw, and the guest may have left its line unfinished.
    let text = match io::stderr().is_terminal() {
        true => format!("\nhartwell: {explanation}").replace('\n', "\r\n"),
        false => format!("hartwell: {explanation}"),
    };
    // There is nowhere else to report a failure of standard error.
    let _ = crate::host::stream::stderr().write_all(text.as_bytes());
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Ended(0));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
