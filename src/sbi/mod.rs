//! The built-in SBI: the host plays M-mode firmware, and answers an S-mode kernel's `ecall`s.

mod console;
mod harts;
mod remote;

use std::sync::Arc;

use parking_lot::Mutex;

use self::harts::Status;
use crate::bus::{PhysAddr, PowerLine, PowerRequest};
use crate::cpu::{Hart, interrupt};
use crate::devices::Uart;
use crate::state::{self, Value};

const BASE: u64 = 0x10;
const TIME: u64 = u32::from_be_bytes(*b"TIME") as u64;
const IPI: u64 = u32::from_be_bytes(*b"\0sPI") as u64;
const REMOTE_FENCE: u64 = u32::from_be_bytes(*b"RFNC") as u64;
const HART_STATE: u64 = u32::from_be_bytes(*b"\0HSM") as u64;
const SYSTEM_RESET: u64 = u32::from_be_bytes(*b"SRST") as u64;
const DEBUG_CONSOLE: u64 = u32::from_be_bytes(*b"DBCN") as u64;
const LAST_LEGACY: u64 = 8;

const SPECIFICATION_2_0: u64 = 2 << 24;
/// Not one of the registered numbers, so that no kernel applies another implementation's workarounds.
const IMPLEMENTATION: u64 = u32::from_be_bytes(*b"HART") as u64;

const A0: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Error {
    NotSupported = -2,
    InvalidParameter = -3,
    InvalidAddress = -5,
    AlreadyAvailable = -6,
}

type Reply = Result<u64, Error>;

/// `a0` to `a5`.
type Arguments = [u64; 6];

pub struct Sbi {
    console: Arc<Mutex<Uart>>,
    power: PowerLine,
    version: u64,
    harts: Mutex<Vec<Status>>,
}

impl Sbi {
    /// `version` is what [`version`] gave when the machine was made. A replay may be on another release.
    pub fn new(harts: usize, console: Arc<Mutex<Uart>>, power: PowerLine, version: u64) -> Self {
        Self { console, power, version, harts: Mutex::new(vec![Status::Stopped; harts]) }
    }

    pub fn save(&self) -> anyhow::Result<Value> {
        Ok(state::record([("harts", state::encode(&*self.harts.lock())?)]))
    }

    pub fn restore(&self, value: &Value) -> anyhow::Result<()> {
        let (saved, mut harts): (Vec<Status>, _) = (state::get(value, "harts")?, self.harts.lock());
        anyhow::ensure!(saved.len() == harts.len(), "it is for another number of harts");
        *harts = saved;
        Ok(())
    }

    /// Resets a hart. Hart 0 enters the kernel, and the others wait to be started.
    pub fn boot(&self, hart: &mut Hart, entry: PhysAddr, fdt: PhysAddr) {
        self.stop(hart);
        if hart.id() == 0 {
            self.harts.lock()[0] = Status::StartPending { entry, opaque: fdt.0 };
        }
    }

    /// Answers the `ecall` that the hart has just executed.
    pub fn call(&self, hart: &mut Hart) {
        let [arguments @ .., function, extension]: [u64; 8] = std::array::from_fn(|n| hart.core.state.x[A0 + n]);
        let reply = match (extension, function) {
            (..=LAST_LEGACY, _) => {
                if let Some(result) = self.legacy(hart, extension, arguments) {
                    hart.core.state.x[A0] = result;
                }
                return;
            }
            (BASE, _) => base(function, arguments[0], self.version),
            (TIME, 0) => Ok(set_timer(hart, arguments[0])),
            (IPI, 0) => remote::targets(hart, arguments).map(|targets| remote::interrupt(hart, targets)),
            (REMOTE_FENCE, 0..=2) => remote::targets(hart, arguments)
                .map(|targets| remote::fence(hart, targets, function, std::array::from_fn(|n| arguments[2 + n]))),
            (HART_STATE, _) => match self.hart_state(hart, function, arguments) {
                Some(reply) => reply,
                None => return,
            },
            (SYSTEM_RESET, 0) => self.system_reset(arguments[0] as u32, arguments[1] as u32),
            (DEBUG_CONSOLE, _) => self.debug_console(hart, function, arguments),
            _ => Err(Error::NotSupported),
        };
        let registers = reply.map_or_else(|error| [error as u64, 0], |value| [0, value]);
        hart.core.state.x[A0..][..2].copy_from_slice(&registers);
    }

    /// The calls of version 0.1, which return one value. None if the call ended in an exception.
    fn legacy(&self, hart: &mut Hart, call: u64, arguments: Arguments) -> Option<u64> {
        Some(match call {
            0 => set_timer(hart, arguments[0]),
            1 => self.put_byte(arguments[0]),
            2 => self.console.lock().take().map_or(u64::MAX, u64::from),
            3 => {
                let was_pending = hart.core.state.mip & interrupt::SSI != 0;
                hart.core.state.mip &= !interrupt::SSI;
                was_pending.into()
            }
            4 => {
                let targets = remote::legacy_targets(hart, arguments[0])?;
                remote::interrupt(hart, targets)
            }
            5..=7 => {
                let targets = remote::legacy_targets(hart, arguments[0])?;
                remote::fence(hart, targets, call - 5, std::array::from_fn(|n| arguments[1 + n]))
            }
            _ => self.system_reset(0, 0).ok()?,
        })
    }

    fn system_reset(&self, kind: u32, reason: u32) -> Reply {
        (self.power)(match (kind, reason) {
            // The reason is 1 for a system failure.
            (0, 0..=1) => PowerRequest::Off { status: reason as u8 },
            (1..=2, 0..=1) => PowerRequest::Reset,
            _ => return Err(Error::InvalidParameter),
        });
        Ok(0)
    }
}

/// This release, as the SBI numbers its implementations' versions.
pub fn version() -> u64 {
    let number = |part: &str| part.parse::<u64>().unwrap_or(0);
    number(env!("CARGO_PKG_VERSION_MAJOR")) << 16 | number(env!("CARGO_PKG_VERSION_MINOR"))
}

fn base(function: u64, extension: u64, version: u64) -> Reply {
    match function {
        0 => Ok(SPECIFICATION_2_0),
        1 => Ok(IMPLEMENTATION),
        2 => Ok(version),
        3 => Ok(matches!(
            extension,
            0..=LAST_LEGACY | BASE | TIME | IPI | REMOTE_FENCE | HART_STATE | SYSTEM_RESET | DEBUG_CONSOLE
        )
        .into()),
        // `mvendorid`, `marchid` and `mimpid`.
        4..=6 => Ok(0),
        _ => Err(Error::NotSupported),
    }
}

fn set_timer(hart: &mut Hart, ticks: u64) -> u64 {
    hart.core.state.stimecmp = ticks;
    0
}
