//! Disks, networks, shared folders, randomness, boot files and semihosting behind the gate.
//! In a replay none of them is opened.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Gate, Question};
use crate::block::{Buffer, Properties, Storage, TRY_AGAIN};
use crate::bus::{PhysAddr, Ram};
use crate::cpu::Hart;
use crate::host::Waker;
use crate::host::entropy::Entropy;
use crate::net::{GuestOffloads, MAX_FRAME, NetBackend, Offload};
use crate::semihosting::Semihosting;
use crate::share::Server;
use crate::state::{Loader, Saver, Stateful, Value};
use crate::tape::word;

/// `facts` is what never changes about the back end.
struct Taped<B: ?Sized, F = ()> {
    gate: Arc<Gate>,
    backend: Option<Box<B>>,
    facts: F,
}

impl Gate {
    fn open<B: ?Sized>(self: &Arc<Self>, open: impl FnOnce() -> Result<Box<B>>) -> Result<Taped<B>> {
        Ok(Taped { gate: self.clone(), backend: (!self.is_replaying).then(open).transpose()?, facts: () })
    }

    pub fn disk(self: &Arc<Self>, open: impl FnOnce() -> Result<Box<dyn Storage>>) -> Result<Box<dyn Storage>> {
        if self.is_open {
            return open();
        }
        let Taped { gate, backend, .. } = self.open(open)?;
        let facts = self.fact(|| backend.as_ref().map(|disk| disk.properties()).context("there is no disk"))?;
        Ok(Box::new(Taped { gate, backend, facts }))
    }

    /// `open` gets what the network calls in place of its device's waker.
    pub fn network(
        self: &Arc<Self>,
        service: Waker,
        open: impl FnOnce(Waker) -> Result<Box<dyn NetBackend>>,
    ) -> Result<Box<dyn NetBackend>> {
        let waker = self.waker(service);
        if self.is_open {
            return open(waker);
        }
        let Taped { gate, backend, .. } = self.open(|| open(waker))?;
        let facts = self.fact(|| Ok(backend.as_ref().is_some_and(|network| network.takes_offloads())))?;
        Ok(Box::new(Taped { gate, backend, facts }))
    }

    pub fn share(self: &Arc<Self>, open: impl FnOnce() -> Result<Box<dyn Server>>) -> Result<Box<dyn Server>> {
        if self.is_open { open() } else { Ok(Box::new(self.open(open)?)) }
    }

    pub fn random(self: &Arc<Self>, open: impl FnOnce() -> Result<Box<dyn Entropy>>) -> Result<Box<dyn Entropy>> {
        if self.is_open { open() } else { Ok(Box::new(self.open(open)?)) }
    }

    /// `load` fills these spans of RAM. The answer is each one's address, length and bytes.
    pub fn boot_images(
        &self,
        ram: &Ram,
        spans: Vec<Range<u64>>,
        load: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if self.is_replaying {
            self.recall(Question::BootImages, |mut rest| {
                while let Some((header, after)) = rest.split_at_checked(16) {
                    let bytes;
                    (bytes, rest) = after.split_at_checked(word(&header[8..]) as usize)?;
                    ram.write(PhysAddr(word(&header[..8])), bytes).ok()?;
                }
                Some(())
            });
            return Ok(());
        }
        load()?;
        self.note(Question::BootImages, |answer| {
            for Range { start, end } in spans {
                let mut bytes = vec![0; (end - start) as usize];
                ram.read(PhysAddr(start), &mut bytes).expect("the images are in RAM");
                answer.extend([start, end - start].map(u64::to_le_bytes).as_flattened());
                answer.append(&mut bytes);
            }
        });
        Ok(())
    }

    /// Answers the call that has just stopped the hart. Returns false if the hart waits for input.
    pub fn semihosting(&self, semihosting: &Semihosting, hart: &mut Hart) -> bool {
        let (is_new, is_recording) = (self.is_new_output(), self.is_recording());
        let effect = self.ask(Question::Semihosting, || Some(semihosting.call(hart, is_recording)));
        if let Some(effect) = effect.as_ref().filter(|_| self.is_replaying) {
            semihosting.repeat(hart, effect, is_new);
        }
        effect.is_none_or(|effect| !effect.is_waiting)
    }
}

fn append(bytes: &mut Vec<u8>, buffer: Buffer) {
    let start = bytes.len();
    bytes.resize(start + buffer.len() as usize, 0);
    buffer.copy_to(&mut bytes[start..]);
}

/// Whether a disk's failure reaches the guest. Otherwise the device tries again.
fn is_final(error: &io::Error) -> bool {
    error.kind() != TRY_AGAIN
}

fn failed(is_final: bool) -> io::Error {
    if is_final { io::Error::other("it failed when it was recorded") } else { TRY_AGAIN.into() }
}

