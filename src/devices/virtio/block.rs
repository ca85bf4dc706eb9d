//! The block device (section 5.2). Data moves straight between the disk and the driver's buffers.

use std::io;
use std::mem::offset_of;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::pacer::{BUDGET, Served};
use super::{Chain, DriverError, MAX_QUEUE_SIZE, Pacer, Queues, Reader, VirtioDevice, Writer, feature_mask};
use crate::block::{Buffer, Properties, SECTOR_SIZE, Storage, TRY_AGAIN};
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const FEATURES: u64 =
    feature_mask(&[VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_BLK_SIZE, VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_CONFIG_WCE]);
const WRITABLE_FEATURES: u64 = feature_mask(&[VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_WRITE_ZEROES]);

/// The legacy interface's other number for a flush.
const T_FLUSH_OUT: u32 = 5;

/// The longest chain, less the header and the status. Linux cuts scattered requests at this many pages.
const SEG_MAX: u32 = MAX_QUEUE_SIZE as u32 - 2;
/// The most that one request may discard or zero, which bounds how long it holds the hart: 1 GiB.
const MAX_CLEARED_SECTORS: u32 = 1 << 21;
/// What a flush counts for in the pacer's budget.
const FLUSH_COST: u64 = BUDGET / 64;

/// Why a request failed.
enum Failure {
    /// The driver's mistake, in words.
    Invalid(&'static str),
    Unsupported,
    /// The disk has told the user.
    Host,
    /// The disk has paused the machine.
    Paused,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == TRY_AGAIN { Self::Paused } else { Self::Host }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct State {
    /// The configuration field. It counts only if the driver can flush.
    writeback: bool,
    driver_flushes: bool,
}

impl State {
    fn new(disk: Properties) -> Self {
        Self { writeback: !disk.write_through, driver_flushes: false }
    }

    fn caches_writes(&self) -> bool {
        self.writeback && self.driver_flushes
    }
}

pub struct VirtioBlock {
    drive: Drive,
    pacer: Pacer,
    /// Follows from the driver's features, so it is not saved.
    is_modern: bool,
}

/// What carries out requests.
struct Drive {
    state: State,
    disk: Box<dyn Storage>,
    properties: Properties,
    serial: Vec<u8>,
    /// The work that the present request has taken.
    cost: u64,
}

impl VirtioBlock {
    /// The guest sees the first 20 bytes of `serial`.
    pub fn new(disk: Box<dyn Storage>, serial: &str, pacer: Pacer) -> Self {
        let (properties, serial) = (disk.properties(), serial.bytes().take(VIRTIO_BLK_ID_BYTES as usize).collect());
        let drive = Drive { state: State::new(properties), disk, properties, serial, cost: 0 };
        Self { drive, pacer, is_modern: false }
    }
}

impl Drive {
    /// Carries out a request. All of its writable bytes are written, whatever the outcome.
    fn serve(&mut self, Chain { reader, writer, .. }: &mut Chain<'_>) -> Result<Served, DriverError> {
        let written = writer.len();
        self.cost = (reader.len() + written) as u64;
        let (Some([kind, sector]), 1..) = (reader.get_obj::<[u64; 2]>(), writer.len()) else {
            return Err(DriverError::Malformed("a block request lacks its header or its status byte"));
        };
        // Legacy drivers may ask for a barrier. Requests are served in order anyway.
        let (kind, sector) = (u64::from_le(kind) as u32 & !VIRTIO_BLK_T_BARRIER, u64::from_le(sector));
        let mut answer = writer.split_to(writer.len() - 1);
        let outcome = match kind {
            VIRTIO_BLK_T_IN => self.read(sector, &answer),
            VIRTIO_BLK_T_OUT => self.change(|device| device.write(sector, reader)),
            VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES => self.change(|device| device.clear(kind, reader)),
            VIRTIO_BLK_T_FLUSH | T_FLUSH_OUT => self.flush(),
            VIRTIO_BLK_T_GET_ID => {
                answer.put(&self.serial);
                Ok(())
            }
            _ => Err(Failure::Unsupported),
        };
        if kind != VIRTIO_BLK_T_IN || outcome.is_err() {
            Buffer::filling(answer.slices(), |rest| rest.zero());
        }
        let status = match outcome {
            Ok(()) => VIRTIO_BLK_S_OK,
            Err(Failure::Paused) => return Ok(Served::NotYet),
            Err(Failure::Host) => VIRTIO_BLK_S_IOERR,
            Err(Failure::Invalid(mistake)) => {
                guest_error!("virtio-blk: a request of type {kind} {mistake}");
                VIRTIO_BLK_S_IOERR
            }
            Err(Failure::Unsupported) => {
                guest_error!("virtio-blk: a request of type {kind} is unknown, or has unknown flags or many segments");
                VIRTIO_BLK_S_UNSUPP
            }
        };
        writer.put(&[status as u8]);
        Ok(Served::Done { written, cost: self.cost })
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.cost += FLUSH_COST;
        Ok(self.disk.flush()?)
    }

    /// Where `len` bytes from `sector` start on the disk.
    fn offset(&self, sector: u64, len: u64) -> Result<u64, Failure> {
        let offset = sector.saturating_mul(SECTOR_SIZE);
        if !len.is_multiple_of(SECTOR_SIZE) {
            Err(Failure::Invalid("is not for whole sectors"))
        } else if offset.saturating_add(len) > self.properties.size {
            Err(Failure::Invalid("goes past the end of the disk"))
        } else {
            Ok(offset)
        }
    }

    fn read(&mut self, sector: u64, data: &Writer<'_>) -> Result<(), Failure> {
        let offset = self.offset(sector, data.len() as u64)?;
        Ok(Buffer::filling(data.slices(), |buffer| self.disk.read(offset, buffer))?)
    }

    /// Runs a request that changes the disk, and makes it durable unless the driver will.
    fn change(&mut self, request: impl FnOnce(&mut Self) -> Result<(), Failure>) -> Result<(), Failure> {
        if self.properties.read_only {
            return Err(Failure::Invalid("would change a read-only disk"));
        }
        request(self)?;
        if self.state.caches_writes() { Ok(()) } else { self.flush() }
    }

    fn write(&mut self, sector: u64, data: &Reader<'_>) -> Result<(), Failure> {
        let offset = self.offset(sector, data.len() as u64)?;
        Ok(Buffer::reading(data.slices(), |buffer| self.disk.write(offset, buffer))?)
    }

    /// Discards or zeroes the one segment that a request may have.
    fn clear(&mut self, kind: u32, data: &mut Reader<'_>) -> Result<(), Failure> {
        let segment = data.get_obj::<[u32; 4]>().ok_or(Failure::Invalid("lacks its segment"))?;
        let [sector_low, sector_high, num_sectors, flags] = segment.map(u32::from_le);
        let known_flags = if kind == VIRTIO_BLK_T_DISCARD { 0 } else { VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP };
        if flags & !known_flags != 0 || !data.is_empty() {
            return Err(Failure::Unsupported);
        } else if num_sectors > MAX_CLEARED_SECTORS {
            return Err(Failure::Invalid("has more sectors than the configuration allows"));
        }
        let len = u64::from(num_sectors) * SECTOR_SIZE;
        let offset = self.offset(u64::from(sector_high) << 32 | u64::from(sector_low), len)?;
        self.cost += len;
        Ok(match kind {
            VIRTIO_BLK_T_DISCARD => self.disk.discard(offset, len),
            _ => self.disk.write_zeroes(offset, len, flags != 0),
        }?)
    }
}

impl VirtioDevice for VirtioBlock {
    fn id(&self) -> u32 {
        VIRTIO_ID_BLOCK
    }

    fn features(&self) -> u64 {
        FEATURES | if self.drive.properties.read_only { feature_mask(&[VIRTIO_BLK_F_RO]) } else { WRITABLE_FEATURES }
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn config(&self) -> Vec<u8> {
        let mut config = vec![0; offset_of!(virtio_blk_config, max_secure_erase_sectors)];
        let capacity = self.drive.properties.size / SECTOR_SIZE;
        // A legacy driver may read the field before it gives its features, so they must not change it.
        let writeback = if self.is_modern { self.drive.state.caches_writes() } else { self.drive.state.writeback };
        for (offset, len, value) in [
            (offset_of!(virtio_blk_config, capacity), 8, capacity),
            (offset_of!(virtio_blk_config, seg_max), 4, SEG_MAX.into()),
            (offset_of!(virtio_blk_config, blk_size), 4, SECTOR_SIZE),
            (offset_of!(virtio_blk_config, wce), 1, writeback.into()),
            (offset_of!(virtio_blk_config, num_queues), 2, 1),
            (offset_of!(virtio_blk_config, max_discard_sectors), 4, MAX_CLEARED_SECTORS.into()),
            (offset_of!(virtio_blk_config, max_discard_seg), 4, 1),
            (offset_of!(virtio_blk_config, discard_sector_alignment), 4, 1),
            (offset_of!(virtio_blk_config, max_write_zeroes_sectors), 4, MAX_CLEARED_SECTORS.into()),
            (offset_of!(virtio_blk_config, max_write_zeroes_seg), 4, 1),
            (offset_of!(virtio_blk_config, write_zeroes_may_unmap), 1, 1),
        ] {
            config[offset..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
        }
        config
    }

    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(&byte) = offset_of!(virtio_blk_config, wce).checked_sub(offset).and_then(|at| bytes.get(at)) {
            self.drive.state.writeback = byte != 0;
        }
    }

    fn set_features(&mut self, features: u64) {
        self.drive.state.driver_flushes = features & feature_mask(&[VIRTIO_BLK_F_FLUSH]) != 0;
        self.is_modern = features & feature_mask(&[VIRTIO_F_VERSION_1]) != 0;
    }

    fn notify(&mut self, queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        self.pacer.run(queue, queues, |chain| self.drive.serve(chain))
    }

    fn service(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        if self.pacer.is_due() { self.notify(0, queues) } else { Ok(()) }
    }

    fn reset(&mut self) {
        self.drive.state = State::new(self.drive.properties);
        self.is_modern = false;
        self.pacer.reset();
    }

    fn flush(&mut self) -> io::Result<()> {
        self.drive.disk.settle()
    }
}

impl Stateful for VirtioBlock {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        let Drive { state, disk, .. } = &mut self.drive;
        Ok(state::record([("cache", state::encode(state)?), ("disk", saver.backend(&mut **disk)?), self.pacer.save()?]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        self.drive.state = state::get(value, "cache")?;
        self.pacer.restore(value)?;
        loader.backend(&mut *self.drive.disk, state::field(value, "disk")?)
    }
}

#[cfg(test)]
mod tests;
