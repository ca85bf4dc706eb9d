//! The consoles and ports of virtio-serial devices.

use anyhow::{Context, Result, bail, ensure};

use super::console::Console;
use super::options::Options;
use super::syntax::{Properties, number, text};
use crate::devices::virtio::PortIdentity;
use crate::machine::{Config, SerialBus, SerialPort};

#[derive(Default)]
pub struct Ports {
    /// Each with the name that `bus=` knows it by.
    buses: Vec<(String, SerialBus)>,
    ports: Vec<Port>,
}

struct Port {
    bus: Option<String>,
    /// The bus if none is named: the last before it on the command line, or else the first.
    nearest_bus: usize,
    number: Option<usize>,
    is_console: bool,
    name: Option<String>,
    chardev: Option<String>,
}

pub fn port(options: &mut Options, list: &mut Properties, is_console: bool) -> Result<()> {
    let Ports { buses, ports } = &mut options.ports;
    ports.push(Port {
        bus: list.take("bus", text)?,
        nearest_bus: buses.len().saturating_sub(1),
        number: list.take("nr", number)?,
        is_console,
        name: list.take("name", text)?,
        chardev: list.take("chardev", text)?,
    });
    Ok(())
}

impl Ports {
    /// Adds the bus of a virtio-serial device, and returns its index.
    pub fn add_bus(&mut self, id: Option<&str>, list: &mut Properties) -> Result<usize> {
        let max_ports = list.take("max_ports", number)?.unwrap_or(31).try_into().unwrap_or(u32::MAX);
        ensure!(Config::PORTS.contains(&max_ports), "max_ports must be from 1 to 511");
        let index = self.buses.len();
        let name = id.map_or_else(|| format!("virtio-serial-bus.{index}"), |id| format!("{id}.0"));
        self.buses.push((name, SerialBus { max_ports, ports: Vec::new() }));
        Ok(index)
    }

    /// The buses by index, with their ports.
    pub fn finish(mut self, console: &Console) -> Result<Vec<SerialBus>> {
        // Those with numbers go first, so that the order of the flags cannot cause a clash.
        self.ports.sort_by_key(|port| port.number.is_none());
        for Port { bus, nearest_bus, number, is_console, name, chardev } in self.ports {
            let flag = if is_console { "-device virtconsole" } else { "-device virtserialport" };
            let found = match &bus {
                Some(bus) => self.buses.iter_mut().find(|(name, _)| name == bus),
                None => self.buses.get_mut(nearest_bus),
            };
            let Some((_, SerialBus { max_ports, ports })) = found else {
                let bus = bus.as_deref().unwrap_or("for it");
                bail!(
                    "{flag}: there is no bus {bus}; add -device virtio-serial-device, whose id=ID makes the bus ID.0"
                );
            };
            // Number 0 is what a driver without multiport support takes for the console.
            let first = u32::from(!is_console);
            let mut free = (first..*max_ports).filter(|&free| ports.iter().all(|port| port.identity.number != free));
            let number = free.find(|&free| number.is_none_or(|wanted| wanted == free as usize)).with_context(|| {
                format!("{flag}: it needs a free nr= from {first} up to max_ports={max_ports}, exclusive")
            })?;
            if let Some(name) = &name {
                ensure!(
                    ports.iter().all(|port| port.identity.name.as_ref() != Some(name)),
                    "{flag}: name={name} is taken"
                );
            }
            let chardev = chardev.map(|id| console.find(flag, &id)).transpose()?;
            ports.push(SerialPort { identity: PortIdentity { number, is_console, name }, chardev });
        }
        Ok(self.buses.into_iter().map(|(_, bus)| bus).collect())
    }
}
