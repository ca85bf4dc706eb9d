//! Semihosting: a guest's calls to the host for a console, files, arguments, time and exit.
//!
//! The calls are those of Arm's specification, version 2, with 64-bit fields. `a0` has the operation, and `a1` its
//! argument or the address of a block of them. The result goes to `a0`.

mod files;

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

pub use files::Console;
use parking_lot::Mutex;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::files::{Files, Shown};
use crate::bus::{PowerLine, PowerRequest, VirtAddr};
use crate::cpu::{AddressSpace, Hart};
use crate::guest_error;
use crate::host::clock::Clock;
use crate::host::quit;
use crate::state::{self, Value};

const OPEN: u64 = 0x01;
const CLOSE: u64 = 0x02;
const WRITEC: u64 = 0x03;
const WRITE0: u64 = 0x04;
const WRITE: u64 = 0x05;
const READ: u64 = 0x06;
const READC: u64 = 0x07;
const ISERROR: u64 = 0x08;
const ISTTY: u64 = 0x09;
const SEEK: u64 = 0x0a;
const FLEN: u64 = 0x0c;
const TMPNAM: u64 = 0x0d;
const REMOVE: u64 = 0x0e;
const RENAME: u64 = 0x0f;
const CLOCK: u64 = 0x10;
const TIME: u64 = 0x11;
const SYSTEM: u64 = 0x12;
const ERRNO: u64 = 0x13;
const GET_CMDLINE: u64 = 0x15;
const HEAPINFO: u64 = 0x16;
const EXIT: u64 = 0x18;
const SYNCCACHE: u64 = 0x19;
const EXIT_EXTENDED: u64 = 0x20;
const ELAPSED: u64 = 0x30;
const TICKFREQ: u64 = 0x31;

const APPLICATION_EXIT: u64 = 0x20026;

/// The longest name or command, and the most that moves in one piece.
const CHUNK: usize = 64 << 10;
/// How long a hart sleeps before it looks again for input, or for the end of a command.
const RETRY: Duration = Duration::from_millis(2);

pub struct Semihosting {
    files: Mutex<Files>,
    /// The last failure's number.
    errno: Mutex<i32>,
    command_line: Vec<u8>,
    heap: Range<u64>,
    clock: Arc<Clock>,
    power: PowerLine,
}

/// The memory and the argument of one call.
struct Call<'a> {
    space: AddressSpace<'a>,
    argument: u64,
    /// The most bytes that it moves, which is the size of RAM. Page tables can make a buffer endless.
    limit: u64,
    /// What it has written, if anyone wants to know.
    writes: Option<RefCell<Writes>>,
}

/// Virtual addresses, and the bytes that went there.
type Writes = Vec<(u64, Vec<u8>)>;

/// What a call has done to the guest and to the terminal.
#[derive(Serialize, Deserialize)]
pub struct Effect {
    result: u64,
    /// Whether the hart waits for input, and will make the call again.
    pub is_waiting: bool,
    writes: Writes,
    shown: Shown,
}

impl Semihosting {
    /// `heap` is RAM that holds no image.
    pub fn new(console: Console, command_line: Vec<u8>, heap: Range<u64>, clock: Arc<Clock>, power: PowerLine) -> Self {
        Self { files: Mutex::new(Files::new(console)), errno: Mutex::new(0), command_line, heap, clock, power }
    }

    pub fn save(&self) -> anyhow::Result<Value> {
        Ok(state::record([
            ("errno", (*self.errno.lock()).into()),
            ("handles", state::encode(&self.files.lock().save())?),
        ]))
    }

    pub fn restore(&self, value: &Value) -> anyhow::Result<()> {
        *self.errno.lock() = state::get(value, "errno")?;
        self.files.lock().restore(state::get(value, "handles")?);
        Ok(())
    }

