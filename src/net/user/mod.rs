//! User networking: a router in the process, which turns the guest's packets into calls on ordinary host sockets.
//!
//! The caller's thread does the work of `send` and `receive`, host system calls included, so a packet crosses no
//! thread. One thread of our own sleeps until a host socket or a timer needs attention.

mod connection;
mod dhcp;
mod engine;
mod forward;
mod fragments;
mod link;
mod options;
mod plan;
mod reactor;
mod stack;
mod tcp;
#[cfg(test)]
mod tests;
mod tftp;
mod udp;

use std::io;
use std::sync::{Arc, Weak};

pub use forward::{HostForward, HostPort, Protocol};
use mio::{Events, Poll};
pub use options::{Subnet, UserOptions};
use parking_lot::Mutex;
use stack::Stack;

use super::{GuestOffloads, MAX_FRAME, NetBackend, NetError, Offload};
use crate::host::Waker;

/// QEMU's `-netdev user`. Its sockets and its thread last until it and its [`Forwards`] are dropped.
pub struct UserNet(Arc<Mutex<Stack>>);

impl UserNet {
    /// Checks the options, and listens on the forwarded ports.
    pub fn open(options: &UserOptions) -> Result<Self, NetError> {
        let poll = Poll::new().map_err(NetError::Start)?;
        let mut stack = Stack::new(options, poll.registry())?;
        for rule in &options.hostfwd {
            stack.add_forward(*rule)?;
        }
        // Closing the interrupt would withdraw its last event, which tells the thread to end.
        let interrupt = stack.cx.reactor.interrupt.clone();
        let stack = Arc::new(Mutex::new(stack));
        let weak = Arc::downgrade(&stack);
        let work = move || {
            watch(poll, &weak);
            drop(interrupt);
        };
        crate::host::spawn("net", work).map_err(NetError::Start)?;
        Ok(Self(stack))
    }

    pub fn forwards(&self) -> Forwards {
        Forwards(self.0.clone())
    }
}

impl NetBackend for UserNet {
    fn set_waker(&mut self, waker: Waker) {
        self.0.lock().waker = Some(waker);
    }

    fn set_guest_offloads(&mut self, offloads: GuestOffloads) {
        self.0.lock().set_guest_offloads(offloads);
    }

    fn send(&mut self, frame: &[u8], offload: Offload) {
        self.0.lock().send(frame, offload);
    }

    fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
        self.0.lock().receive(buffer)
    }
}

/// Changes a running network's forwarded ports, from any thread.
#[derive(Clone)]
pub struct Forwards(Arc<Mutex<Stack>>);

impl Forwards {
    /// Returns the rule with the guest's address filled in, and the host's port if that was 0.
    pub fn add(&self, rule: HostForward) -> Result<HostForward, NetError> {
        self.0.lock().add_forward(rule)
    }

    /// Stops listening, and returns whether there was such a rule. TCP connections that are open stay so.
    pub fn remove(&self, host: HostPort) -> bool {
        self.0.lock().remove_forward(host)
    }

    /// The rules as `add` returned them, oldest first.
    pub fn list(&self) -> Vec<HostForward> {
        self.0.lock().forwards()
    }
}

fn watch(mut poll: Poll, stack: &Weak<Mutex<Stack>>) {
    let mut events = Events::with_capacity(256);
    loop {
        let Some((timeout, waker)) = stack.upgrade().map(|stack| stack.lock().attend(&events)) else { return };
        if let Some(waker) = waker {
            waker();
        }
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                return tracing::error!("user networking has stopped: cannot wait for sockets: {error}");
            }
            _ => {}
        }
    }
}
