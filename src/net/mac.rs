//! The address of a network card.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::NetError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// The default for a machine's card number `index`, counting from 0.
    pub fn nth(index: u8) -> Self {
        Self([0x52, 0x54, 0x00, 0x12, 0x34, 0x56u8.wrapping_add(index)])
    }

    /// Whether this is all zeros, which QEMU takes as a request for the default.
    pub fn is_unset(self) -> bool {
        self.0 == [0; 6]
    }
}

impl Default for MacAddress {
    fn default() -> Self {
        Self::nth(0)
    }
}

impl FromStr for MacAddress {
    type Err = NetError;

    fn from_str(text: &str) -> Result<Self, NetError> {
        let octet = |digits: &str| u8::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
        let octets: Option<Vec<u8>> = text.split([':', '-']).map(octet).collect();
        match octets.and_then(|octets| <[u8; 6]>::try_from(octets).ok()) {
            None => Err(NetError::Syntax("expected six hexadecimal bytes, such as 52:54:00:12:34:56")),
            Some([first, ..]) if first & 1 != 0 => {
                Err(NetError::Syntax("this is a multicast address; a card's first byte must be even"))
            }
            Some(octets) => Ok(Self(octets)),
        }
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_as_it_prints() {
        assert_eq!(MacAddress::nth(1).to_string(), "52:54:00:12:34:57");
        assert_eq!("52-54-00-12-34-5A".parse::<MacAddress>().unwrap(), MacAddress::nth(4));
        assert!("00:00:00:00:00:00".parse::<MacAddress>().unwrap().is_unset());
        for wrong in ["", "52:54:00:12:34", "52:54:00:12:34:56:78", "52:54:00:12:34:5g", "53:54:00:12:34:56"] {
            assert!(wrong.parse::<MacAddress>().is_err(), "{wrong}");
        }
    }
}