    /// Answers the call that has just stopped the hart. The effect is complete only if it `is_wanted`.
    pub fn call(&self, hart: &mut Hart, is_wanted: bool) -> Effect {
        let [operation, argument] = [10, 11].map(|register| hart.core.state.x[register]);
        self.files.lock().shown = is_wanted.then(Vec::new);
        let limit = hart.platform().ram.size();
        let call = Call { space: hart.space(), argument, limit, writes: is_wanted.then(RefCell::default) };
        let (outcome, writes) = (self.perform(operation, &call), call.writes.unwrap_or_default().into_inner());
        match outcome {
            // Waiting in here would keep the machine from pausing, so the hart makes the call again.
            Err(Errno::AGAIN) => {
                hart.core.state.pc = hart.core.state.pc.wrapping_sub(4);
                hart.line().set_away(true);
                hart.line().sleep(RETRY);
                hart.line().set_away(false);
                hart.read_clock();
            }
            outcome => hart.core.state.x[10] = outcome.unwrap_or_else(|error| self.fail(error, u64::MAX)),
        }
        let shown = self.files.lock().shown.take().unwrap_or_default();
        Effect { result: hart.core.state.x[10], is_waiting: outcome == Err(Errno::AGAIN), writes, shown }
    }

    /// Gives the call that has just stopped the hart the effect that it once had, and touches no file.
    pub fn repeat(&self, hart: &mut Hart, Effect { result, is_waiting, writes, shown }: &Effect, shows_output: bool) {
        if matches!(hart.core.state.x[10], EXIT | EXIT_EXTENDED) {
            self.call(hart, false);
        }
        writes.iter().for_each(|(address, bytes)| _ = hart.space().write(VirtAddr(*address), bytes));
        (hart.core.state.x[10], hart.core.state.pc) =
            (*result, hart.core.state.pc.wrapping_sub(if *is_waiting { 4 } else { 0 }));
        if shows_output {
            self.files.lock().show_again(shown);
        }
    }

    pub fn flush(&self) -> std::io::Result<()> {
        self.files.lock().flush()
    }

    fn fail(&self, error: Errno, result: u64) -> u64 {
        *self.errno.lock() = error.raw_os_error();
        result
    }

    fn perform(&self, operation: u64, call: &Call<'_>) -> Result<u64, Errno> {
        let files = || self.files.lock();
        match operation {
            OPEN => files().open(&call.text(0, 2)?, call.field(1)?),
            CLOSE => files().close(call.field(0)?).map(|()| 0),
            WRITEC => files().print(&call.read(call.argument, 1)?).map(|()| 0),
            WRITE0 => self.print_string(call).map(|()| 0),
            READ | WRITE => self.transfer(call, operation == WRITE),
            READC => files().key().map(u64::from),
            ISERROR => Ok(call.field(0)? >> 63),
            ISTTY => files().is_terminal(call.field(0)?).map(u64::from),
            SEEK => files().seek(call.field(0)?, call.field(1)?).map(|()| 0),
            FLEN => files().len(call.field(0)?),
            TMPNAM => {
                let name = format!("hartwell-{:x}-{:02x}", std::process::id(), call.field(1)? as u8);
                call.put_text(0, 2, std::env::temp_dir().join(name).as_os_str().as_encoded_bytes()).map(|()| 0)
            }
            REMOVE => std::fs::remove_file(call.text(0, 1)?).map(|()| 0).map_err(errno),
            RENAME => rustix::fs::rename(call.text(0, 1)?, call.text(2, 3)?).map(|()| 0),
            CLOCK => Ok(self.clock.nanos() / 10_000_000),
            TIME => Ok(self.clock.calendar_nanos() / 1_000_000_000),
            SYSTEM => {
                files().drain();
                run_shell(&call.text(0, 1)?).map_err(errno)
            }
            ERRNO => Ok(*self.errno.lock() as u64),
            GET_CMDLINE => {
                call.put_text(0, 1, &self.command_line)?;
                call.put_words(call.argument.wrapping_add(8), &[self.command_line.len() as u64])
            }
            // The heap grows up from one end, and the stack down from the other.
            HEAPINFO => {
                call.put_words(call.field(0)?, &[self.heap.start, self.heap.end, self.heap.end, self.heap.start])
            }
            EXIT | EXIT_EXTENDED => {
                // A program that passes the reason itself, as on RV32, must end too.
                let status = match (call.field(0), call.field(1)) {
                    (Ok(APPLICATION_EXIT), Ok(status)) => status as u8,
                    _ => (call.argument != APPLICATION_EXIT).into(),
                };
                (self.power)(PowerRequest::Off { status });
                Ok(0)
            }
            SYNCCACHE => Ok(0),
            ELAPSED => call.put_words(call.argument, &[self.clock.nanos()]),
            TICKFREQ => Ok(1_000_000_000),
            _ => {
                guest_error!("semihosting: there is no operation {operation:#x}");
                Err(Errno::NOSYS)
            }
        }
    }

