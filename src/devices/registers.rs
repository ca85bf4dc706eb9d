//! Values that a guest reaches a part at a time.

pub fn half(value: u64, high: bool) -> u32 {
    (if high { value >> 32 } else { value }) as u32
}

pub fn set_half(value: &mut u64, high: bool, new: u32) {
    let shift = if high { 32 } else { 0 };
    *value = *value & !(u64::from(u32::MAX) << shift) | u64::from(new) << shift;
}

/// The value of `size` bytes at `offset`, where those beyond the end read as `filler`.
pub fn little_endian(bytes: &[u8], offset: usize, size: usize, filler: u8) -> u64 {
    (offset..offset + size).rfold(0, |value, index| value << 8 | u64::from(*bytes.get(index).unwrap_or(&filler)))
}

/// The counterpart of [`little_endian`]. Bytes beyond the end are dropped.
pub fn overwrite(bytes: &mut [u8], offset: usize, size: usize, value: u64) {
    bytes.iter_mut().skip(offset).take(size).zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
}
