//! The kernel's log, from the ring buffer that Linux has had since 5.10.

use super::text::printable;
use super::{Error, Kernel, Result};

/// A descriptor's state is in the top two bits of its number.
const NUMBER: u64 = u64::MAX >> 2;
const COMMITTED: u64 = 1;
const FINALIZED: u64 = 2;
/// Linux allows a buffer of 2 GiB. Of one with more records than this, only the last are read.
const RECORD_LIMIT: u64 = 1 << 20;
const TEXT_LIMIT: usize = 64 << 20;

impl Kernel {
    /// The log as `dmesg` prints it. It takes no lock, so it has what a hung kernel never got to print.
    pub fn log(&self) -> Result<String> {
        let ring = self.load(self.symbol("prb")?, 8)?;
        let get = |path: &str| self.get(ring, &format!("printk_ringbuffer.{path}"));
        let size =
            |path| Some(get(path)?).filter(|&bits| bits < 32).map(|bits| 1u64 << bits).ok_or(Error::Damaged("log"));
        let (count, data_size) = (size("desc_ring.count_bits")?, size("text_data_ring.size_bits")?);
        let (descriptors, infos, data) =
            (get("desc_ring.descs")?, get("desc_ring.infos")?, get("text_data_ring.data")?);
        let (head, tail) = (get("desc_ring.head_id")?, get("desc_ring.tail_id")?);
        let element = |array: u64, kind, index: u64| Ok(array.wrapping_add(self.field(kind)?.size.wrapping_mul(index)));

        let mut log = String::new();
        for age in (0..=(head.wrapping_sub(tail) & NUMBER).min(count - 1).min(RECORD_LIMIT)).rev() {
            let number = head.wrapping_sub(age) & NUMBER;
            let descriptor = element(descriptors, "prb_desc", number % count)?;
            let state = self.get(descriptor, "prb_desc.state_var")?;
            if state & NUMBER != number || !matches!(state >> 62, COMMITTED | FINALIZED) {
                continue;
            }
            let info = element(infos, "printk_info", number % count)?;
            let begin = self.get(descriptor, "prb_desc.text_blk_lpos.begin")?;
            let last = self.get(descriptor, "prb_desc.text_blk_lpos.next")?.wrapping_sub(1);
            // A block is the record's number and then its text. One that would cross the end is at the start instead.
            let block = if begin / data_size == last / data_size { begin % data_size } else { 0 };
            // An odd position marks a record with no text.
            let length = if begin & 1 == 0 { self.get(info, "printk_info.text_len")?.min(0xffff) } else { 0 };
            let text = self.bytes(data.wrapping_add(block + 8), length as usize)?;
            let micros = self.get(info, "printk_info.ts_nsec")? / 1000;
            for line in text.split(|&byte| byte == b'\n') {
                log += &format!("[{:5}.{:06}] {}\n", micros / 1_000_000, micros % 1_000_000, printable(line));
            }
            if log.len() > TEXT_LIMIT {
                return Ok(log + "(the rest is left out)\n");
            }
        }
        Ok(log)
    }
}
