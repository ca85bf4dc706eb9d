//! TCP and Unix sockets, as server or client.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::net::{SocketFlags, accept_with, sockopt};

use super::endpoint::{Connection, Endpoint, Stop};
use super::sink::Sink;
use super::{InetAddress, Side, SocketAddress, SocketOptions, telnet};
use crate::host::descriptor;
use crate::host::temporary::Temporary;

/// The pause after a failed `accept`, whose cause may last.
const RETRY: Duration = Duration::from_millis(50);

pub fn open(&SocketOptions { ref address, side, telnet }: &SocketOptions) -> Result<Endpoint> {
    let mut endpoint = Endpoint::default();
    match side {
        Side::Server { .. } => {
            let (listener, bound) =
                listen(address).with_context(|| format!("cannot listen on {}", name(address, telnet)))?;
            endpoint.name = format!("{},server=on", name(&bound, telnet));
            if let SocketAddress::Unix(path) = bound {
                endpoint.cleanup = Some(Box::new(Temporary(path)));
            }
            endpoint.next = Some(Box::new(move |stop: &Stop| {
                loop {
                    stop.readable(&listener)?;
                    match accept_with(&listener, SocketFlags::CLOEXEC) {
                        Ok(socket) => return Some(connection(socket, telnet)),
                        Err(_) => stop.sleep(RETRY)?,
                    }
                }
            }));
        }
        Side::Client { reconnect } => {
            endpoint.name = name(address, telnet);
            endpoint.first = match connect(address) {
                Ok(socket) => Some(connection(socket, telnet)),
                Err(_) if reconnect.is_some() => None,
                Err(error) => return Err(error.context(format!("cannot connect to {}", endpoint.name))),
            };
            let address = address.clone();
            endpoint.next = Some(Box::new(move |stop: &Stop| {
                loop {
                    stop.sleep(reconnect?)?;
                    if let Ok(socket) = connect(&address) {
                        return Some(connection(socket, telnet));
                    }
                }
            }));
        }
    }
    Ok(endpoint)
}

fn name(address: &SocketAddress, telnet: bool) -> String {
    match address {
        SocketAddress::Tcp { address: InetAddress { host, port, .. }, .. } => {
            format!("{}:{host}:{port}", if telnet { "telnet" } else { "tcp" })
        }
        SocketAddress::Unix(path) => format!("unix:{}", path.display()),
        SocketAddress::Abstract(name) => {
            format!("unix:{},abstract=on", String::from_utf8_lossy(name).trim_end_matches('\0'))
        }
        SocketAddress::Descriptor(number) => format!("fd:{number}"),
    }
}

fn connection(socket: OwnedFd, telnet: bool) -> Connection {
    // Output is batched already. Only TCP has the option.
    let _ = sockopt::set_tcp_nodelay(&socket, true);
    if telnet {
        // A peer that has gone shows at the first read.
        let _ = rustix::io::write(&socket, &telnet::GREETING);
    }
    let socket = Arc::new(socket);
    Connection {
        source: Some(socket.clone()),
        sink: Some(if telnet { Sink::Telnet(socket) } else { Sink::Stream(socket) }),
    }
}

/// Returns the listener, and the address that it got.
fn listen(address: &SocketAddress) -> Result<(OwnedFd, SocketAddress)> {
    let listener = match address {
        SocketAddress::Tcp { address, last_port } => {
            let hosts = address.resolve()?;
            let on_port = |port| hosts.iter().map(move |host| SocketAddr::new(host.ip(), port));
            // A taken port must not send the server to another of the name's addresses, where nobody looks for it.
            let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::AddrNotAvailable;
            let bind = |port| on_port(port).map(TcpListener::bind).find(|bound| !bound.as_ref().is_err_and(is_absent));
            let mut attempts = (address.port..=*last_port).filter_map(bind);
            let first = attempts.next().context("the host has no such address")?;
            let listener = first.or_else(|error| attempts.flatten().next().ok_or(error))?;
            let bound = listener.local_addr()?;
            let address = InetAddress { host: bound.ip().to_string(), port: bound.port(), ..*address };
            return Ok((listener.into(), SocketAddress::Tcp { address, last_port: bound.port() }));
        }
        SocketAddress::Unix(path) => {
            if let Ok(old) = path.symlink_metadata() {
                // `mktemp` leaves an empty file.
                let is_spare = old.file_type().is_socket() || old.is_file() && old.len() == 0;
                ensure!(is_spare, "something that is not a socket has that name");
                std::fs::remove_file(path)?;
            }
            UnixListener::bind(path)?.into()
        }
        SocketAddress::Abstract(name) => UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(name)?)?.into(),
        SocketAddress::Descriptor(number) => inherit(*number, true)?,
    };
    Ok((listener, address.clone()))
}

fn connect(address: &SocketAddress) -> Result<OwnedFd> {
    Ok(match address {
        SocketAddress::Tcp { address, .. } => TcpStream::connect(&*address.resolve()?)?.into(),
        SocketAddress::Unix(path) => UnixStream::connect(path)?.into(),
        SocketAddress::Abstract(name) => UnixStream::connect_addr(&unix::SocketAddr::from_abstract_name(name)?)?.into(),
        SocketAddress::Descriptor(number) => inherit(*number, false)?,
    })
}

fn inherit(number: i32, is_server: bool) -> Result<OwnedFd> {
    let socket = descriptor::inherited(number)?;
    let listens = sockopt::socket_acceptconn(&socket)?;
    ensure!(listens == is_server, "server=on is for a socket that listens, and only for that");
    Ok(socket)
}

impl InetAddress {
    /// At least one address, with IPv4 first.
    pub(super) fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let mut found: Vec<SocketAddr> = match &*self.host {
            "" => vec![(Ipv4Addr::LOCALHOST, self.port).into(), (Ipv6Addr::LOCALHOST, self.port).into()],
            host => (host, self.port).to_socket_addrs().with_context(|| format!("host '{host}'"))?.collect(),
        };
        found.retain(|address| if address.is_ipv4() { self.ipv4 } else { self.ipv6 });
        found.sort_by_key(SocketAddr::is_ipv6);
        ensure!(!found.is_empty(), "host '{}' has no address of the kind that ipv4= and ipv6= allow", self.host);
        Ok(found)
    }
}
