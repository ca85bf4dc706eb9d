//! The host bridge with virtio functions on it, reached as a guest reaches them.

use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use super::*;
use crate::bus::{Bridge, Device, PhysAddr, Ram};
use crate::devices::testing::{Probe, seeded, traffic};
use crate::devices::virtio::{PciMode, VirtioPci, VirtioRng};
use crate::host::entropy::HostEntropy;

const RAM: u64 = 0x8000_0000;
const MEMORY: u64 = 0x4_0000_0000;
const MODES: [PciMode; 3] = [PciMode::Transitional, PciMode::Legacy, PciMode::Modern];

/// Entropy devices in slots 1, 2 and 5. The first and the last share a line.
struct Bus {
    functions: Vec<Arc<Mutex<Function>>>,
    io: Window,
    memory: Window,
    lines: [Probe; 4],
    ram: Arc<Ram>,
}

impl Bus {
    fn new(mode: PciMode) -> Self {
        let (ram, lines) = (Arc::new(Ram::new(PhysAddr(RAM), 1 << 20).unwrap()), <[Probe; 4]>::default());
        let intx = Intx::new(lines.each_ref().map(Probe::line));
        let functions = Vec::from([1, 2, 5].map(|slot| {
            let pin = intx.pin(Address::new(slot, 0).unwrap());
            let rng = VirtioPci::new(mode, Box::new(VirtioRng::new(Box::new(HostEntropy))), ram.clone(), pin.input());
            Arc::new(Mutex::new(Function::new(Box::new(rng), Some(pin), false)))
        }));
        let (io, memory) = (Window::new(BarKind::Io, 0, &functions), Window::new(BarKind::Memory, MEMORY, &functions));
        Self { functions, io, memory, lines, ram }
    }

    fn config(&self, index: usize, offset: u64) -> u64 {
        self.functions[index].lock().read(offset, 4).unwrap()
    }

    fn configure(&self, index: usize, offset: u64, value: u64) {
        self.functions[index].lock().write(offset, 4, value).unwrap();
    }

    /// Places a function's BARs, sets up its queue through one of them and has it serve a request. Returns the length.
    fn request(&self, index: usize, legacy: bool) -> u64 {
        let n = index as u64;
        let (port, page, rings) = (0x20 * n, 0x4000 * n, RAM + 0x4000 * n);
        self.configure(index, 0x10, port);
        self.functions[index].lock().write(0x20, 8, MEMORY + page).unwrap();
        self.configure(index, 0x04, 7);
        let descriptor = [(rings + 0x3000).to_le_bytes(), (2 << 32 | 24_u64).to_le_bytes()];
        self.ram.write(PhysAddr(rings), descriptor.as_flattened()).unwrap();
        self.ram.write(PhysAddr(rings + 0x1000), &[0, 0, 1, 0, 0, 0]).unwrap();
        if legacy {
            for (offset, size, value) in [(18, 1, 3), (14, 2, 0), (8, 4, rings >> 12), (18, 1, 7), (16, 2, 0)] {
                self.io.write(port + offset, size, value);
            }
        } else {
            let setup = [(20, 1, 3), (8, 4, 1), (12, 4, 1), (32, 4, rings), (36, 4, 0), (40, 8, rings + 0x1000)];
            let start = [(48, 8, rings + 0x2000), (28, 2, 1), (20, 1, 15), (0x3000, 2, 0)];
            setup
                .into_iter()
                .chain(start)
                .for_each(|(offset, size, value)| self.memory.write(page + offset, size, value));
        }
        self.ram.load((rings - RAM) as usize + 0x2008, 4)
    }
}

#[test]
fn configuration_spaces_are_those_of_qemus_functions_without_msi_x() {
    let capabilities = [
        0x0110_0009,
        4,
        0,
        0x1000,
        0x0310_4009,
        4,
        0x1000,
        0x1000,
        0x0410_5009,
        4,
        0x2000,
        0x1000,
        0x0214_6009,
        4,
        0x3000,
        0x1000,
        4,
        0x0514_7009,
    ];
    let headers = [
        [0x1005_1af4, 0x10_0507, 0xff_0000, 0xff, 0xffff_ffe1, 0xffff_c00c, 0xffff_ffff, 0x4_1af4, 0x84, 0x1ff],
        [0x1005_1af4, 0x507, 0xff_0000, 0xff, 0xffff_ffe1, 0, 0, 0x4_1af4, 0, 0x1ff],
        [0x1044_1af4, 0x10_0507, 0xff_0001, 0xff, 0, 0xffff_c00c, 0xffff_ffff, 0x1100_1af4, 0x84, 0x1ff],
    ];
    for (mode, header) in MODES.into_iter().zip(headers) {
        let bus = Bus::new(mode);
        (0..0x88).step_by(4).for_each(|offset| bus.configure(0, offset, 0xffff_ffff));
        assert_eq!([0, 4, 8, 0xc, 0x10, 0x20, 0x24, 0x2c, 0x34, 0x3c].map(|offset| bus.config(0, offset)), header);
        let found: Vec<_> = (0x40..0x88).step_by(4).map(|offset| bus.config(0, offset)).collect();
        assert_eq!(found, if mode == PciMode::Legacy { [0; 18] } else { capabilities });
        assert_eq!(bus.config(0, 0x100), 0xffff_ffff);
    }
}

