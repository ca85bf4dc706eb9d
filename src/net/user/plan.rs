//! The network's addresses, and the one place that decides where on the host the guest may reach.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use super::{Subnet, UserOptions};
use crate::net::NetError;

pub const DNS_PORT: u16 = 53;

/// The two ends of a TCP connection or UDP flow, as the guest sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    pub guest: SocketAddrV4,
    pub remote: SocketAddrV4,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub net: Subnet,
    pub gateway: Ipv4Addr,
    pub dns: Ipv4Addr,
    pub dhcp_start: Ipv4Addr,
    pub restrict: bool,
    resolver: Option<SocketAddr>,
}

impl Plan {
    pub fn new(options: &UserOptions) -> Result<Self, NetError> {
        let UserOptions { net, restrict, resolver, .. } = *options;
        let gateway = options.host.unwrap_or(net.with_host_bits([0, 0, 2, 2]));
        let dns = options.dns.unwrap_or(net.with_host_bits([0, 0, 2, 3]));
        let dhcp_start = options.dhcpstart.unwrap_or(net.with_host_bits([0, 0, 2, 15]));
        if !is_routable(gateway) && net.contains(gateway) {
            return Err(NetError::option("net", net, "these addresses are reserved; try 10.0.2.0/24"));
        }
        let outside = format!("a machine in the network {net} cannot have this address; change it or net=");
        let taken = "host=, dns= and dhcpstart= need three different addresses";
        let problem = match () {
            () if !net.has_host(gateway) => ("host", gateway, &*outside),
            () if !net.has_host(dhcp_start) => ("dhcpstart", dhcp_start, &*outside),
            // The name server may be outside: the guest then reaches it through the gateway.
            () if !net.has_host(dns) && (net.contains(dns) || !is_routable(dns)) => ("dns", dns, &*outside),
            () if dns == gateway => ("dns", dns, taken),
            () if dhcp_start == gateway || dhcp_start == dns => ("dhcpstart", dhcp_start, taken),
            () => return Ok(Self { net, gateway, dns, dhcp_start, restrict, resolver }),
        };
        Err(NetError::option(problem.0, problem.1, problem.2))
    }

    /// Whether the network itself answers at this address.
    pub fn is_ours(&self, address: Ipv4Addr) -> bool {
        address == self.gateway || address == self.dns
    }

    /// Whether a guest can have this address.
    pub fn is_guest(&self, address: Ipv4Addr) -> bool {
        self.net.has_host(address) && !self.is_ours(address)
    }

    /// Whether a packet for this address is for us to answer, pass on or refuse, and not for another guest or for all.
    pub fn is_for_router(&self, address: Ipv4Addr) -> bool {
        self.is_ours(address) || is_routable(address) && !self.net.contains(address)
    }

    /// The host's address for what the guest calls `remote`, if the guest may reach it.
    pub fn route(&self, remote: SocketAddrV4) -> Option<SocketAddr> {
        match *remote.ip() {
            address if self.restrict || remote.port() == 0 || !self.is_for_router(address) => None,
            address if address == self.gateway => Some((Ipv4Addr::LOCALHOST, remote.port()).into()),
            address if address != self.dns => Some(remote.into()),
            _ if remote.port() != DNS_PORT => None,
            // Read each time, as a laptop changes networks under a running guest.
            _ => self.resolver.or_else(|| Some(name_server(&std::fs::read("/etc/resolv.conf").unwrap_or_default()))),
        }
    }

    /// What the guest sees as the address of a forwarded port's client: its own, if the guest's answer can get there.
    pub fn disguise(&self, client: SocketAddr) -> SocketAddrV4 {
        match client {
            SocketAddr::V4(client) if !self.restrict && self.is_for_router(*client.ip()) => client,
            _ => SocketAddrV4::new(self.gateway, client.port()),
        }
    }
}

/// Whether this names one machine, and the same one for the guest as for the host.
pub fn is_routable(address: Ipv4Addr) -> bool {
    !matches!(address.octets()[0], 0 | 127 | 224..)
}

/// The first name server of a resolv.conf. With none it is the local machine, as resolv.conf(5) has it.
fn name_server(configuration: &[u8]) -> SocketAddr {
    let first = String::from_utf8_lossy(configuration)
        .lines()
        .find_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse::<IpAddr>().ok());
    SocketAddr::new(first.unwrap_or(Ipv4Addr::LOCALHOST.into()), DNS_PORT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gateway_leads_to_the_hosts_loopback() {
        let options = UserOptions { resolver: "127.0.0.1:5353".parse().ok(), ..UserOptions::default() };
        let open = Plan::new(&options).unwrap();
        let restricted = Plan::new(&UserOptions { restrict: true, ..options }).unwrap();
        for (remote, host) in [
            ("10.0.2.2:80", "127.0.0.1:80"),
            ("10.0.2.3:53", "127.0.0.1:5353"),
            ("192.0.2.1:80", "192.0.2.1:80"),
            ("10.0.2.3:80", ""),
            ("10.0.2.4:80", ""),
            ("10.0.2.255:80", ""),
            ("10.0.2.2:0", ""),
            ("127.0.0.1:80", ""),
            ("0.0.0.0:80", ""),
            ("224.0.0.1:80", ""),
            ("255.255.255.255:80", ""),
        ] {
            assert_eq!(open.route(remote.parse().unwrap()), host.parse().ok(), "{remote}");
            assert_eq!(restricted.route(remote.parse().unwrap()), None, "{remote}");
        }
        let client = "192.0.2.1:999".parse().unwrap();
        assert_eq!(open.disguise(client).to_string(), "192.0.2.1:999");
        assert_eq!(restricted.disguise(client).to_string(), "10.0.2.2:999");
    }

    #[test]
    fn the_first_usable_name_server_is_taken() {
        let text = b"# nameserver 192.0.2.1\nsearch a\nnameserver fe80::1%eth0\nnameserver\t2001:db8::1 # \xff\n";
        assert_eq!(name_server(text).to_string(), "[2001:db8::1]:53");
        assert_eq!(name_server(b"").to_string(), "127.0.0.1:53");
    }
}
