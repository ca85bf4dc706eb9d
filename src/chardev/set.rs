//! The character devices of one machine.
//!
//! They come to life in steps. Front ends attach first. Opening comes when all else is known to work, so that no error
//! finds the terminal raw or a log truncated. Reading starts last, when each front end is there to get its input.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::endpoint::Endpoint;
use super::line::Line;
use super::sink::Sink;
use super::{CharKind, CharOptions, Frontend, Mux, Role, Side, SocketOptions};

pub struct Chardevs {
    mux: Mux,
    devices: Mutex<Vec<Device>>,
}

struct Device {
    options: CharOptions,
    line: Arc<Line>,
    endpoint: Option<Endpoint>,
}

/// What the monitor tells of a device.
pub struct Summary {
    pub id: String,
    /// Such as `pty:/dev/pts/3`, or `disconnected:tcp:127.0.0.1:4444,server=on`.
    pub name: String,
    pub is_used: bool,
}

impl Chardevs {
    pub fn new(mux: Mux) -> Self {
        Self { mux, devices: Mutex::default() }
    }

    /// Adds a device, unless it is there already.
    pub fn add(&self, options: &CharOptions) -> Result<()> {
        self.line(options).map(drop)
    }

    pub fn attach(&self, options: &CharOptions, role: Role) -> Result<Frontend> {
        let line = self.line(options)?;
        ensure!(options.mux || !line.is_used(), "chardev '{}' is used twice; give it mux=on", options.id);
        Ok(Frontend::new(line, role))
    }

    /// Opens the devices that are not open yet.
    pub fn open(&self) -> Result<()> {
        let mut devices = self.devices.lock();
        let mut closed: Vec<_> = devices.iter_mut().filter(|device| device.endpoint.is_none()).collect();
        // What loses something by being opened goes last.
        closed.sort_by_key(|device| (device.options.is_stdio(), matches!(device.options.kind, CharKind::File { .. })));
        closed
            .into_iter()
            .try_for_each(|device| device.open().with_context(|| format!("chardev '{}'", device.options.id)))
    }

    /// Starts to read from the open devices, and waits for the clients that the guest must not start without.
    pub fn start(&self) {
        let mut awaited = Vec::new();
        for Device { options, line, endpoint } in self.devices.lock().iter_mut() {
            if let Some(endpoint) = endpoint.as_mut().filter(|end| end.first.is_some() || end.next.is_some()) {
                line.start(endpoint.first.take(), endpoint.next.take(), endpoint.raw_mode.is_some());
                awaited.extend(waits(options).then(|| line.clone()));
            }
        }
        awaited.iter().for_each(|line| line.wait_for_peer());
    }

    /// Waits until what was written to standard output has left, so that a direct write comes after it.
    pub fn drain_stdio(&self) {
        self.find(CharOptions::is_stdio).inspect(|line| line.output.drain());
    }

    pub fn summaries(&self) -> Vec<Summary> {
        let summary = |Device { options, line, endpoint }: &Device| {
            let is_down = matches!(options.kind, CharKind::Socket(_)) && !line.has_peer();
            let name = endpoint.as_ref().map_or("", |endpoint| &endpoint.name);
            let name = format!("{}{name}", if is_down { "disconnected:" } else { "" });
            Summary { id: options.id.clone(), name, is_used: line.is_used() }
        };
        self.devices.lock().iter().map(summary).collect()
    }

    /// Takes up to `limit` of the oldest bytes of a ring buffer.
    pub fn read_ring(&self, id: &str, limit: usize) -> Result<Vec<u8>> {
        let line = self.find(|options| options.id == id).with_context(|| format!("there is no chardev '{id}'"))?;
        let Some(Sink::Ring { bytes, .. }) = line.output.peer() else { bail!("chardev '{id}' is not a ringbuf") };
        line.output.drain();
        let mut bytes = bytes.lock();
        let len = limit.min(bytes.len());
        Ok(bytes.drain(..len).collect())
    }

    /// Writes out what is left, restores the terminal, and removes sockets and links.
    pub fn close(&self) {
        let devices = std::mem::take(&mut *self.devices.lock());
        devices.iter().for_each(|device| device.line.close());
    }

    fn find(&self, wanted: impl Fn(&CharOptions) -> bool) -> Option<Arc<Line>> {
        self.devices.lock().iter().find(|device| wanted(&device.options)).map(|device| device.line.clone())
    }

    fn line(&self, options: &CharOptions) -> Result<Arc<Line>> {
        let mut devices = self.devices.lock();
        for Device { options: other, line, .. } in devices.iter() {
            if other == options {
                return Ok(line.clone());
            }
            ensure!(other.id != options.id, "two chardevs have the id '{}'", options.id);
            ensure!(
                !(other.is_stdio() && options.is_stdio()),
                "chardevs '{}' and '{}' both use stdio; share it with `-serial mon:stdio`, or with mux=on",
                other.id,
                options.id
            );
        }
        let line = Line::new(options.mux.then(|| self.mux.clone()))?;
        devices.push(Device { options: options.clone(), line: line.clone(), endpoint: None });
        Ok(line)
    }
}

impl Drop for Chardevs {
    fn drop(&mut self) {
        self.close();
    }
}

impl Device {
    fn open(&mut self) -> Result<()> {
        let endpoint = self.endpoint.insert(Endpoint::open(&self.options.id, &self.options.kind)?);
        if let Some(log) = &self.options.log {
            self.line.output.set_log(log.create().context("logfile")?);
        }
        if waits(&self.options) {
            // Standard error need not be open.
            let _ = writeln!(io::stderr(), "hartwell: waiting for connection on: disconnected:{}", endpoint.name);
        }
        Ok(())
    }
}

fn waits(options: &CharOptions) -> bool {
    matches!(options.kind, CharKind::Socket(SocketOptions { side: Side::Server { wait: true }, .. }))
}
