//! The virt board: RAM and devices, wired to the harts' lines and to their back ends on the host.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::gate::Gate;
use super::layout::{self, Window};
use super::load::Images;
use super::{Config, backends, pcie};
use crate::bus::{AddressMap, Device, HartLine, PhysAddr, PowerLine, PowerRequest, Ram, Timebase};
use crate::chardev::{CharBackend, Chardevs, Mux, Role};
use crate::devices::virtio::VirtioMmio;
use crate::devices::{Clint, Finisher, Plic, Rtc, Sswi, Uart};
use crate::host::Waker;
use crate::host::clock::Clock;
use crate::net::Networks;
use crate::semihosting::{Console, Semihosting};
use crate::state::Value;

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
    pub plic: Arc<Mutex<Plic>>,
    pub uart: Arc<Mutex<Uart>>,
    pub networks: Networks,
    pub chardevs: Arc<Chardevs>,
    pub(super) semihosting: Option<Arc<Semihosting>>,
    pub(super) images: Images,
    pub(super) gate: Arc<Gate>,
    power: PowerLine,
}

impl Board {
    /// Opens all but the character devices. `lines` has one per hart, `quit` is for Ctrl-A x, and `pause` for disks.
    pub fn new(
        config: &Config,
        lines: &[Arc<HartLine>],
        power: PowerLine,
        quit: Arc<dyn Fn() + Send + Sync>,
        pause: Waker,
        console: Option<Box<dyn CharBackend>>,
        facts: Option<Vec<Value>>,
    ) -> Result<Self> {
        config.validate()?;
        assert_eq!(lines.len(), config.harts);
        let gate = Gate::new(config, lines[0].clone(), facts);
        let images = Images::behind(&gate, config)?;
        let ram = Ram::new(layout::RAM_BASE, config.memory)
            .with_context(|| format!("-m: the host cannot map {} MiB of RAM", config.memory >> 20))?;
        let ram = Arc::new(ram);
        let clock = Clock::new(config.calendar);
        let clock = Arc::new(if config.icount.is_some() { clock.counted() } else { clock });
        let chardevs = Arc::new(Chardevs::new(Mux { escape: config.escape, quit }));
        config.chardevs.iter().try_for_each(|options| chardevs.add(options))?;
        let timebase = Arc::new(Timebase::new(clock.clone()));
        let mut map = AddressMap::default();
        attach(&mut map, layout::ROM, |_| Ok(images.rom()))?;
        attach(&mut map, layout::FINISHER, |_| Ok(Finisher::new(power.clone())))?;
        attach(&mut map, layout::CLINT, |_| Ok(Clint::new(lines.to_vec(), timebase.clone())))?;
        if config.aclint {
            attach(&mut map, layout::SSWI, |_| Ok(Sswi(lines.to_vec())))?;
        }
        let plic = attach(&mut map, layout::PLIC, |_| Ok(Plic::new(lines.to_vec())))?;
        let irq = |source| Plic::line(&plic, source);
        attach(&mut map, layout::RTC, |waker| Ok(Rtc::new(clock.clone(), irq(layout::RTC_IRQ), waker)))?;
        let mut networks = Networks::new(clock.clone());
        let mut open = |kind: &_, waker| backends::virtio(kind, waker, &gate, &clock, &pause, &mut networks, &chardevs);
        for (slot, kind) in config.slots()?.into_iter().enumerate() {
            let (window, source) = layout::virtio(slot);
            attach(&mut map, window, |waker| {
                let Some(kind) = kind else { return Ok(VirtioMmio::empty(config.mmio_version)) };
                Ok(VirtioMmio::new(config.mmio_version, open(kind, waker)?, ram.clone(), irq(source)))
            })?;
        }
        pcie::connect(&mut map, config, &ram, irq, open)?;
        let uart = attach(&mut map, layout::UART, |waker| {
            let console = match console {
                Some(console) => console,
                None => Box::new(chardevs.attach(&config.serial, Role::Uart)?),
            };
            Ok(Uart::new(gate.console(console), clock.clone(), irq(layout::UART_IRQ), waker))
        })?;
        let semihosting = config.semihosting.as_ref().map(|options| {
            let frontend = options.console.as_ref().map(|it| chardevs.attach(it, Role::Semihosting)).transpose()?;
            let is_stdio = options.console.as_ref().is_some_and(|console| console.is_stdio());
            let console =
                Console { backend: frontend.map(|it| Box::new(it) as _), is_stdio, chardevs: chardevs.clone() };
            let heap = images.largest_gap(config.memory);
            anyhow::Ok(Arc::new(Semihosting::new(
                console,
                options.command_line.clone(),
                heap,
                clock.clone(),
                power.clone(),
            )))
        });
        let semihosting = semihosting.transpose()?;
        Ok(Self {
            ram,
            map: Arc::new(map),
            clock,
            timebase,
            plic,
            uart,
            chardevs,
            semihosting,
            networks,
            images,
            gate,
            power,
        })
    }

    /// Resets the devices and loads the images into RAM. Call it at power-on and at each reboot, with the harts stopped.
    pub fn reset(&self) -> Boot {
        self.map.devices().for_each(|device| device.lock().reset());
        // A back end may have had input since before its device was in place.
        self.map.devices().for_each(|device| device.lock().service());
        let load = || self.images.load(&self.ram, self.ram.chunks_in_use().next().is_none(), &mut *self.gate.entropy());
        if let Err(error) = self.gate.boot_images(&self.ram, self.images.spans(), load) {
            tracing::error!("cannot read the boot images back from the temporary folder: {error}");
            (self.power)(PowerRequest::Off { status: 1 });
        }
        self.images.boot()
    }

    /// What each reset loads, by name.
    pub fn contents(&self) -> Vec<(String, Range<u64>)> {
        self.images.contents()
    }

    /// Flushes disks and consoles. A failure of one does not keep the others from it.
    pub fn flush(&self) -> Result<()> {
        let mut results: Vec<_> = self.map.devices().map(|device| device.lock().flush()).collect();
        results.extend(self.semihosting.as_ref().map(|semihosting| semihosting.flush()));
        results.into_iter().collect::<Result<(), _>>().context("cannot write out the guest's data")
    }
}

/// Maps the device that `make` builds around a waker for that same device.
pub(super) fn attach<D: Device + 'static>(
    map: &mut AddressMap,
    window: Window,
    make: impl FnOnce(Waker) -> Result<D>,
) -> Result<Arc<Mutex<D>>> {
    // The link is weak, so that a back end's thread does not keep the board alive.
    let link = Arc::new(OnceLock::<Weak<Mutex<D>>>::new());
    let target = link.clone();
    let device = Arc::new(Mutex::new(make(Arc::new(move || {
        if let Some(device) = target.get().and_then(Weak::upgrade) {
            device.lock().service();
        }
    }))?));
    link.get_or_init(|| Arc::downgrade(&device));
    map.insert(window.base, window.len, device.clone());
    Ok(device)
}
