//! The flags for networks: `-netdev`, its short forms `-nic` and `-net`, and `-object filter-dump`.

use std::ffi::OsStr;

use anyhow::{Context, Result, ensure};

use super::devices::{self, Backends, no_effect};
use super::options::Options;
use super::syntax::{Properties, number, one_of, parsed, path, size, text};
use crate::net::{DumpOptions, NetKind, NetOptions, Script, TapOptions, UserOptions};

/// The id that joins `-net nic` to `-net user` or `-net tap`.
const HUB: &str = "hub0";

#[derive(Default)]
pub struct Networks {
    by_id: Backends<NetKind>,
    dumps: Vec<(String, DumpOptions)>,
}

pub fn netdev(options: &mut Options, list: &mut Properties) -> Result<()> {
    let kind = list.require("type", one_of(&["user", "tap"]))?;
    options.devices.networks.by_id.add(list.require("id", text)?, backend(kind, list)?)
}

pub fn nic(options: &mut Options, list: &mut Properties) -> Result<()> {
    let kind = list.take("type", one_of(&["user", "tap", "none"]))?.unwrap_or("user");
    if kind == "none" {
        return Ok(());
    }
    let networks = &mut options.devices.networks.by_id;
    let id = list.take("id", text)?.unwrap_or_else(|| networks.free_id("nic"));
    networks.add(id.clone(), backend(kind, list)?)?;
    card(options, list, "mac", id)
}

pub fn net(options: &mut Options, list: &mut Properties) -> Result<()> {
    let kind = list.require("type", one_of(&["nic", "user", "tap", "none"]))?;
    list.take("id", text)?;
    list.take("name", text)?;
    list.take("vlan", one_of(&["0"]))?;
    match kind {
        "none" => Ok(()),
        "nic" => {
            let id = list.take("netdev", text)?.unwrap_or_else(|| HUB.into());
            card(options, list, "macaddr", id)
        }
        _ => {
            let added = options.devices.networks.by_id.add(HUB.into(), backend(kind, list)?);
            added.ok().context("-net takes one network; use -nic for more")
        }
    }
}

fn card(options: &mut Options, list: &mut Properties, mac_key: &str, netdev: String) -> Result<()> {
    let model = list.take("model", text)?.filter(|model| model != "virtio").unwrap_or_else(|| "virtio-net-pci".into());
    ensure!(model.starts_with("virtio-net"), "model={model} is not supported; use model=virtio-net-pci");
    let mac = list.take(mac_key, text)?.map(|mac| ("mac", mac));
    devices::implied(options, [("driver", model), ("netdev", netdev)].into_iter().chain(mac))
}

fn backend(kind: &str, list: &mut Properties) -> Result<NetKind> {
    Ok(if kind == "user" { NetKind::User(Box::new(user(list)?)) } else { NetKind::Tap(tap(list)?) })
}

fn user(list: &mut Properties) -> Result<UserOptions> {
    ensure!(list.switch("ipv4")? != Some(false), "ipv4=off is not supported: the network has IPv4 only");
    ensure!(list.switch("ipv6")? != Some(true), "ipv6=on is not supported: the network has IPv4 only");
    Ok(UserOptions {
        net: list.take("net", parsed)?.unwrap_or_default(),
        host: list.take("host", parsed)?,
        dns: list.take("dns", parsed)?,
        dhcpstart: list.take("dhcpstart", parsed)?,
        resolver: list.take("resolver", parsed)?,
        restrict: list.switch("restrict")?.unwrap_or(false),
        hostfwd: list.all("hostfwd", parsed)?,
        hostname: list.take("hostname", text)?,
        domainname: list.take("domainname", text)?,
        dnssearch: list.all("dnssearch", text)?,
        tftp: list.take("tftp", path)?,
        tftp_server_name: list.take("tftp-server-name", text)?,
        bootfile: list.take("bootfile", text)?,
    })
}

fn tap(list: &mut Properties) -> Result<TapOptions> {
    no_effect(list, &["vhost", "vhostforce"], &[])?;
    list.take("sndbuf", |value| size(value, 1))?;
    if let Some(descriptor) = list.take("fd", number)? {
        return Ok(TapOptions::Descriptor(descriptor.try_into().context("fd")?));
    }
    let script =
        |value: &OsStr| Ok(if value.is_empty() || value == "no" { Script::None } else { Script::File(value.into()) });
    Ok(TapOptions::Interface {
        name: list.take("ifname", text)?,
        offloads: list.switch("vnet_hdr")?.unwrap_or(true),
        script: list.take("script", script)?.unwrap_or_default(),
        downscript: list.take("downscript", script)?.unwrap_or_default(),
    })
}

pub fn filter_dump(options: &mut Options, list: &mut Properties) -> Result<()> {
    // The queues are the network's: it receives what the guest sends.
    let queue = list.take("queue", one_of(&["all", "rx", "tx"]))?;
    let max_len = list.take("maxlen", |value| size(value, 1))?.unwrap_or(65536).try_into().ok();
    let dump = DumpOptions {
        path: list.require("file", path)?,
        max_len: max_len.filter(|&len| len != 0).context("maxlen must be from 1 to 4294967295")?,
        from_guest: queue != Some("tx"),
        to_guest: queue != Some("rx"),
    };
    options.devices.networks.dumps.push((list.require("netdev", text)?, dump));
    Ok(())
}

impl Networks {
    /// A card's network. A card may have none.
    pub fn take(&mut self, id: Option<String>, warnings: &mut Vec<String>) -> Result<NetOptions> {
        let Some(id) = id.filter(|id| id != HUB || self.by_id.has(HUB)) else {
            warnings.push("a network card has no network; give it a -netdev, or use -nic user".into());
            return Ok(NetOptions::default());
        };
        let dumps = self.dumps.extract_if(.., |(netdev, _)| *netdev == id).map(|(_, dump)| dump).collect();
        Ok(NetOptions { kind: self.by_id.take("-netdev", &id)?, id, dumps })
    }

    /// Reports what no card has taken.
    pub fn finish(&self, warnings: &mut Vec<String>) -> Result<()> {
        for (id, _) in &self.dumps {
            ensure!(self.by_id.has(id), "-object filter-dump: there is no -netdev with id={id}");
        }
        warnings.extend(self.by_id.unused().map(|(id, _)| match id {
            HUB => "-net has no card; add -net nic".into(),
            _ => devices::unused("-netdev", id, "net-device,netdev"),
        }));
        Ok(())
    }
}
