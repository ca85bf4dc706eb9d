//! The DHCP and BOOTP server (RFC 2131, with the options of RFC 2132).

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpOpCode, DhcpPacket, Error, EthernetAddress,
};

use super::UserOptions;
use super::link::{Link, UDP_MTU};
use super::plan::Plan;
use crate::net::NetError;

const SUBNET_MASK: u8 = 1;
const ROUTER: u8 = 3;
const NAME_SERVER: u8 = 6;
const HOST_NAME: u8 = 12;
const DOMAIN_NAME: u8 = 15;
const REQUESTED_ADDRESS: u8 = 50;
const LEASE_TIME: u8 = 51;
const MESSAGE_TYPE: u8 = 53;
const SERVER_IDENTIFIER: u8 = 54;
const TFTP_SERVER_NAME: u8 = 66;
const DOMAIN_SEARCH: u8 = 119;
const END: u8 = 255;

const MAGIC_COOKIE: u32 = 0x6382_5363;
/// Where the fields start that smoltcp does not set.
const SECS: usize = 8;
const SNAME: usize = 44;
const FILE: usize = 108;
const COOKIE: usize = 236;
const OPTIONS: usize = 240;
/// The size that every client must accept, and that some expect.
const MIN_REPLY: usize = 548;
/// What remains of one frame after the message type, the server, the lease time and the end.
const MAX_SETTINGS: usize = UDP_MTU - OPTIONS - 16;

const POOL_SIZE: u32 = 16;
const LEASE_SECONDS: u32 = 24 * 60 * 60;

pub struct Dhcp {
    plan: Plan,
    /// The options that every client gets.
    settings: Vec<u8>,
    bootfile: String,
    /// The pool. Free addresses come first, and then the others by when their clients last spoke.
    leases: VecDeque<(Ipv4Addr, Option<EthernetAddress>)>,
}

impl Dhcp {
    pub fn new(options: &UserOptions, plan: Plan) -> Result<Self, NetError> {
        let mut settings = Vec::new();
        put(&mut settings, SUBNET_MASK, &plan.net.mask().octets());
        if !plan.restrict {
            put(&mut settings, ROUTER, &plan.gateway.octets());
            put(&mut settings, NAME_SERVER, &plan.dns.octets());
        }
        put(&mut settings, HOST_NAME, text("hostname", &options.hostname, 255)?.as_bytes());
        put(&mut settings, DOMAIN_NAME, text("domainname", &options.domainname, 255)?.as_bytes());
        put(&mut settings, TFTP_SERVER_NAME, text("tftp-server-name", &options.tftp_server_name, 255)?.as_bytes());
        let search: Vec<_> = options.dnssearch.iter().map(|domain| labels(domain)).collect::<Result<_, _>>()?;
        put(&mut settings, DOMAIN_SEARCH, &search.concat());
        if settings.len() > MAX_SETTINGS {
            let last = options.dnssearch.last().map_or("", String::as_str);
            return Err(NetError::option(
                "dnssearch",
                last,
                "the list does not fit in a DHCP reply; give fewer domains",
            ));
        }
        let bootfile = text("bootfile", &options.bootfile, COOKIE - FILE - 1)?.to_owned();
        let pool = (0..POOL_SIZE).map(|index| Ipv4Addr::from(plan.dhcp_start.to_bits().saturating_add(index)));
        let leases = pool.filter(|&address| plan.is_guest(address)).map(|address| (address, None)).collect();
        Ok(Self { plan, settings, bootfile, leases })
    }

