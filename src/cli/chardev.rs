//! Character devices, as `-chardev` spells them and in the short forms of `-serial` and `-monitor`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::syntax::{Properties, nearest, number, one_of, parsed, path, size, text};
use crate::chardev::{CharKind, CharOptions, InetAddress, OutputFile, Side, SocketAddress, SocketOptions};

pub const BACKENDS: &[&str] =
    &["null", "stdio", "file", "pipe", "pty", "serial", "socket", "udp", "ringbuf", "memory", "vc"];
const SHORT_FORMS: &[&str] = &["stdio", "null", "pty", "file", "pipe", "tcp", "telnet", "unix", "udp", "chardev", "vc"];
/// The room for a name in `sockaddr_un`.
const ABSTRACT_NAME: usize = 107;
const MAX_RING: u64 = 1 << 30;

/// A character device as a flag names it.
#[derive(Clone, Debug)]
pub enum Named {
    /// That of a `-chardev`, which may come later.
    Id(String),
    Inline(CharOptions),
}

pub fn long_form(list: &mut Properties) -> Result<CharOptions> {
    let backend = list.require("backend", one_of(BACKENDS))?;
    options(list.require("id", text)?, backend, list)
}

/// Reads `tcp::4444,server=on` and the like. The device is called `id`, unless it names a `-chardev`.
pub fn short_form(id: &str, value: &OsStr) -> Result<Named> {
    let (form, rest) = split(value.as_bytes(), b':');
    let plain = |kind| Ok(Named::Inline(CharOptions::new(id, kind)));
    let with_properties = |backend, key| {
        let mut list = Properties::parse(rest, Some(key));
        if key == "address" {
            let (host, port) = host_and_port(&list.require(key, text)?)?;
            list.set_default("host", host);
            list.set_default("port", port);
        }
        if form == "telnet" {
            list.set_default("telnet", "on");
        }
        let options = options(id.into(), backend, &mut list)?;
        list.keys().next().map_or(Ok(Named::Inline(options)), |key| bail!("property '{key}' does not apply here"))
    };
    match &*form.to_string_lossy() {
        "chardev" => Ok(Named::Id(text(rest)?)),
        "null" if rest.is_empty() => plain(CharKind::Null),
        "vc" => plain(CharKind::Null),
        "stdio" if rest.is_empty() => plain(CharKind::Stdio { signals: true }),
        "pty" => plain(CharKind::Pty { link: path(rest).ok() }),
        "file" => Ok(Named::Inline(CharOptions::file(id, path(rest)?))),
        "pipe" => plain(CharKind::Pipe(path(rest)?)),
        "tcp" | "telnet" => with_properties("socket", "address"),
        "unix" => with_properties("socket", "path"),
        "udp" => {
            let address = |value: &OsStr| {
                let (host, port) = host_and_port(&text(value)?)?;
                anyhow::Ok(InetAddress { host, port: port_number(port.as_ref())?, ipv4: true, ipv6: true })
            };
            let (remote, local) = split(rest.as_bytes(), b'@');
            let local = if local.is_empty() { ":0".as_ref() } else { local };
            plain(CharKind::Udp { remote: address(remote)?, local: address(local)? })
        }
        device if device.starts_with("/dev/") => plain(CharKind::Serial(value.into())),
        other => match nearest(other, SHORT_FORMS.iter().copied()).filter(|&meant| meant != other) {
            Some(meant) => bail!("there is no back end '{other}'; did you mean {meant}?"),
            None => bail!("this back end is not supported; use one of {}", SHORT_FORMS.join(", ")),
        },
    }
}

