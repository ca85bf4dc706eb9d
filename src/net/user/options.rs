//! The options of `-netdev user`, under QEMU's names.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::HostForward;
use crate::net::NetError;

/// [`UserNet::open`](super::UserNet::open) checks these against each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserOptions {
    pub net: Subnet,
    /// The gateway, which also stands for the host's loopback address. By default `x.x.2.2`, as far as `net` allows.
    pub host: Option<Ipv4Addr>,
    /// The name server that the guest sees. By default `x.x.2.3`.
    pub dns: Option<Ipv4Addr>,
    /// The first address that DHCP leases. By default `x.x.2.15`.
    pub dhcpstart: Option<Ipv4Addr>,
    /// Where queries to `dns` go. By default the first name server in /etc/resolv.conf at the time of the query.
    pub resolver: Option<SocketAddr>,
    /// Nothing leaves the guest but answers to `hostfwd`.
    pub restrict: bool,
    pub hostfwd: Vec<HostForward>,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    pub dnssearch: Vec<String>,
    /// The folder that the gateway serves over TFTP.
    #[serde(with = "crate::state::path")]
    pub tftp: Option<PathBuf>,
    pub tftp_server_name: Option<String>,
    pub bootfile: Option<String>,
}

/// A range of IPv4 addresses, written `ADDRESS`, `ADDRESS/BITS` or `ADDRESS/MASK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    base: Ipv4Addr,
    mask: Ipv4Addr,
}

impl Subnet {
    pub(super) fn mask(self) -> Ipv4Addr {
        self.mask
    }

    pub(super) fn contains(self, address: Ipv4Addr) -> bool {
        address & self.mask == self.base
    }

    /// Whether a machine can have this address: it is inside, and neither the first nor the last.
    pub(super) fn has_host(self, address: Ipv4Addr) -> bool {
        self.contains(address) && address != self.base && address != self.base | !self.mask
    }

    /// The address inside whose free bits are those of `pattern`.
    pub(super) fn with_host_bits(self, pattern: [u8; 4]) -> Ipv4Addr {
        self.base | Ipv4Addr::from(pattern) & !self.mask
    }
}

impl Default for Subnet {
    fn default() -> Self {
        Self { base: Ipv4Addr::new(10, 0, 2, 0), mask: Ipv4Addr::new(255, 255, 255, 0) }
    }
}

impl FromStr for Subnet {
    type Err = NetError;

    fn from_str(text: &str) -> Result<Self, NetError> {
        let (address, size) = text.split_once('/').map_or((text, None), |(address, size)| (address, Some(size)));
        let address: Ipv4Addr =
            address.parse().map_err(|_| NetError::Syntax("expected ADDRESS[/MASK], such as 10.0.2.0/24"))?;
        let bits = match size.map(|size| size.parse().map(Ipv4Addr::to_bits).map_err(|_| size.parse().ok())) {
            Some(Ok(mask)) => Some(mask.leading_ones()).filter(|&bits| bits == mask.count_ones()),
            Some(Err(bits)) => bits,
            // As in QEMU: the whole reserved block if there is one, or else the address's class.
            None => Some(match address.octets() {
                [..128, ..] => 8,
                [172, 16..32, ..] => 12,
                [198, 18..20, ..] => 15,
                [..192, ..] | [192, 168, ..] => 16,
                _ => 24,
            }),
        };
        let bits = bits.filter(|bits| (4..=30).contains(bits));
        let bits =
            bits.ok_or(NetError::Syntax("the mask must have 4 to 30 leading bits, as /24 or /255.255.255.0 has"))?;
        let mask = Ipv4Addr::from(u32::MAX << (32 - bits));
        Ok(Self { base: address & mask, mask })
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.base, self.mask.to_bits().count_ones())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_has_three_spellings() {
        for (text, meaning) in [
            ("192.168.76.9/24", "192.168.76.0/24"),
            ("192.168.76.0/255.255.254.0", "192.168.76.0/23"),
            ("10.0.2.0", "10.0.0.0/8"),
            ("172.20.1.0", "172.16.0.0/12"),
            ("172.40.1.0", "172.40.0.0/16"),
            ("192.168.76.0", "192.168.0.0/16"),
            ("192.0.2.0", "192.0.2.0/24"),
        ] {
            assert_eq!(text.parse::<Subnet>().unwrap().to_string(), meaning);
        }
        for wrong in ["", "10.0.2", "10.0.2.0/", "10.0.2.0/0", "10.0.2.0/32", "10.0.2.0/255.0.255.0", "10.0.2.0/x"] {
            assert!(wrong.parse::<Subnet>().is_err(), "{wrong}");
        }
    }
}
