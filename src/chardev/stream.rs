//! A console on file descriptors: standard input and output, a file, or any other pair.
//!
//! The descriptors' flags are never changed, since other processes may share them.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use super::input::{CHUNK, InputQueue};
use super::mux::{Keys, Timestamps};
use super::output::Output;
use super::{CharBackend, Input, Mux};
use crate::host::terminal::{self, RawMode};
use crate::host::timer::Timer;
use crate::host::{self, Waker};

pub struct Stream {
    output: Arc<Output>,
    input: Option<Arc<InputQueue>>,
    /// Here until the reading thread takes them.
    keys: Option<Keys>,
    timestamps: Option<Timestamps>,
    raw_mode: Option<RawMode>,
}

impl Stream {
    pub fn new(source: Option<OwnedFd>, sink: OwnedFd, mux: Option<Mux>) -> io::Result<Self> {
        let (input, output) = (source.map(InputQueue::new).transpose()?.map(Arc::new), Output::new(sink));
        let (keys, timestamps) = mux.map(|mux| mux.split(output.clone())).unzip();
        Ok(Self { output, input, keys, timestamps, raw_mode: None })
    }

    /// Standard input and output. A terminal is raw until the stream is dropped or the process ends.
    ///
    /// With `signal_keys`, Ctrl-C ends the emulator (QEMU's `-serial stdio`). Without, it goes to the guest.
    pub fn stdio(mux: Option<Mux>, signal_keys: bool) -> io::Result<Self> {
        let (source, sink) =
            (rustix::stdio::stdin().try_clone_to_owned()?, rustix::stdio::stdout().try_clone_to_owned()?);
        let mut stream = Self::new(Some(source), sink, mux)?;
        stream.raw_mode = RawMode::enter(signal_keys);
        Ok(stream)
    }

    /// Output to a file, and no input.
    pub fn file(path: &Path, append: bool) -> io::Result<Self> {
        let file = File::options().create(true).write(true).append(append).truncate(!append).open(path)?;
        Self::new(None, file.into(), None)
    }
}

impl CharBackend for Stream {
    fn connect(&mut self, waker: Waker) {
        // The waker may wait for a device whose hart waits for the output. Neither of our threads may get stuck behind
        // it: one must go on writing, and the other must see the keys that quit. So a third makes the call.
        let relay = Timer::new(Arc::default(), waker);
        let wake: Waker = Arc::new(move || relay.set(0));
        self.output.on_room(wake.clone());
        let Some(queue) = self.input.clone() else { return };
        let mut keys = self.keys.take();
        let before_read: fn() = if self.raw_mode.is_some() { terminal::wait_for_foreground } else { || () };
        host::spawn("console input", move || {
            let mut chunk = [0; CHUNK];
            while let Some(bytes) = queue.receive(&mut chunk, before_read) {
                let press = |&byte| keys.as_mut().map_or(Some(Input::Byte(byte)), |keys| keys.press(byte));
                queue.push(&bytes.iter().filter_map(press).collect::<Vec<_>>());
                wake();
            }
        });
    }

    fn read(&mut self) -> Option<Input> {
        self.input.as_ref()?.pop()
    }

    fn write(&mut self, bytes: &[u8]) -> bool {
        match &mut self.timestamps {
            Some(timestamps) => timestamps.write(&self.output, bytes),
            None => self.output.write(bytes),
        }
    }

    fn has_room(&self) -> bool {
        self.output.has_room()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Whoever cares about the outcome has flushed already.
        let _ = self.output.flush();
        self.output.close();
        self.input.iter().for_each(|queue| queue.close());
    }
}
