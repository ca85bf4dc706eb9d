//! All of a machine's state but its RAM: the clock, the harts, the SBI and the devices.

use anyhow::{Context, Result, ensure};
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use crate::bus::{AddressMap, Device, PhysAddr, Request, SharedDevice};
use crate::cpu::{Hart, State, Translations};
use crate::machine::{Stopped, layout};
use crate::state::{self, Loader, Saver, Value};

/// The devices, kept from their back ends for as long as this lives. So they stay in step with RAM and each other.
pub struct HeldDevices<'a> {
    held: Vec<(PhysAddr, MutexGuard<'a, dyn Device>)>,
    /// The others drive its wires, so it is not held, and is restored last.
    plic: &'a SharedDevice,
}

impl<'a> HeldDevices<'a> {
    pub fn new(map: &'a AddressMap) -> Self {
        let (plic, others): (Vec<_>, _) = map.placed().partition(|(base, _)| *base == layout::PLIC.base);
        Self { held: others.into_iter().map(|(base, device)| (base, device.lock())).collect(), plic: plic[0].1 }
    }

    fn for_each(&mut self, mut visit: impl FnMut(String, &mut dyn Device) -> Result<()>) -> Result<()> {
        let mut visit = |base: PhysAddr, device: &mut dyn Device| {
            visit(base.to_string(), device).with_context(|| format!("the device at {base}"))
        };
        self.held.iter_mut().try_for_each(|(base, device)| visit(*base, &mut **device))?;
        visit(layout::PLIC.base, &mut *self.plic.lock())
    }
}

#[derive(Serialize, Deserialize)]
struct SavedClock {
    nanos: u64,
    calendar_nanos: u64,
}

#[derive(Serialize, Deserialize)]
struct SavedHart {
    registers: State,
    /// What other harts have asked for, and this one has yet to see.
    #[serde(default)]
    requests: Vec<String>,
    /// Only in deterministic mode.
    translations: Option<Translations>,
}

/// The requests that a guest can notice.
const REQUESTS: [(&str, Request); 3] = [
    ("software_interrupt", Request::SupervisorSoftware),
    ("flush", Request::FlushTlb),
    ("flush_local", Request::FlushAddressSpace),
];

impl SavedHart {
    fn of(hart: &Hart) -> Self {
        let open = REQUESTS.iter().filter(|(_, request)| request.is_in(hart.line().requests()));
        Self {
            registers: hart.core.state.clone(),
            requests: open.map(|&(name, _)| name.into()).collect(),
            translations: hart.translations().cloned(),
        }
    }

    fn restore(self, hart: &mut Hart) -> Result<()> {
        ensure!(self.registers.is_valid(), "its registers hold what no hart's can");
        hart.restore(self.registers);
        hart.set_translations(hart.translations().map(|_| self.translations.unwrap_or_default()));
        for (name, request) in REQUESTS {
            if self.requests.iter().any(|open| open == name) {
                hart.line().post(request);
            } else {
                hart.line().withdraw(request);
            }
        }
        Ok(())
    }
}

impl Stopped {
    /// The state of all but RAM and the back ends. It touches no file.
    pub fn save_state(&mut self) -> Vec<u8> {
        let parts = self.save_parts(&mut HeldDevices::new(&self.board().map), &mut Saver::default());
        state::to_bytes(&parts.expect("only a back end can fail to be saved"))
    }

    /// Takes up what [`Self::save_state`] gave on a machine with the same hardware.
    pub fn load_state(&mut self, bytes: &[u8]) -> Result<()> {
        let map = self.board().map.clone();
        self.restore_parts(&mut HeldDevices::new(&map), &state::from_bytes(bytes)?, &Loader::default())
    }

    pub(super) fn save_parts(&self, held: &mut HeldDevices, saver: &mut Saver) -> Result<Value> {
        let mut devices = Vec::new();
        held.for_each(|name, device| {
            devices.extend(Some((name.into(), device.save(saver)?)).filter(|(_, value)| !value.is_null()));
            Ok(())
        })?;
        let semihosting = self.board().semihosting.as_ref().filter(|_| saver.dependencies.is_some());
        let clock = &self.board().clock;
        Ok(state::record([
            ("clock", state::encode(&SavedClock { nanos: clock.nanos(), calendar_nanos: clock.calendar_nanos() })?),
            ("harts", state::encode(&self.harts().map(SavedHart::of).collect::<Vec<_>>())?),
            ("sbi", self.surroundings.sbi.as_ref().map_or(Ok(Value::Null), |sbi| sbi.save())?),
            ("semihosting", semihosting.map_or(Ok(Value::Null), |semihosting| semihosting.save())?),
            ("schedule", state::encode(&self.turns_state())?),
            ("devices", Value::Map(devices)),
        ]))
    }

    pub(super) fn restore_parts(&mut self, held: &mut HeldDevices, parts: &Value, loader: &Loader) -> Result<()> {
        let SavedClock { nanos, calendar_nanos } = state::get(parts, "clock")?;
        let harts: Vec<SavedHart> = state::get(parts, "harts")?;
        ensure!(harts.len() == self.harts().len(), "it has another number of harts");
        ensure!(nanos < 1 << 62, "its clock is out of range");
        self.board().clock.set_nanos(nanos);
        self.board().clock.set_calendar_nanos(calendar_nanos);
        let devices = state::field(parts, "devices")?;
        held.for_each(|name, device| match state::field(devices, &name) {
            Ok(value) => device.restore(value, loader),
            // It has no state, or the release that saved the machine did not have it.
            Err(_) => {
                device.reset();
                Ok(())
            }
        })?;
        if let Some(sbi) = &self.surroundings.sbi {
            sbi.restore(state::field(parts, "sbi")?).context("the SBI")?;
        }
        // A replay opens no file of the host, whatever its recording holds.
        let saved = state::field(parts, "semihosting").ok().filter(|value| !value.is_null() && !self.is_replay());
        if let Some((semihosting, saved)) = self.board().semihosting.as_ref().zip(saved) {
            semihosting.restore(saved).context("semihosting")?;
        }
        self.set_turns_state(state::field(parts, "schedule").map_or(Ok(Default::default()), state::decode)?);
        for (id, saved) in harts.into_iter().enumerate() {
            saved.restore(self.hart_mut(id)).with_context(|| format!("hart {id}"))?;
        }
        Ok(())
    }
}