#[test]
fn each_mode_serves_requests_through_its_interfaces_only() {
    for (mode, served) in MODES.into_iter().zip([[24, 24], [24, 0], [0, 24]]) {
        assert_eq!([true, false].map(|legacy| Bus::new(mode).request(1, legacy)), served, "{mode:?}");
    }
}

#[test]
fn a_shared_line_is_high_while_any_enabled_function_asserts_it() {
    let bus = Bus::new(PciMode::Transitional);
    let levels = || bus.lines.each_ref().map(Probe::is_high);
    assert_eq!([bus.request(0, true), bus.request(2, false)], [24; 2]);
    assert_eq!(levels(), [false, true, false, false]);
    assert_eq!([bus.io.read(19, 1), bus.io.read(19, 1)], [1, 0]);
    assert!(levels()[1]);
    bus.configure(2, 4, 0x407);
    assert_eq!((levels()[1], bus.config(2, 4) >> 19 & 1, bus.config(0, 4) >> 19 & 1), (false, 1, 0));
    bus.configure(2, 4, 7);
    assert!(levels()[1]);
    assert_eq!((bus.memory.read(0x9000, 1), levels()[1]), (1, false));
}

#[test]
fn bars_answer_only_while_enabled_and_a_reset_clears_them() {
    let bus = Bus::new(PciMode::Transitional);
    bus.request(1, false);
    let statuses = || [bus.io.read(0x20 + 18, 1), bus.memory.read(0x4000 + 20, 1)];
    assert_eq!(statuses(), [15, 15]);
    bus.configure(1, 4, 5);
    assert_eq!(statuses(), [15, u64::MAX]);
    bus.configure(1, 4, 2);
    assert_eq!(statuses(), [u64::MAX, 11], "a function that may not master the bus is stopped");
    bus.functions[1].lock().reset();
    assert_eq!((statuses(), bus.config(1, 0x24), bus.lines[2].is_high()), ([u64::MAX; 2], 0, false));
}

#[test]
fn the_access_capability_reaches_an_unmapped_bar() {
    let bus = Bus::new(PciMode::Modern);
    for (offset, value) in [(0x88, 4), (0x8c, 0), (0x90, 4), (0x94, 1), (0x8c, 4)] {
        bus.configure(0, offset, value);
    }
    assert_eq!(bus.config(0, 0x94), 1, "the second word of features has VERSION_1");
}

#[test]
fn addresses_are_hexadecimal() {
    let parse = |text: &str| text.parse::<Address>().ok().map(|address| (address.to_string(), address.ecam_offset()));
    assert_eq!(parse("10"), Some(("10.0".into(), 0x8_0000)));
    assert_eq!(parse("0x1F.0x7"), Some(("1f.7".into(), 0xf_f000)));
    assert_eq!(["", "20", "1.8", "1.", "x"].map(parse), [const { None }; 5]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_traffic_leaves_a_function_that_works_after_a_reset(
        config in traffic(0..0x108_u64, 4),
        bars in traffic(prop_oneof![0..0x40_u64, (0..4_u64, 0..8_u64).prop_map(|(page, at)| page << 12 | at)], 2),
    ) {
        let bus = Bus::new(PciMode::Transitional);
        bus.request(0, false);
        for access in bars {
            for window in [&bus.io, &bus.memory] {
                match access.value {
                    Some(value) => window.write(access.offset, access.size, value >> (64 - 8 * access.size)),
                    None => _ = window.read(access.offset, access.size),
                }
            }
        }
        config.into_iter().for_each(|access| access.apply(&mut *bus.functions[0].lock()));
        bus.functions[0].lock().reset();
        bus.ram.write(PhysAddr(RAM + 0x2000), &[0; 16]).unwrap();
        prop_assert_eq!(bus.request(0, true), 24);
    }
}
