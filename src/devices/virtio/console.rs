//! The console device (section 5.3), which QEMU calls virtio-serial: consoles and named ports.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use super::pacer::{BUDGET, Served};
use super::{DriverError, Pacer, Queues, VirtioDevice, feature_mask};
use crate::chardev::{CharBackend, Input};
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const F_MULTIPORT: u32 = 1;
const F_EMERG_WRITE: u32 = 2;
/// Where `emerg_wr` is in the configuration space.
const EMERGENCY: usize = 8;

const CONTROL_RECEIVE: usize = 2;
const CONTROL_TRANSMIT: usize = 3;

const DEVICE_READY: u16 = 0;
const DEVICE_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const CONSOLE_PORT: u16 = 4;
const PORT_OPEN: u16 = 6;
const PORT_NAME: u16 = 7;

/// The most that moves between a buffer and a back end in one piece.
const CHUNK: usize = 16 << 10;

/// A port as the guest sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortIdentity {
    pub number: u32,
    pub is_console: bool,
    /// Linux's `/dev/virtio-ports/NAME`.
    pub name: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct PortState {
    /// The control messages that the driver is owed.
    owed: VecDeque<u16>,
    is_ready: bool,
    guest_is_open: bool,
    /// What the driver last heard of the host's end.
    host_is_open: bool,
    /// Taken from the back end, and waiting for a buffer. It outlasts a reset.
    input: Vec<u8>,
    /// How much of the transmit queue's first chain has gone out.
    #[serde(default)]
    sent: usize,
}

struct Port {
    identity: PortIdentity,
    state: PortState,
    backend: Box<dyn CharBackend>,
    pacer: Pacer,
}

pub struct VirtioConsole {
    max_ports: u32,
    ports: Vec<Port>,
}

impl VirtioConsole {
    /// The ports' numbers are distinct and below `max_ports`.
    pub fn new(max_ports: u32, ports: Vec<(PortIdentity, Box<dyn CharBackend>, Pacer)>) -> Self {
        let port = |(identity, backend, pacer)| Port { identity, state: PortState::default(), backend, pacer };
        Self { max_ports, ports: ports.into_iter().map(port).collect() }
    }

    fn take_control(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        while let Some(mut chain) = queues.pop(CONTROL_TRANSMIT)? {
            match chain.reader.get_obj::<u64>().map(u64::from_le) {
                Some(message) => self.obey(message as u32, (message >> 32) as u16, message >> 48 != 0),
                None => guest_error!("virtio-serial: a control message is shorter than 8 bytes"),
            }
            queues.complete(CONTROL_TRANSMIT, &chain, 0)?;
        }
        Ok(())
    }

    fn obey(&mut self, number: u32, event: u16, value: bool) {
        match (event, self.ports.iter_mut().find(|port| port.identity.number == number)) {
            (DEVICE_READY, _) if value => self.ports.iter_mut().for_each(|port| port.state.owed = [DEVICE_ADD].into()),
            (PORT_READY, Some(Port { identity, state, .. })) if value => {
                let owed = [identity.is_console.then_some(CONSOLE_PORT), identity.name.as_ref().map(|_| PORT_NAME)];
                (state.owed, state.is_ready) = (owed.into_iter().flatten().collect(), true);
            }
            (PORT_OPEN, Some(port)) => port.state.guest_is_open = value,
            _ => guest_error!("virtio-serial: control message {event} with value {value} for port {number}"),
        }
    }
}

impl Port {
    /// The transmit queue is the next.
    fn receive_queue(&self) -> usize {
        match self.identity.number as usize {
            0 => 0,
            number => 2 * number + 2,
        }
    }

    /// A chain goes out in pieces, so that neither its length nor a slow reader holds the hart.
    fn transmit(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        let queue = self.receive_queue() + 1;
        let Self { state: PortState { sent, .. }, backend, pacer, .. } = self;
        if !backend.has_room() {
            return Ok(());
        }
        pacer.run(queue, queues, |chain| {
            let before = chain.reader.skip(*sent);
            let (mut bytes, mut cost) = (vec![0; chain.reader.len().min(CHUNK)], 0);
            while !chain.reader.is_empty() {
                if cost >= BUDGET || !backend.has_room() {
                    *sent = before + cost as usize;
                    return Ok(Served::NotYet);
                }
                let len = chain.reader.get(&mut bytes);
                backend.write(&bytes[..len]);
                cost += len as u64;
            }
            *sent = 0;
            Ok(Served::Done { written: 0, cost })
        })
    }

