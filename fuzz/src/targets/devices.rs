//! Virtqueues and registers: an input is the accesses that a driver makes to RAM and to the devices.

use std::path::Path;
use std::sync::LazyLock;

use hartwell::bus::PhysAddr;
use hartwell::devices::virtio::MmioVersion;
use hartwell::machine::{Config, Machine};

use super::{Target, guest};

const RAM: u64 = 0x8000_0000;
const MMIO: u64 = 0x1000_1000;
const ECAM: u64 = 0x3000_0000;
const BAR: u64 = 0x4000_0000;
/// An access names one of these, and goes to an offset of 18 bits from it.
const WINDOWS: [u64; 10] =
    [RAM, MMIO, ECAM, BAR, 0x300_0000, 0x10_1000, 0x200_0000, 0xc00_0000, 0xc20_0000, 0x1000_0000];
const READ: u8 = 4;
const WAIT: u8 = 8;

/// Where the seeds keep their queue of 8, their request and their reply: past the device tree.
const TABLE: u64 = RAM + 0x1_1000;
const AVAIL: u64 = TABLE + 0x80;
const USED: u64 = RAM + 0x1_2000;
const REQUEST: u64 = RAM + 0x1_3000;
const REPLY: u64 = RAM + 0x1_4000;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    guest::launch(&format!("-S -m 1M -bios none {}", guest::every_device(Path::new("devices"), "devices"))).config
});

pub const DEVICES: Target = Target { name: "devices", seeds, run };

/// The first byte chooses the version of virtio-mmio. An input is sound if it gets one chain served.
fn run(input: &[u8]) -> bool {
    let Some((version, accesses)) = input.split_first() else { return false };
    let mmio_version = [MmioVersion::Legacy, MmioVersion::Modern][usize::from(version & 1)];
    let machine = Machine::new(&Config { mmio_version, ..CONFIG.clone() }).unwrap();
    let served = machine.control().with(|machine| {
        let board = machine.board();
        for &[how, window, a, b, c, ref value @ ..] in accesses.as_chunks::<13>().0 {
            let offset = u64::from(u32::from_le_bytes([a, b, c & 3, 0]));
            let (address, size) = (PhysAddr(WINDOWS[usize::from(window) % WINDOWS.len()] + offset), 1 << (how & 3));
            if how & WAIT != 0 {
                board.clock.set_nanos(board.clock.nanos() + offset);
                board.clock.fire();
            } else if how & READ != 0 {
                let _ = board.map.read(address, size);
            } else if board.ram.write(address, &value[..size]).is_err() {
                let _ = board.map.write(address, size, u64::from_le_bytes(*value));
            }
        }
        // Whatever a driver has done can be saved and taken up again.
        let state = machine.save_state();
        machine.load_state(&state).unwrap();
        machine.board().ram.load((USED + 2 - RAM) as usize, 2) == 1
    });
    served.unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let arp =
        b"\0\0\0\0\0\0\0\0\0\0\0\0BCAST!CARD..\x08\x06\0\x01\x08\0\x06\x04\0\x01CARD..\n\0\x02\x0f......\n\0\x02\x02";
    let version = b"\x15\0\0\0d\0\0\0\x20\0\0\x08\09P2000.L";
    let requests: [(u64, &[u8]); 5] = [(0, &[0; 16]), (1, arp), (0, b""), (3, b"\0\0\0\0\0\0\x01\0"), (0, version)];
    let mut seeds = Vec::new();
    for (slot, (queue, request)) in (0..).zip(requests) {
        let (mmio, function) = (MMIO + 0x1000 * slot, ECAM + 0x8000 * (slot + 1));
        let words = |words: &[(u64, u64)]| Vec::from_iter(words.iter().map(|&(at, value)| (mmio + at, 4, value)));
        let common = words(&[(0x20, u32::MAX.into()), (0x30, queue), (0x38, 8)]);
        let start = words(&[(0x70, 15), (0x50, queue)]);
        let legacy = words(&[(0x28, 4096), (0x40, TABLE / 4096)]);
        let modern = words(&[(0x80, TABLE), (0x90, AVAIL), (0xa0, USED), (0x44, 1)]);
        let mut pci = vec![(function + 0x10, 4, 0), (function + 0x20, 8, BAR), (function + 4, 2, 7)];
        let fields = [(12, 4, u32::MAX.into()), (22, 2, queue), (24, 2, 8), (32, 8, TABLE), (40, 8, AVAIL)];
        let rest = [(48, 8, USED), (28, 2, 1), (20, 1, 15), (0x3000 + 4 * queue, 2, queue)];
        pci.extend(fields.into_iter().chain(rest).map(|(at, size, value)| (BAR + at, size, value)));

        let mut chain = vec![(TABLE, 8, REQUEST), (TABLE + 8, 8, request.len() as u64 | 1 << 32 | 1 << 48)];
        chain.extend([(TABLE + 16, 8, REPLY), (TABLE + 24, 8, 513 | 2 << 32), (AVAIL + 2, 2, 1)]);
        chain.extend((0..).zip(request.chunks(8)).map(|(at, word)| (REQUEST + 8 * at, 8, hartwell::tape::word(word))));
        let over_mmio = |queue: &[_]| [&common[..], queue, &start].concat();
        for (version, driver) in [(0, over_mmio(&legacy)), (1, over_mmio(&modern)), (0, pci)] {
            seeds.push([version].into_iter().chain(chain.iter().chain(&driver).flat_map(encode)).collect());
        }
    }
    seeds
}

fn encode(&(address, size, value): &(u64, u64, u64)) -> Vec<u8> {
    let window = WINDOWS.iter().position(|base| address.wrapping_sub(*base) < 1 << 18).unwrap();
    [&[size.ilog2() as u8, window as u8], &(address - WINDOWS[window]).to_le_bytes()[..3], &value.to_le_bytes()]
        .concat()
}
