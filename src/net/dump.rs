//! `-object filter-dump`: writes a network's frames to a pcap file.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GuestOffloads, MAX_FRAME, NetBackend, NetError, Offload};
use crate::host::Waker;
use crate::host::clock::Clock;
use crate::host::output::Output;

const MAGIC: u32 = 0xa1b2_c3d4;
/// 2.4, as two 16-bit numbers.
const VERSION: u32 = 4 << 16 | 2;
const LINKTYPE_ETHERNET: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DumpOptions {
    #[serde(with = "crate::state::path")]
    pub path: PathBuf,
    /// The most bytes kept of each frame.
    pub max_len: u32,
    pub from_guest: bool,
    pub to_guest: bool,
}

/// It takes no offloads, so that the capture has the frames that a cable would carry.
pub struct Dump {
    network: Box<dyn NetBackend>,
    options: DumpOptions,
    /// `None` after an error.
    file: Option<Output>,
    clock: Arc<Clock>,
}

impl Dump {
    pub fn new(network: Box<dyn NetBackend>, options: &DumpOptions, clock: Arc<Clock>) -> Result<Self, NetError> {
        let header = [MAGIC, VERSION, 0, 0, options.max_len, LINKTYPE_ETHERNET].map(u32::to_le_bytes);
        let file =
            Output::create(&options.path).and_then(|mut file| file.write_all(header.as_flattened()).map(|()| file));
        let file = file.map_err(|error| NetError::option("filter-dump,file", options.path.display(), error))?;
        Ok(Self { network, options: options.clone(), file: Some(file), clock })
    }

    /// Each frame is written at once, so that the file can be followed, and is whole however the process ends.
    fn record(&mut self, frame: &[u8]) {
        let (micros, kept) = (self.clock.calendar_nanos() / 1000, frame.len().min(self.options.max_len as usize));
        let header = [micros / 1_000_000, micros % 1_000_000, kept as u64, frame.len() as u64];
        let record = [header.map(|field| (field as u32).to_le_bytes()).as_flattened(), &frame[..kept]].concat();
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(&record)) {
            tracing::warn!("-object filter-dump: {}: {error}; the capture ends here", self.options.path.display());
            self.file = None;
        }
    }
}

impl NetBackend for Dump {
    fn set_waker(&mut self, waker: Waker) {
        self.network.set_waker(waker);
    }

    fn takes_offloads(&self) -> bool {
        false
    }

    fn set_guest_offloads(&mut self, _offloads: GuestOffloads) {}

    fn send(&mut self, frame: &[u8], offload: Offload) {
        if self.options.from_guest {
            self.record(frame);
        }
        self.network.send(frame, offload);
    }

    fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
        let (len, offload) = self.network.receive(buffer)?;
        if self.options.to_guest {
            self.record(&buffer[..len]);
        }
        Some((len, offload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::UserNet;

    #[test]
    fn a_capture_has_the_chosen_frames_cut_to_length() {
        let (card, ip) = ([2; 6], [10, 0, 2, 15]);
        let arp =
            [&[0xff; 6][..], &card, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &card, &ip, &[0; 6], &[10, 0, 2, 2]].concat();
        for (from_guest, destinations) in [(true, vec![[0xff; 6], card]), (false, vec![card])] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let options = DumpOptions { path: file.path().into(), max_len: 6, from_guest, to_guest: true };
            let mut dump =
                Dump::new(Box::new(UserNet::open(&Default::default()).unwrap()), &options, Arc::default()).unwrap();
            dump.send(&arp, Offload::default());
            assert_eq!(dump.receive(&mut [0; MAX_FRAME]).unwrap().0, 42);
            let capture = std::fs::read(file.path()).unwrap();
            assert_eq!(capture[..24], *b"\xd4\xc3\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\x06\0\0\0\x01\0\0\0");
            let records: Vec<_> = capture[24..].chunks(22).map(|record| record[8..].to_vec()).collect();
            let expected: Vec<_> =
                destinations.iter().map(|to| [&[6, 0, 0, 0, 42, 0, 0, 0][..], to].concat()).collect();
            assert_eq!(records, expected);
        }
    }
}
