//! Opens a machine's networks, and finds them again by id.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dump::Dump;
use super::tap::Tap;
use super::{
    DumpOptions, Forwards, GuestOffloads, MAX_FRAME, NetBackend, NetError, Offload, TapOptions, UserNet, UserOptions,
};
use crate::host::Waker;
use crate::host::clock::Clock;

/// What a card is cabled to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetOptions {
    /// Its name in the monitor and in messages.
    pub id: String,
    pub kind: NetKind,
    pub dumps: Vec<DumpOptions>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetKind {
    #[default]
    Unplugged,
    User(Box<UserOptions>),
    Tap(TapOptions),
}

pub struct Networks {
    clock: Arc<Clock>,
    user: Vec<(String, Forwards)>,
}

impl Networks {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self { clock, user: Vec::new() }
    }

    pub fn open(&mut self, options: &NetOptions, waker: Waker) -> Result<Box<dyn NetBackend>, NetError> {
        let mut network: Box<dyn NetBackend> = match &options.kind {
            NetKind::Unplugged => Box::new(Unplugged),
            NetKind::User(user) => {
                let network = UserNet::open(user)?;
                self.user.push((options.id.clone(), network.forwards()));
                Box::new(network)
            }
            NetKind::Tap(tap) => Box::new(Tap::open(tap)?),
        };
        for dump in &options.dumps {
            network = Box::new(Dump::new(network, dump, self.clock.clone())?);
        }
        network.set_waker(waker);
        Ok(network)
    }

    /// Each user network's id and forwarded ports.
    pub fn user(&self) -> &[(String, Forwards)] {
        &self.user
    }

    /// The forwarded ports of the user network with this id, or else of the first.
    pub fn forwards(&self, id: Option<&str>) -> Result<&Forwards, NetError> {
        let found = self.user.iter().find(|(other, _)| id.is_none_or(|id| id == other));
        found.map(|(_, forwards)| forwards).ok_or_else(|| NetError::NoUserNetwork(id.map(String::from)))
    }
}

struct Unplugged;

impl NetBackend for Unplugged {
    fn set_waker(&mut self, _waker: Waker) {}

    fn set_guest_offloads(&mut self, _offloads: GuestOffloads) {}

    fn send(&mut self, _frame: &[u8], _offload: Offload) {}

    fn receive(&mut self, _buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwards_are_found_by_id() {
        let mut networks = Networks::new(Arc::default());
        assert_eq!(networks.forwards(None).err().unwrap().to_string(), "no card has a -netdev user");
        for id in ["a", "b"] {
            let options = NetOptions { id: id.into(), kind: NetKind::User(Box::default()), dumps: Vec::new() };
            networks.open(&options, Arc::new(|| ())).unwrap();
        }
        networks.forwards(Some("b")).unwrap().add("tcp::0-:22".parse().unwrap()).unwrap();
        assert_eq!([None, Some("b")].map(|id| networks.forwards(id).unwrap().list().len()), [0, 1]);
        assert_eq!(networks.forwards(Some("c")).err().unwrap().to_string(), "no card has a -netdev user with id=c");
    }
}
