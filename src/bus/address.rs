//! Guest addresses. Physical and virtual ones have different types, so that they cannot be mixed up.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

pub const PAGE_SIZE: u64 = 4096;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            /// The start of the page that holds this address.
            pub const fn page(self) -> Self {
                Self(self.0 & !(PAGE_SIZE - 1))
            }

            /// The position within the page.
            pub const fn offset(self) -> u64 {
                self.0 & (PAGE_SIZE - 1)
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            /// Wraps, as a hart's address arithmetic does.
            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    };
}

address!(
    /// An address on the bus.
    PhysAddr
);
address!(
    /// An address before translation.
    VirtAddr
);