fn split(bytes: &[u8], separator: u8) -> (&OsStr, &OsStr) {
    let mut parts = bytes.splitn(2, |&byte| byte == separator).map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn host_and_port(address: &str) -> Result<(String, String)> {
    let (host, port) = address.rsplit_once(':').with_context(|| format!("'{address}' is not [HOST]:PORT"))?;
    Ok((host.trim_matches(['[', ']']).into(), port.into()))
}

fn port_number(value: &OsStr) -> Result<u16> {
    parsed(value).ok().with_context(|| format!("'{}' is not a port from 0 to 65535", value.display()))
}

fn options(id: String, backend: &str, list: &mut Properties) -> Result<CharOptions> {
    let kind = match backend {
        "stdio" => CharKind::Stdio { signals: list.switch("signal")?.unwrap_or(true) },
        "file" => CharKind::File {
            output: OutputFile { path: list.require("path", path)?, append: list.switch("append")?.unwrap_or(false) },
            input: list.take("input-path", path)?,
        },
        "pipe" => CharKind::Pipe(list.require("path", path)?),
        "pty" => CharKind::Pty { link: list.take("path", path)? },
        "serial" => CharKind::Serial(list.require("path", path)?),
        "socket" => CharKind::Socket(socket(list)?),
        "udp" => {
            let remote = inet(list)?;
            let host = list.take("localaddr", text)?.unwrap_or_default();
            let local = InetAddress { host, port: list.take("localport", port_number)?.unwrap_or(0), ..remote };
            CharKind::Udp { remote, local }
        }
        "ringbuf" | "memory" => {
            let size = list.take("size", |value| size(value, 1))?.unwrap_or(64 << 10);
            ensure!(size.is_power_of_two() && size <= MAX_RING, "size must be a power of two, up to 1G");
            CharKind::Ring(size as usize)
        }
        _ => CharKind::Null,
    };
    let append = list.switch("logappend")?.unwrap_or(false);
    let log = list.take("logfile", path)?.map(|path| OutputFile { path, append });
    Ok(CharOptions { id, kind, mux: list.switch("mux")?.unwrap_or(false), log })
}

fn inet(list: &mut Properties) -> Result<InetAddress> {
    // To turn one family on is to turn the other off, unless that is turned on too.
    let (ipv4, ipv6) = (list.switch("ipv4")?, list.switch("ipv6")?);
    Ok(InetAddress {
        host: list.take("host", text)?.unwrap_or_default(),
        port: list.require("port", port_number)?,
        ipv4: ipv4.unwrap_or(ipv6 != Some(true)),
        ipv6: ipv6.unwrap_or(ipv4 != Some(true)),
    })
}

fn socket(list: &mut Properties) -> Result<SocketOptions> {
    let address = if let Some(path) = list.take("path", path)? {
        let is_tight = list.switch("tight")?.unwrap_or(true);
        if list.switch("abstract")? == Some(true) {
            let mut name = OsString::from(path).into_vec();
            name.resize(if is_tight { name.len() } else { name.len().max(ABSTRACT_NAME) }, 0);
            SocketAddress::Abstract(name)
        } else {
            SocketAddress::Unix(path)
        }
    } else if let Some(number) = list.take("fd", parsed)? {
        SocketAddress::Descriptor(number)
    } else {
        let address = inet(list)?;
        let last_port = list.take("to", port_number)?.unwrap_or(0).max(address.port);
        SocketAddress::Tcp { address, last_port }
    };
    for key in ["nodelay", "delay"] {
        list.switch(key)?;
    }
    let seconds = list.take("reconnect", number)?.map(|seconds| Duration::from_secs(seconds as u64));
    let millis = list.take("reconnect-ms", number)?.map(|millis| Duration::from_millis(millis as u64));
    let (reconnect, wait) = (millis.or(seconds).filter(|interval| !interval.is_zero()), list.switch("wait")?);
    let side = if list.switch("server")? == Some(true) {
        ensure!(reconnect.is_none(), "a server does not reconnect");
        Side::Server { wait: wait.unwrap_or(true) }
    } else {
        Side::Client { reconnect }
    };
    Ok(SocketOptions { address, side, telnet: list.switch("telnet")?.unwrap_or(false) })
}
