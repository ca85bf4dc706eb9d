//! What a character device is on the host, as plain data.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Front ends whose options have the same `id` share one device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CharOptions {
    pub id: String,
    pub kind: CharKind,
    /// Whether it has escape keys, and so can serve several front ends.
    pub mux: bool,
    /// Gets a copy of the output, also while no peer is connected.
    pub log: Option<OutputFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CharKind {
    /// Output is dropped, and no input comes.
    #[default]
    Null,
    /// With `signals`, Ctrl-C at a terminal raises SIGINT. Without, it is input.
    Stdio {
        signals: bool,
    },
    File {
        output: OutputFile,
        #[serde(with = "crate::state::path")]
        input: Option<PathBuf>,
    },
    /// The named pipes `PATH.in` and `PATH.out`, or else `PATH` for both.
    Pipe(#[serde(with = "crate::state::path")] PathBuf),
    /// A new pseudo-terminal, and a symbolic link to it.
    Pty {
        #[serde(with = "crate::state::path")]
        link: Option<PathBuf>,
    },
    /// A terminal or other device of the host's.
    Serial(#[serde(with = "crate::state::path")] PathBuf),
    Socket(SocketOptions),
    Udp {
        remote: InetAddress,
        local: InetAddress,
    },
    /// Keeps this many of the last bytes for the monitor.
    Ring(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    #[serde(with = "crate::state::path")]
    pub path: PathBuf,
    pub append: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SocketOptions {
    pub address: SocketAddress,
    pub side: Side,
    pub telnet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    /// Takes one client at a time. With `wait`, the guest starts once the first has come.
    Server { wait: bool },
    /// With `reconnect`, it tries again at that interval whenever it has no connection.
    Client { reconnect: Option<Duration> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketAddress {
    /// A server takes the first free port from the address's to `last_port`.
    Tcp {
        address: InetAddress,
        last_port: u16,
    },
    Unix(#[serde(with = "crate::state::path")] PathBuf),
    /// A name in Linux's abstract namespace.
    Abstract(Vec<u8>),
    /// A socket that the process has inherited.
    Descriptor(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InetAddress {
    /// Empty for loopback.
    pub host: String,
    pub port: u16,
    pub ipv4: bool,
    pub ipv6: bool,
}

impl CharOptions {
    pub fn new(id: &str, kind: CharKind) -> Self {
        Self { id: id.into(), kind, mux: false, log: None }
    }

    /// The terminal as `-nographic` has it: Ctrl-C is input, and the escape keys work.
    pub fn terminal(id: &str) -> Self {
        Self { mux: true, ..Self::new(id, CharKind::Stdio { signals: false }) }
    }

    /// Output replaces this file's contents.
    pub fn file(id: &str, path: impl Into<PathBuf>) -> Self {
        Self::new(id, CharKind::File { output: OutputFile { path: path.into(), append: false }, input: None })
    }

    pub fn is_stdio(&self) -> bool {
        matches!(self.kind, CharKind::Stdio { .. })
    }
}