    pub fn answer(&mut self, message: &[u8], link: &mut Link) -> Result<(), Error> {
        // A BOOTP client need not fill its vendor area, or even send it.
        let mut message = message.to_vec();
        if message.len() < COOKIE {
            return Err(Error);
        }
        message.resize(message.len().max(OPTIONS), 0);
        let request = DhcpPacket::new_checked(&message[..])?;
        if request.opcode() != DhcpOpCode::Request || request.hardware_len() != 6 {
            return Err(Error);
        }
        let has_options = request.magic_number() == MAGIC_COOKIE;
        let option = |kind| request.options().find(|option| has_options && option.kind == kind).map(|found| found.data);
        let address = |kind| option(kind).and_then(|data| data.try_into().ok()).map(Ipv4Addr::from_octets);
        let current = Some(request.client_ip()).filter(|address| !address.is_unspecified());
        let (card, wanted) = (request.client_hardware_address(), address(REQUESTED_ADDRESS).or(current));
        if address(SERVER_IDENTIFIER).is_some_and(|server| server != self.plan.gateway) {
            return Ok(());
        }
        let (kind, lease) = match option(MESSAGE_TYPE).and_then(<[u8]>::first).map(|&kind| kind.into()) {
            None => (None, Some(self.lease(card, None))),
            Some(DhcpMessageType::Discover) => (Some(DhcpMessageType::Offer), Some(self.lease(card, None))),
            Some(DhcpMessageType::Request) => match self.lease(card, wanted) {
                lease if wanted.is_none_or(|wanted| wanted == lease) => (Some(DhcpMessageType::Ack), Some(lease)),
                _ => (Some(DhcpMessageType::Nak), None),
            },
            Some(DhcpMessageType::Inform) => (Some(DhcpMessageType::Ack), None),
            // An address stays with its card after a release, so that `hostfwd` still finds the guest when it is back.
            Some(_) => return Ok(()),
        };
        let to = current.filter(|_| kind == Some(DhcpMessageType::Ack)).unwrap_or(Ipv4Addr::BROADCAST);
        let reply = self.reply(&message, kind, lease);
        let from = SocketAddrV4::new(self.plan.gateway, DHCP_SERVER_PORT);
        link.send_udp(from, SocketAddrV4::new(to, DHCP_CLIENT_PORT), &reply);
        Ok(())
    }

    /// The card's address: the one that it has, or the one that it wants if that is free, or the least used.
    fn lease(&mut self, card: EthernetAddress, wanted: Option<Ipv4Addr>) -> Ipv4Addr {
        let own = self.leases.iter().position(|lease| lease.1 == Some(card));
        let index = own.or_else(|| self.leases.iter().position(|lease| Some(lease.0) == wanted && lease.1.is_none()));
        let (address, _) = self.leases.remove(index.unwrap_or(0)).expect("the pool has at least its first address");
        self.leases.push_back((address, Some(card)));
        address
    }

    /// `kind` is `None` for BOOTP.
    fn reply(&self, request: &[u8], kind: Option<DhcpMessageType>, lease: Option<Ipv4Addr>) -> Vec<u8> {
        let refused = kind == Some(DhcpMessageType::Nak);
        let mut reply = request[..SNAME].to_vec();
        reply[SECS..SECS + 2].fill(0);
        reply.resize(FILE, 0);
        reply.extend(self.bootfile.bytes().filter(|_| !refused));
        reply.resize(OPTIONS, 0);
        let mut header = DhcpPacket::new_unchecked(&mut reply);
        header.set_opcode(DhcpOpCode::Reply);
        header.set_hops(0);
        if refused || kind == Some(DhcpMessageType::Offer) {
            header.set_client_ip(Ipv4Addr::UNSPECIFIED);
        }
        header.set_your_ip(lease.unwrap_or(Ipv4Addr::UNSPECIFIED));
        header.set_server_ip(if refused { Ipv4Addr::UNSPECIFIED } else { self.plan.gateway });
        header.set_magic_number(MAGIC_COOKIE);
        if let Some(kind) = kind {
            put(&mut reply, MESSAGE_TYPE, &[kind.into()]);
            put(&mut reply, SERVER_IDENTIFIER, &self.plan.gateway.octets());
            if lease.is_some() {
                put(&mut reply, LEASE_TIME, &LEASE_SECONDS.to_be_bytes());
            }
        }
        reply.extend(self.settings.iter().filter(|_| !refused));
        reply.push(END);
        reply.resize(reply.len().max(MIN_REPLY), 0);
        reply
    }
}

/// Adds an option: not at all if it is empty, and in several pieces if it is long (RFC 3396).
fn put(options: &mut Vec<u8>, kind: u8, data: &[u8]) {
    for piece in data.chunks(255) {
        options.extend([kind, piece.len() as u8].iter().chain(piece));
    }
}

fn text<'a>(name: &'static str, value: &'a Option<String>, limit: usize) -> Result<&'a str, NetError> {
    match value.as_deref().unwrap_or_default() {
        value if value.len() > limit => Err(NetError::option(name, value, format!("it is longer than {limit} bytes"))),
        value => Ok(value),
    }
}

/// A domain name as DNS encodes it.
fn labels(domain: &str) -> Result<Vec<u8>, NetError> {
    let mut encoded = Vec::new();
    for label in domain.strip_suffix('.').unwrap_or(domain).split('.') {
        encoded.extend([label.len() as u8].iter().chain(label.as_bytes()));
        if !(1..=63).contains(&label.len()) || encoded.len() >= 255 {
            return Err(NetError::option("dnssearch", domain, "expected a domain name, such as example.org"));
        }
    }
    encoded.push(0);
    Ok(encoded)
}
