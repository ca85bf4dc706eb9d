//! The lists that `help` as a flag's argument prints, in the shapes that scripts parse.

use super::{chardev, cpu, devices, log};

pub fn machines() -> String {
    "Supported machines are:\nvirt                 RISC-V VirtIO board (default)\n".into()
}

pub fn cpus() -> String {
    list("Available CPUs:", "  ", cpu::MODELS.iter().map(|(name, _)| name))
}

pub fn accelerators() -> String {
    list("Accelerators supported in QEMU binary:", "", ["tcg"])
}

pub fn displays() -> String {
    list("Available display backend types:", "", ["none"])
}

pub fn chardevs() -> String {
    list("Available chardev backend types:", "  ", chardev::BACKENDS)
}

pub fn log_items() -> String {
    list("Log items (comma separated):", "", log::ITEMS.iter().map(|(name, help)| format!("{name:15} {help}")))
}

pub fn devices() -> String {
    let mut lines: Vec<_> = devices::drivers()
        .filter(|(name, ..)| name.ends_with("-device") || name.contains("-pci"))
        .map(|(name, ..)| match name.strip_suffix("-pci") {
            Some(alias) => format!("name \"{name}\", bus PCI, alias \"{alias}\""),
            None => format!("name \"{name}\", bus {}", if name.contains("-pci") { "PCI" } else { "virtio-bus" }),
        })
        .chain(["virtconsole", "virtserialport"].map(|name| format!("name \"{name}\", bus virtio-serial-bus")))
        .chain(["name \"loader\", desc \"Generic Loader\"".into()])
        .collect();
    lines.sort();
    let categories: [(_, &[_]); 4] =
        [("Storage", &["-blk", "-9p"]), ("Network", &["-net"]), ("Input", &["serial"]), ("Misc", &[""])];
    let sections = categories.map(|(category, marks)| {
        list(
            &format!("{category} devices:"),
            "",
            lines.extract_if(.., |line| marks.iter().any(|mark| line.contains(mark))),
        )
    });
    sections.join("\n")
}

fn list(title: &str, indent: &str, items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    items.into_iter().fold(format!("{title}\n"), |text, item| format!("{text}{indent}{item}\n"))
}
