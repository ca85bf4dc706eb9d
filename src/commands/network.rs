//! Commands that change and list the forwarded ports of user networks.

use anyhow::{Result, ensure};

use super::{Call, Command};
use crate::net::{Forwards, HostForward, HostPort};

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["hostfwd_add"],
        usage: "[NETDEV] RULE",
        help: "Forward a host port to the guest, as in tcp::2222-:22. For host port 0, print the one chosen.",
        run: add,
    },
    Command {
        names: &["hostfwd_remove"],
        usage: "[NETDEV] PORT",
        help: "Stop forwarding a host port, as in tcp::2222.",
        run: remove,
    },
    Command { names: &["info usernet"], usage: "", help: "List the forwarded ports.", run: list },
];

/// The network that the arguments name, or else the first, and the last argument.
fn target<'a>(call: &'a Call) -> Result<(&'a Forwards, &'a str)> {
    let (rule, id) = call.arguments.split_last().map_or(("", None), |(rule, rest)| (*rule, rest.first().copied()));
    Ok((call.machine.board().networks.forwards(id)?, rule))
}

fn add(call: &mut Call) -> Result<()> {
    let (forwards, rule) = target(call)?;
    let wanted: HostForward = rule.parse()?;
    let added = forwards.add(wanted)?;
    if added.host != wanted.host {
        call.line(added);
    }
    Ok(())
}

fn remove(call: &mut Call) -> Result<()> {
    let (forwards, rule) = target(call)?;
    let (port, rule): (HostPort, _) = (rule.parse()?, rule.to_owned());
    // Scripts look for QEMU's words.
    ensure!(forwards.remove(port), "host forwarding rule for {rule} not found");
    call.line(format_args!("host forwarding rule for {rule} removed"));
    Ok(())
}

/// The columns are QEMU's, which scripts search for a chosen port. The descriptor and the queues are always 0.
fn list(call: &mut Call) -> Result<()> {
    for (id, forwards) in call.machine.board().networks.user().to_vec() {
        call.line(format_args!("Hub -1 ({id}):"));
        call.line("  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ");
        for HostForward { host, guest_address, guest_port } in forwards.list() {
            let state = format!("{:?}[HOST_FORWARD]", host.protocol).to_uppercase();
            let (from, port) = (host.address.ip(), host.address.port());
            let to = guest_address.map(|address| address.to_string()).unwrap_or_default();
            call.line(format_args!("  {state:17}   0 {from:>15} {port:5} {to:>15} {guest_port:5}     0     0"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use crate::commands::Session;
    use crate::machine::{Config, Firmware, Machine, Place, Virtio, VirtioKind};
    use crate::net::{NetKind, NetOptions};

    #[test]
    fn a_port_is_added_listed_and_removed() {
        let firmware = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&firmware, [0x6f, 0, 0, 0]).unwrap();
        let network = NetOptions { id: "n".into(), kind: NetKind::User(Box::default()), dumps: Vec::new() };
        let kind = VirtioKind::Net { network, mac: Default::default(), features: Default::default() };
        let devices = vec![Virtio { place: Place::PCI, kind }];
        let config = Config { firmware: Firmware::File(firmware.path().into()), devices, ..Config::default() };
        let machine = Machine::new(&config).unwrap();
        let ram = machine.control().with(|machine| machine.board().ram.clone()).unwrap();
        let mut session = Session::new(machine.control(), crate::inspect::Linux::new(ram, None).unwrap());
        let mut run = |line: &str| session.execute(line).unwrap_or_else(|error| error.to_string());

        let port: u16 = run("hostfwd_add n tcp::0-:22").split([':', '-']).nth(2).unwrap().parse().unwrap();
        TcpStream::connect(("127.0.0.1", port)).unwrap();
        let row = run("info usernet").lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(row, format!("TCP[HOST_FORWARD] 0 127.0.0.1 {port} 10.0.2.15 22 0 0"));
        assert!(run(&format!("hostfwd_add tcp::{port}-:80")).contains("already in use"));
        assert!(run("hostfwd_add other tcp::0-:80").contains("id=other"));
        let remove = format!("hostfwd_remove tcp::{port}");
        assert!(run(&remove).ends_with("removed\n") && run(&remove).ends_with("not found"));
    }
}