    fn print_string(&self, call: &Call<'_>) -> Result<(), Errno> {
        let mut piece = [0; 256];
        for offset in (0..call.limit).step_by(piece.len()).take_while(|_| !quit::is_overdue()) {
            let readable = call.space.read(VirtAddr(call.argument) + offset, &mut piece);
            let len = piece[..readable].iter().position(|&byte| byte == 0);
            self.files.lock().print(&piece[..len.unwrap_or(readable)])?;
            match len {
                Some(_) => return Ok(()),
                None if readable < piece.len() => break,
                None => {}
            }
        }
        Err(Errno::FAULT)
    }

    /// Returns how many bytes did not move.
    fn transfer(&self, call: &Call<'_>, is_write: bool) -> Result<u64, Errno> {
        let (handle, start, len) = (call.field(0)?, call.field(1)?, call.field(2)?);
        let mut done = 0;
        while done < len.min(call.limit) && !quit::is_overdue() {
            let (address, wanted) = (start.wrapping_add(done), CHUNK.min((len - done) as usize));
            // Reading the buffer first shows that it is there, before any input is consumed.
            let moved = call.read(address, wanted).and_then(|mut bytes| match is_write {
                true => self.files.lock().write(handle, &bytes).map(|()| wanted),
                false => {
                    let len = self.files.lock().read(handle, &mut bytes)?;
                    call.write(address, &bytes[..len]).map(|()| len)
                }
            });
            match moved {
                Ok(moved) if moved < wanted => return Ok(len - done - moved as u64),
                Ok(moved) => done += moved as u64,
                Err(Errno::AGAIN) if done == 0 && !is_write => return Err(Errno::AGAIN),
                Err(error) => return Ok(self.fail(error, len - done)),
            }
        }
        Ok(len - done)
    }
}

impl Call<'_> {
    fn read(&self, address: u64, len: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; len];
        if self.space.read(VirtAddr(address), &mut bytes) == len { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.writes.iter().for_each(|writes| writes.borrow_mut().push((address, bytes.into())));
        if self.space.write(VirtAddr(address), bytes) == bytes.len() { Ok(()) } else { Err(Errno::FAULT) }
    }

    fn field(&self, index: u64) -> Result<u64, Errno> {
        self.read(self.argument.wrapping_add(8 * index), 8)
            .map(|bytes| u64::from_le(bytemuck::pod_read_unaligned(&bytes)))
    }

    /// The string whose address and length are in these fields. A zero ends it early.
    fn text(&self, address: u64, len: u64) -> Result<OsString, Errno> {
        let len = Some(self.field(len)? as usize).filter(|&len| len <= CHUNK).ok_or(Errno::NAMETOOLONG)?;
        let bytes = self.read(self.field(address)?, len)?;
        Ok(OsString::from_vec(bytes.into_iter().take_while(|&byte| byte != 0).collect()))
    }

    /// Fills the buffer whose address and size are in these fields.
    fn put_text(&self, address: u64, size: u64, text: &[u8]) -> Result<(), Errno> {
        if text.len() as u64 >= self.field(size)? {
            return Err(Errno::TOOBIG);
        }
        self.write(self.field(address)?, &[text, b"\0"].concat())
    }

    fn put_words(&self, address: u64, words: &[u64]) -> Result<u64, Errno> {
        self.write(address, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>()).map(|()| 0)
    }
}

/// Returns the wait status. The shell is killed if the user wants to quit.
fn run_shell(command: &OsStr) -> std::io::Result<u64> {
    let mut shell = Command::new("/bin/sh").arg("-c").arg(command).spawn()?;
    loop {
        match shell.try_wait()? {
            Some(status) => return Ok(status.into_raw() as u64),
            None if quit::is_overdue() => shell.kill()?,
            None => {}
        }
        std::thread::sleep(RETRY);
    }
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
