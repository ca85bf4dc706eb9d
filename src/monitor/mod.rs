//! The monitors: QEMU's human one and QMP, each on a character device and a thread of its own.

mod editor;
mod framing;
mod human;
mod qmp;
mod qmp_commands;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use crate::chardev::{self, CharBackend, CharOptions, Chardevs, Frontend, Role};
use crate::commands::Session;
use crate::host::quit;
use crate::machine::{Control, Event, Machine, Subscription};

/// How many of the machine's events wait for a client that reads nothing. Later ones are dropped.
const BACKLOG: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Human,
    Qmp { pretty: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MonitorOptions {
    pub chardev: CharOptions,
    pub protocol: Protocol,
}

/// A machine's monitors. Drop this after the machine has run, so that clients hear of its end.
pub struct Monitors {
    /// Each thread ends when its sender is dropped.
    threads: Vec<(Sender<()>, JoinHandle<()>)>,
    chardevs: Arc<Chardevs>,
}

/// One monitor's side of the talk with each of its clients.
trait Dialogue {
    fn hear(&mut self, event: chardev::Event, link: &mut Link);

    fn report(&mut self, _event: Event, _time: SystemTime, _link: &mut Link) {}
}

struct Link {
    frontend: Frontend,
    events: Receiver<(Event, SystemTime)>,
    _subscription: Subscription,
}

impl Monitors {
    /// Call this before the machine runs.
    pub fn start(monitors: &[MonitorOptions], machine: &Machine, session: &Session) -> Result<Self> {
        let mut started = Self { threads: Vec::new(), chardevs: machine.chardevs().clone() };
        for &MonitorOptions { ref chardev, protocol } in monitors {
            let frontend = started.chardevs.attach(chardev, Role::Monitor)?;
            let (session, (end, ended)) = (session.clone(), crossbeam_channel::bounded(0));
            let (link, input) = Link::new(frontend, &session.control);
            let thread = crate::host::spawn("monitor", move || match protocol {
                Protocol::Human => link.serve(human::Human::new(session), &input, &ended),
                Protocol::Qmp { pretty } => link.serve(qmp::Qmp::new(session, pretty), &input, &ended),
            });
            started.threads.push((end, thread?));
        }
        started.chardevs.open().map(|()| started)
    }
}

impl Drop for Monitors {
    fn drop(&mut self) {
        // A client that has stopped reading must not keep the process alive.
        quit::announce();
        for (end, thread) in self.threads.drain(..) {
            drop(end);
            // A panic has been reported already.
            let _ = thread.join();
        }
        self.chardevs.close();
    }
}

impl Link {
    /// Also returns what signals input.
    fn new(mut frontend: Frontend, control: &Control) -> (Self, Receiver<()>) {
        let ((wake, input), (post, events)) = (crossbeam_channel::bounded(1), crossbeam_channel::bounded(BACKLOG));
        frontend.connect(Arc::new(move || _ = wake.try_send(())));
        let _subscription = control.subscribe(move |event| _ = post.try_send((event, SystemTime::now())));
        (Self { frontend, events, _subscription }, input)
    }

    fn serve(mut self, mut dialogue: impl Dialogue, input: &Receiver<()>, ended: &Receiver<()>) {
        loop {
            crossbeam_channel::select_biased! {
                recv(self.events) -> event => {
                    let (event, time) = event.expect("the link has the subscription");
                    dialogue.report(event, time, &mut self);
                }
                recv(ended) -> _ => return,
                recv(input) -> _ => {
                    while !quit::is_overdue() && let Some(event) = self.frontend.event() {
                        dialogue.hear(event, &mut self);
                    }
                }
            }
        }
    }

    fn print(&mut self, text: &str) {
        self.frontend.write(crlf(text).as_bytes());
    }

    /// Waits for the client to take what was printed, so that a `quit` further on cuts nothing off.
    fn flush(&mut self) {
        if let Err(error) = self.frontend.flush() {
            tracing::warn!("the monitor's output is lost: {error}");
        }
    }
}

fn crlf(text: &str) -> String {
    text.replace('\n', "\r\n")
}
