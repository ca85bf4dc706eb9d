//! `hostfwd` rules, in QEMU's syntax. Unlike in QEMU, no host address means loopback.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::net::NetError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Where a rule listens: `[tcp|udp]:[HOSTADDR]:HOSTPORT`. Port 0 lets the host choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostPort {
    pub protocol: Protocol,
    pub address: SocketAddrV4,
}

/// `[tcp|udp]:[HOSTADDR]:HOSTPORT-[GUESTADDR]:GUESTPORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostForward {
    pub host: HostPort,
    /// By default the first address that DHCP leases.
    pub guest_address: Option<Ipv4Addr>,
    pub guest_port: u16,
}

const RULE: NetError =
    NetError::Syntax("expected [tcp|udp]:[HOSTADDR]:HOSTPORT-[GUESTADDR]:GUESTPORT, such as tcp::2222-:22");

/// Reads `[ADDRESS]:PORT`.
fn endpoint(text: &str) -> Result<(Option<Ipv4Addr>, u16), NetError> {
    let (address, port) = text.split_once(':').ok_or(RULE)?;
    let address = (!address.is_empty()).then(|| address.parse()).transpose();
    Ok((
        address.map_err(|_| NetError::Syntax("an address must be empty or four numbers, such as 127.0.0.1"))?,
        port.parse().map_err(|_| NetError::Syntax("a port must be a number up to 65535"))?,
    ))
}

impl FromStr for HostPort {
    type Err = NetError;

    fn from_str(text: &str) -> Result<Self, NetError> {
        let (protocol, rest) = match text.split_once(':').ok_or(RULE)? {
            ("" | "tcp", rest) => (Protocol::Tcp, rest),
            ("udp", rest) => (Protocol::Udp, rest),
            _ => return Err(NetError::Syntax("the protocol must be tcp or udp, as in tcp::2222-:22")),
        };
        let (address, port) = endpoint(rest)?;
        Ok(Self { protocol, address: SocketAddrV4::new(address.unwrap_or(Ipv4Addr::LOCALHOST), port) })
    }
}

impl FromStr for HostForward {
    type Err = NetError;

    fn from_str(text: &str) -> Result<Self, NetError> {
        let (host, guest) = text.split_once('-').ok_or(RULE)?;
        match (host.parse()?, endpoint(guest)?) {
            (_, (_, 0)) => Err(NetError::Syntax("the guest's port cannot be 0")),
            (host, (address, guest_port)) => {
                Ok(Self { host, guest_address: address.filter(|address| !address.is_unspecified()), guest_port })
            }
        }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", if self.protocol == Protocol::Tcp { "tcp" } else { "udp" }, self.address)
    }
}

impl fmt::Display for HostForward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.guest_address.map(|address| address.to_string()).unwrap_or_default();
        write!(f, "{}-{address}:{}", self.host, self.guest_port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_listens_on_loopback_unless_it_says_otherwise() {
        for (text, meaning) in [
            ("tcp::2222-:22", "tcp:127.0.0.1:2222-:22"),
            ("::0-0.0.0.0:22", "tcp:127.0.0.1:0-:22"),
            ("udp:0.0.0.0:53-10.0.2.16:5353", "udp:0.0.0.0:53-10.0.2.16:5353"),
        ] {
            assert_eq!(text.parse::<HostForward>().unwrap().to_string(), meaning);
        }
    }

    #[test]
    fn a_wrong_rule_is_told_what_is_wrong() {
        for (text, hint) in [
            ("", "expected"),
            ("tcp::2222", "expected"),
            ("tcp:2222-:22", "expected"),
            ("tcp::2222-22", "expected"),
            ("sctp::1-:1", "protocol"),
            ("tcp:localhost:1-:1", "address"),
            ("tcp::65536-:22", "port"),
            ("tcp::1-:0", "port"),
        ] {
            assert!(text.parse::<HostForward>().unwrap_err().to_string().contains(hint), "{text}");
        }
    }
}
