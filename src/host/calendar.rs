//! Dates, and the host's time zone.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What a guest's real-time clock shows at power-on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base {
    #[default]
    Utc,
    Local,
    /// This long after the start of 1970.
    At(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    pub base: Base,
    pub runs_while_paused: bool,
}

impl Base {
    /// Reads `2006-06-17` or `2006-06-17T16:01:21`. The date must suit a count of nanoseconds since 1970.
    pub fn from_date(text: &str) -> Option<Self> {
        let format = if text.contains('T') { c"%Y-%m-%dT%H:%M:%S" } else { c"%Y-%m-%d" };
        let text = CString::new(text).ok()?;
        // SAFETY: all zeros is a valid `tm`, both strings end in a zero, and `end` points into the first.
        let seconds = unsafe {
            let mut time: libc::tm = std::mem::zeroed();
            let end = libc::strptime(text.as_ptr(), format.as_ptr(), &mut time);
            let (day, seconds) = (time.tm_mday, libc::timegm(&mut time));
            // `timegm` moves a day that the month lacks into the next.
            (!end.is_null() && *end == 0 && time.tm_mday == day).then_some(seconds)?
        };
        seconds.checked_mul(1_000_000_000)?;
        Some(Self::At(Duration::from_secs(seconds.try_into().ok()?)))
    }

    /// The time since the start of 1970 that it stands for now.
    pub fn now(self) -> Duration {
        let utc = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        match self {
            Self::Utc => utc,
            Self::At(time) => time,
            Self::Local => {
                // SAFETY: all zeros is a valid `tm`, which the call only fills in.
                let offset = unsafe {
                    let mut time: libc::tm = std::mem::zeroed();
                    libc::localtime_r(&(utc.as_secs() as _), &mut time);
                    time.tm_gmtoff
                };
                Duration::new(utc.as_secs().saturating_add_signed(offset), utc.subsec_nanos())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_exact_or_refused() {
        for (text, seconds) in
            [("1970-01-01", 0), ("2006-06-17T16:01:21", 1_150_560_081), ("2024-02-29", 1_709_164_800)]
        {
            assert_eq!(Base::from_date(text), Some(Base::At(Duration::from_secs(seconds))), "{text}");
        }
        for text in ["", "1969-12-31", "2023-02-29", "2006-06-17T25:00:00", "2006-06-17 ", "2263-01-01"] {
            assert_eq!(Base::from_date(text), None, "{text}");
        }
    }
}
