//! 64-bit values that a guest reaches 32 bits at a time.

pub fn half(value: u64, high: bool) -> u32 {
    (if high { value >> 32 } else { value }) as u32
}

pub fn set_half(value: &mut u64, high: bool, new: u32) {
    let shift = if high { 32 } else { 0 };
    *value = *value & !(u64::from(u32::MAX) << shift) | u64::from(new) << shift;
}
