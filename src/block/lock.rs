//! Image locks, in the protocol that QEMU and `qemu-img` use.
//!
//! Each way to use an image has two bytes. A program takes a shared lock on the first if it uses the image that
//! way, and on the second if it forbids that to others. It then looks for others' locks on the opposite bytes.

use std::fs::File;
use std::io;

use crate::host::lock::{byte_is_locked, share_byte};

const USES: u16 = 100;
const FORBIDS: u16 = 200;

const READ: u16 = 0;
const WRITE: u16 = 1;
const RESIZE: u16 = 3;

/// Claims the image until `file` is unlocked or closed: for one writer, or for any number of readers.
/// Those who say `shared` also put up with each other's writes.
pub fn claim(file: &File, writable: bool, shared: bool) -> io::Result<()> {
    let reason = match conflicts(file, writable, shared) {
        Ok(false) => return Ok(()),
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
            format!("cannot lock it: {error}; if its file system has no locks, add file.locking=off")
        }
        _ if writable => "it is locked: another program or drive is using it; stop that one, or use a copy".into(),
        _ => "it is locked: another program or drive is writing to it; stop that one, or use a copy".into(),
    };
    Err(io::Error::new(io::ErrorKind::ResourceBusy, reason))
}

fn conflicts(file: &File, writable: bool, shared: bool) -> io::Result<bool> {
    let used: &[u16] = match (writable, shared) {
        (false, _) => &[READ],
        (true, true) => &[READ, WRITE],
        (true, false) => &[READ, WRITE, RESIZE],
    };
    let forbidden: &[u16] = if shared { &[RESIZE] } else { &[WRITE, RESIZE] };
    let uses = used.iter().map(|way| (USES + way, FORBIDS + way));
    let claims = uses.chain(forbidden.iter().map(|way| (FORBIDS + way, USES + way)));
    for (ours, _) in claims.clone() {
        share_byte(file, ours)?;
    }
    for (_, theirs) in claims {
        if byte_is_locked(file, theirs)? {
            return Ok(true);
        }
    }
    Ok(false)
}