impl<B: Stateful + ?Sized, F> Stateful for Taped<B, F> {
    fn save(&mut self, saver: &mut Saver) -> Result<Value> {
        self.backend.as_mut().context("a replay has no disks or folders to save")?.save(saver)
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> Result<()> {
        self.backend.as_mut().context("a replay has no disks or folders to restore")?.restore(value, loader)
    }
}

impl Taped<dyn Storage, Properties> {
    fn change(&mut self, change: impl FnOnce(&mut dyn Storage) -> io::Result<()>) -> io::Result<()> {
        let mut outcome = Ok(());
        let failure = self.gate.ask(Question::DiskChange, || {
            outcome = change(self.backend.as_deref_mut()?);
            outcome.as_ref().err().map(is_final)
        });
        outcome.and(failure.map_or(Ok(()), |is_final| Err(failed(is_final))))
    }
}

impl Storage for Taped<dyn Storage, Properties> {
    fn properties(&self) -> Properties {
        self.facts
    }

    /// The answer is the data, or after a failure one byte that tells whether it was final.
    fn read(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        let Some(disk) = &mut self.backend else {
            let understand = |data: &[u8]| match *data {
                [is_final] => Some(Err(failed(is_final != 0))),
                _ => (data.len() as u64 == buffer.len()).then(|| buffer.copy_from(data)).map(Ok),
            };
            return self.gate.recall(Question::DiskRead, understand).unwrap_or_else(|| Err(failed(true)));
        };
        let outcome = disk.read(offset, buffer);
        self.gate.note(Question::DiskRead, |bytes| match &outcome {
            Ok(()) => append(bytes, buffer),
            Err(error) => bytes.push(is_final(error).into()),
        });
        outcome
    }

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.change(|disk| disk.write(offset, buffer))
    }

    fn write_zeroes(&mut self, offset: u64, len: u64, unmap: bool) -> io::Result<()> {
        self.change(|disk| disk.write_zeroes(offset, len, unmap))
    }

    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.change(|disk| disk.discard(offset, len))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.change(|disk| disk.flush())
    }

    fn settle(&mut self) -> io::Result<()> {
        self.backend.as_mut().map_or(Ok(()), |disk| disk.settle())
    }

    fn changes(&self) -> Option<Vec<Range<u64>>> {
        self.backend.as_ref()?.changes()
    }
}

impl NetBackend for Taped<dyn NetBackend, bool> {
    fn set_waker(&mut self, waker: Waker) {
        let waker = self.gate.waker(waker);
        self.backend.iter_mut().for_each(|network| network.set_waker(waker.clone()));
    }

    fn takes_offloads(&self) -> bool {
        self.facts
    }

    fn set_guest_offloads(&mut self, offloads: GuestOffloads) {
        self.backend.iter_mut().for_each(|network| network.set_guest_offloads(offloads));
    }

    fn send(&mut self, frame: &[u8], offload: Offload) {
        self.backend.iter_mut().for_each(|network| network.send(frame, offload));
    }

    /// The answer is the offload, and then the frame.
    fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
        let Some(network) = &mut self.backend else {
            return self.gate.recall(Question::Frame, |mut bytes| {
                if bytes.is_empty() {
                    return Some(None);
                }
                let offload = ciborium::from_reader(&mut bytes).ok()?;
                buffer.get_mut(..bytes.len())?.copy_from_slice(bytes);
                Some(Some((bytes.len(), offload)))
            })?;
        };
        let received = network.receive(buffer);
        self.gate.note(Question::Frame, |bytes| {
            if let Some((len, offload)) = received {
                ciborium::into_writer(&offload, &mut *bytes).expect("memory takes any value");
                bytes.extend(&buffer[..len]);
            }
        });
        received
    }
}

impl Server for Taped<dyn Server> {
    fn serve(&mut self, request: Buffer, mut reply: Buffer) -> usize {
        let Some(server) = &mut self.backend else {
            let understand = |bytes: &[u8]| {
                (bytes.len() as u64 <= reply.len()).then(|| reply.take(bytes.len() as u64).copy_from(bytes))?;
                Some(bytes.len())
            };
            return self.gate.recall(Question::ShareReply, understand).unwrap_or(0);
        };
        let len = server.serve(request, reply);
        self.gate.note(Question::ShareReply, |bytes| append(bytes, reply.take(len as u64)));
        len
    }

    fn reset(&mut self) {
        self.backend.iter_mut().for_each(|server| server.reset());
    }
}

impl Entropy for Taped<dyn Entropy> {
    fn fill(&mut self, bytes: &mut [u8]) -> usize {
        let Some(source) = &mut self.backend else {
            let understand = |recorded: &[u8]| {
                bytes.get_mut(..recorded.len())?.copy_from_slice(recorded);
                Some(recorded.len())
            };
            return self.gate.recall(Question::Random, understand).unwrap_or(0);
        };
        let len = source.fill(bytes);
        self.gate.note(Question::Random, |recorded| recorded.extend(&bytes[..len]));
        len
    }
}
