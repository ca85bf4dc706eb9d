//! The virt board: RAM and devices, wired to the harts' lines and to their back ends on the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::load::Images;
use super::{Config, layout};
use crate::bus::{AddressMap, HartLine, PhysAddr, PowerLine, PowerRequest, Ram, Timebase};
use crate::host::clock::Clock;
use crate::host::entropy::HostEntropy;

/// How the harts start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    /// Every hart starts in M-mode here.
    Rom(PhysAddr),
    /// The built-in SBI starts hart 0 in S-mode.
    Sbi { entry: PhysAddr, fdt: PhysAddr },
}

pub struct Board {
    pub ram: Arc<Ram>,
    pub map: Arc<AddressMap>,
    pub clock: Arc<Clock>,
    pub timebase: Arc<Timebase>,
    images: Images,
    ram_is_blank: AtomicBool,
    power: PowerLine,
}

impl Board {
    /// Opens everything and reports every user error. `lines` has one per hart, and `quit` is for Ctrl-A x.
    pub fn new(
        config: &Config,
        lines: &[Arc<HartLine>],
        power: PowerLine,
        _quit: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        config.validate()?;
        assert_eq!(lines.len(), config.harts);
        let images = Images::new(config)?;
        let ram = Ram::new(layout::RAM_BASE, config.memory)
            .with_context(|| format!("-m: the host cannot map {} MiB of RAM", config.memory >> 20))?;
        let ram = Arc::new(ram);
        let clock = Arc::new(Clock::default());
        let timebase = Arc::new(Timebase::new(clock.clone()));
        let mut map = AddressMap::default();
        map.insert(layout::ROM.base, layout::ROM.len, Arc::new(Mutex::new(images.rom())));
        Ok(Self { ram, map: Arc::new(map), clock, timebase, images, ram_is_blank: AtomicBool::new(true), power })
    }

    /// Resets the devices and loads the images into RAM. Call it at power-on and at each reboot, with the harts stopped.
    pub fn reset(&self) -> Boot {
        self.map.devices().for_each(|device| device.lock().reset());
        if let Err(error) = self.images.load(&self.ram, self.ram_is_blank.swap(false, Relaxed), &mut HostEntropy) {
            tracing::error!("cannot read the boot images back from the temporary folder: {error}");
            (self.power)(PowerRequest::Off { status: 1 });
        }
        self.images.boot()
    }

    /// Flushes disks and consoles. A failure of one does not keep the others from it.
    pub fn flush(&self) -> Result<()> {
        let results: Vec<_> = self.map.devices().map(|device| device.lock().flush()).collect();
        results.into_iter().collect::<Result<(), _>>().context("cannot write out the guest's data")
    }
}
