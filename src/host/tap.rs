//! Linux's TAP interfaces.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub const DEVICE: &str = "/dev/net/tun";
/// The length of the `virtio_net_hdr` before each frame, if the interface has one.
pub const HEADER_LEN: usize = 12;

/// `struct ifreq`, with the flags as the member of its union.
#[repr(C, align(8))]
#[derive(Default)]
struct Request {
    name: [u8; libc::IFNAMSIZ],
    flags: u16,
    rest: [u8; 22],
}

pub struct Interface {
    pub name: String,
    pub has_headers: bool,
}

fn check(result: c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Attaches to the interface with this name, or makes it. In a name, `%d` stands for the first free number.
pub fn open(name: &str, with_headers: bool) -> io::Result<File> {
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | if with_headers { libc::IFF_VNET_HDR } else { 0 };
    let mut request = Request { flags: flags as u16, ..Request::default() };
    let room = request.name[..libc::IFNAMSIZ - 1].get_mut(..name.len());
    room.ok_or_else(|| io::Error::other("a name has at most 15 bytes"))?.copy_from_slice(name.as_bytes());
    let file = File::options().read(true).write(true).open(DEVICE)?;
    // SAFETY: the call reads and writes one `ifreq`, which `Request` is as long as.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    Ok(file)
}

/// The interface that `file` is attached to. Its headers, if any, are set to [`HEADER_LEN`].
pub fn prepare(file: &File) -> io::Result<Interface> {
    let mut request = Request::default();
    // SAFETY: the call writes one `ifreq`, which `Request` is as long as.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNGETIFF, &raw mut request) })?;
    let has_headers = c_int::from(request.flags) & libc::IFF_VNET_HDR != 0;
    if has_headers {
        let len = HEADER_LEN as c_int;
        // SAFETY: the call reads one `int`.
        check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETVNETHDRSZ, &raw const len) })?;
    }
    let name = request.name.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect();
    Ok(Interface { name, has_headers })
}

/// Lets the host leave checksums, and perhaps TCP segmentation over IPv4, undone in the frames that we read.
pub fn set_offloads(file: &File, checksum: bool, segmentation: bool) -> io::Result<()> {
    let flags = if checksum { libc::TUN_F_CSUM } else { 0 } | if segmentation { libc::TUN_F_TSO4 } else { 0 };
    // SAFETY: the argument is a value, so no memory is touched.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, libc::c_ulong::from(flags)) })
}
