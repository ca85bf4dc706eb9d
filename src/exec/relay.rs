//! Carries the program's streams and signals. Each has a thread, so that one which is stalled holds up no other.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, Sender, bounded};
use rustix::event::{PollFd, PollFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::wire::{self, CHUNK, Order, Orders, Report};
use crate::host;

/// These have the same numbers on the host and in the guest.
const SIGNALS: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// A signal that the guest has not taken after this long ends the run: the guest hangs, or gdb holds it.
const PATIENCE: Duration = Duration::from_secs(5);
/// More frames than the agent sends unanswered, even as the program ends.
const BACKLOG: usize = 64;

/// Starts the program after the orders in `setup`, and returns its status, or `None` if the machine ends first.
pub fn run(stream: UnixStream, mut setup: Vec<(Order, Vec<u8>)>, program: &[u8]) -> Result<Option<u8>> {
    let orders = Orders::new(stream.try_clone()?);
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino)).ok();
    // Through one pipe, the two keep their order.
    let count = if identity(stdout.as_fd()) == identity(stderr.as_fd()) { 1 } else { 2 };
    let mut outputs = Vec::new();
    for (digit, fd) in [(b'1', stdout.as_fd()), (b'2', stderr.as_fd())].into_iter().take(count) {
        let size = rustix::termios::tcgetwinsize(fd).map(|size| [size.ws_row, size.ws_col, 0, 0].map(u16::to_le_bytes));
        setup.push((Order::Output, [&[digit][..], size.as_ref().map_or(&[][..], |size| size.as_flattened())].concat()));
        outputs.push(Output::start(digit, fd, orders.clone())?);
    }
    setup.push((Order::Start, program.to_vec()));
    let signals = Signals::new(SIGNALS).context("cannot handle signals")?;
    orders.send_all(&setup);

    let ((input_taken, input_wanted), (signal_taken, signal_arrived)) = (bounded(1), bounded(1));
    let (stdin, for_input) = (own(io::stdin().as_fd())?, orders.clone());
    host::spawn("stdin", move || pass_input(stdin, &for_input, &input_wanted))?;
    host::spawn("signals", move || pass_signals(signals, &orders, &signal_arrived))?;
    let mut reports = BufReader::with_capacity(2 * CHUNK, stream);
    let status = loop {
        match wire::receive(&mut reports) {
            Ok(Report::Output(fd, bytes)) => _ = outputs[usize::from(fd).min(count) - 1].frames.send(bytes),
            Ok(Report::InputTaken) => _ = input_taken.try_send(()),
            Ok(Report::SignalTaken) => _ = signal_taken.try_send(()),
            Ok(Report::Ready) => {}
            Ok(Report::Exited(status)) => break Some(status),
            Ok(Report::Failed(reason)) => bail!("in the guest: {reason}"),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(error.into()),
            Err(_) => break None,
        }
    };
    outputs.into_iter().try_for_each(Output::finish).context("the program's output is incomplete")?;
    Ok(status)
}

/// The descriptor without the standard library's buffers.
fn own(fd: BorrowedFd) -> io::Result<File> {
    fd.try_clone_to_owned().map(File::from)
}

/// Runs `transfer` until it does not say to try again. Another process may have made the file non-blocking.
fn patiently(file: &File, ready: PollFlags, mut transfer: impl FnMut(&File) -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match transfer(file) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = rustix::event::poll(&mut [PollFd::new(file, ready)], None);
            }
            outcome => return outcome,
        }
    }
}

struct Output {
    frames: Sender<Vec<u8>>,
    thread: JoinHandle<io::Result<()>>,
}

impl Output {
    fn start(digit: u8, fd: BorrowedFd, orders: Orders) -> io::Result<Self> {
        let (file, (frames, queue)) = (own(fd)?, bounded::<Vec<u8>>(BACKLOG));
        let thread = host::spawn("output", move || {
            let outcome: io::Result<()> = queue.iter().try_for_each(|frame| {
                let mut rest = &frame[..];
                while !rest.is_empty() {
                    rest = &rest[patiently(&file, PollFlags::OUT, |mut file| file.write(rest))?..];
                }
                orders.send(Order::Written, [digit]);
                Ok(())
            });
            outcome.or_else(|error| {
                orders.send(Order::Close, [digit]);
                if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
            })
        })?;
        Ok(Self { frames, thread })
    }

    fn finish(self) -> io::Result<()> {
        drop(self.frames);
        self.thread.join().expect("writing does not panic")
    }
}

fn pass_input(stdin: File, orders: &Orders, wanted: &Receiver<()>) {
    // To read a terminal from the background would stop the whole job, even if the program never reads.
    let is_in_background = || {
        stdin.is_terminal() && rustix::termios::tcgetpgrp(&stdin).is_ok_and(|group| group != rustix::process::getpgrp())
    };
    let mut bytes = vec![0; CHUNK];
    loop {
        let _ = rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
        if is_in_background() {
            thread::sleep(Duration::from_millis(100));
            continue;
        }
        let len = patiently(&stdin, PollFlags::IN, |mut stdin| stdin.read(&mut bytes)).unwrap_or_else(|error| {
            tracing::warn!("standard input: {error}");
            0
        });
        orders.send(Order::Input, &bytes[..len]);
        if len == 0 || wanted.recv().is_err() {
            return;
        }
    }
}

fn pass_signals(mut signals: Signals, orders: &Orders, taken: &Receiver<()>) {
    for signal in &mut signals {
        let orders = orders.clone();
        // Sending can block too.
        host::spawn_or_exit("signal", move || orders.send(Order::Signal, signal.to_string()));
        if taken.recv_timeout(PATIENCE).is_err_and(|error| error.is_timeout()) {
            std::process::exit(128 + signal);
        }
    }
}
