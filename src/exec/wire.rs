//! What the host and the guest's agent say to each other. A frame is a kind, a length of four bytes, and a body.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

/// The most bytes of a stream in one frame.
pub const CHUNK: usize = 64 << 10;

/// From the host.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Order {
    /// A `timeval`.
    Time = b't',
    /// Bytes for the kernel's generator, which is the same in each run of a snapshot.
    Seed = b'r',
    /// Where the next shared folder goes.
    Mount = b'm',
    /// The path at which to show the file of that name from the program's folder.
    Place = b'p',
    /// A path, a zero byte, and what a symbolic link there leads to. Whatever is at the path stays.
    Link = b'l',
    Directory = b'd',
    Argument = b'a',
    /// A name, a zero byte and a value.
    Variable = b'e',
    /// A descriptor as a digit, and for a terminal its `winsize`. Without one of its own, 2 shares that of 1.
    Output = b'o',
    /// The program's path. It ends the setting up.
    Start = b'x',
    /// Empty at the end. The next may come once this one is taken.
    Input = b'0',
    /// One frame of this descriptor's output has been written.
    Written = b'w',
    /// Nobody reads this descriptor's output any more.
    Close = b'c',
    /// In decimal.
    Signal = b's',
}

/// From the guest.
pub enum Report {
    Ready,
    /// For descriptor 1 or 2.
    Output(u8, Vec<u8>),
    InputTaken,
    SignalTaken,
    Exited(u8),
    Failed(String),
}

#[derive(Clone)]
pub struct Orders(Arc<Mutex<UnixStream>>);

impl Orders {
    pub fn new(stream: UnixStream) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    /// This fails only once the machine has ended, which the reader of the reports finds out.
    pub fn send(&self, order: Order, body: impl AsRef<[u8]>) {
        self.send_all(&[(order, body.as_ref().to_vec())]);
    }

    pub fn send_all(&self, orders: &[(Order, Vec<u8>)]) {
        let frame =
            |(order, body): &(Order, Vec<u8>)| [&[*order as u8][..], &(body.len() as u32).to_le_bytes(), body].concat();
        let _ = self.0.lock().write_all(&orders.iter().flat_map(frame).collect::<Vec<_>>());
    }
}

pub fn receive(stream: &mut impl Read) -> io::Result<Report> {
    let garbled = || io::Error::new(io::ErrorKind::InvalidData, "the guest's agent sends nonsense");
    let mut header = [0; 5];
    stream.read_exact(&mut header)?;
    let [kind, len @ ..] = header;
    let mut body = vec![0; Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= CHUNK).ok_or_else(garbled)?];
    stream.read_exact(&mut body)?;
    Ok(match (kind, &body[..]) {
        (b'h', _) => Report::Ready,
        (b'1' | b'2', _) => Report::Output(kind - b'0', body),
        (b'0', _) => Report::InputTaken,
        (b's', _) => Report::SignalTaken,
        (b'q', &[status]) => Report::Exited(status),
        (b'!', text) => Report::Failed(String::from_utf8_lossy(text).trim_end().into()),
        _ => return Err(garbled()),
    })
}