    fn receive(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        let queue = self.receive_queue();
        loop {
            // In this order, a peer is not seen to leave before all that it sent is seen.
            let has_peer = self.backend.has_peer();
            let Self { state, backend, .. } = self;
            let byte = |input| if let Input::Byte(byte) = input { Some(byte) } else { None };
            state.input.extend(std::iter::from_fn(|| backend.read()).filter_map(byte).take(CHUNK - state.input.len()));
            if queues.has_feature(F_MULTIPORT) {
                self.report(self.identity.is_console || has_peer || !self.state.input.is_empty(), queues)?;
                if !self.state.guest_is_open {
                    return Ok(());
                }
            }
            if self.state.input.is_empty() {
                return Ok(());
            }
            let Some(mut chain) = queues.pop(queue)? else { return Ok(()) };
            let len = chain.writer.put(&self.state.input);
            self.state.input.drain(..len);
            queues.complete(queue, &chain, len)?;
        }
    }

    /// Sends what the driver is owed, as far as it has buffers.
    fn report(&mut self, is_open: bool, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        let Self { identity, state, .. } = self;
        while (!state.owed.is_empty() || state.is_ready && state.host_is_open != is_open)
            && let Some(mut chain) = queues.pop(CONTROL_RECEIVE)?
        {
            let event = state.owed.pop_front().unwrap_or(PORT_OPEN);
            if event == PORT_OPEN {
                state.host_is_open = is_open;
            }
            let value = u64::from(event != PORT_OPEN || is_open);
            let mut message =
                (u64::from(identity.number) | u64::from(event) << 32 | value << 48).to_le_bytes().to_vec();
            if let (PORT_NAME, Some(name)) = (event, &identity.name) {
                message.extend(name.bytes().chain([0]));
            }
            let len = chain.writer.put(&message);
            queues.complete(CONTROL_RECEIVE, &chain, len)?;
        }
        Ok(())
    }
}

impl VirtioDevice for VirtioConsole {
    fn id(&self) -> u32 {
        VIRTIO_ID_CONSOLE
    }

    fn features(&self) -> u64 {
        feature_mask(if self.max_ports > 1 { &[F_EMERG_WRITE, F_MULTIPORT] } else { &[F_EMERG_WRITE] })
    }

    fn queue_count(&self) -> usize {
        2 * self.max_ports as usize + 2
    }

    /// The size in columns and rows, which is not offered, then `max_nr_ports` and `emerg_wr`.
    fn config(&self) -> Vec<u8> {
        [0, self.max_ports, 0].map(u32::to_le_bytes).concat()
    }

    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        if let (EMERGENCY, Some(console)) = (offset, self.ports.iter_mut().find(|port| port.identity.is_console)) {
            console.backend.write(&bytes[..1]);
        }
    }

    fn notify(&mut self, _queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        self.service(queues)
    }

    fn service(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        self.take_control(queues)?;
        self.ports.iter_mut().try_for_each(|port| port.transmit(queues).and_then(|()| port.receive(queues)))
    }

    fn reset(&mut self) {
        for Port { state, pacer, .. } in &mut self.ports {
            pacer.reset();
            *state = PortState { input: std::mem::take(&mut state.input), ..PortState::default() };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.ports.iter_mut().map(|port| port.backend.flush()).collect::<Vec<_>>().into_iter().collect()
    }
}

impl Stateful for VirtioConsole {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        let save = |Port { state, pacer, .. }: &Port| {
            let (mut record, (key, value)) = (state::encode(state)?, pacer.save()?);
            record.as_map_mut().expect("a struct is a map").push((key.into(), value));
            Ok(record)
        };
        self.ports.iter().map(save).collect::<anyhow::Result<_>>().map(Value::Array)
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        let states: Vec<PortState> = state::decode(value)?;
        ensure!(states.len() == self.ports.len(), "it has another number of ports");
        ensure!(states.iter().all(|state| state.input.len() <= CHUNK), "a port has too much input");
        for ((port, state), record) in self.ports.iter_mut().zip(states).zip(value.as_array().into_iter().flatten()) {
            port.state = state;
            port.pacer.restore(record)?;
        }
        Ok(())
    }
}
