use std::path::PathBuf;

use dtoolkit::fdt::Fdt;
use dtoolkit::{Node, Property};
use proptest::prelude::*;

use super::*;
use crate::bus::Device;
use crate::machine::Kernel;

const MIB: u64 = 1 << 20;

struct Files(tempfile::TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn add(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// A machine with a Linux header for a kernel that takes `kernel_size`, and an initrd of `initrd_size`.
    fn linux(&self, memory: u64, kernel_size: u64, initrd_size: u64) -> Config {
        let header = [&[0x13; 0x10][..], &kernel_size.to_le_bytes(), &[0; 0x20], b"RSC\x05\0\0\0\0"].concat();
        let initrd = Some(self.add("initrd", &vec![7; initrd_size as usize]));
        let kernel = Kernel { path: self.add("Image", &header), initrd, bootargs: Some(b"quiet \xff".to_vec()) };
        Config { memory, kernel: Some(kernel), ..Config::default() }
    }
}

fn property(tree: &[u8], path: &str, name: &str) -> Option<Vec<u8>> {
    Some(Fdt::new(tree).unwrap().find_node(path)?.property(name)?.value().to_vec())
}

fn starts(images: &Images) -> Vec<u64> {
    images.segments.iter().map(|(_, segment)| segment.span.start).collect()
}

fn refusal(config: &Config) -> String {
    format!("{:#}", Images::new(config).err().expect("a refusal"))
}

#[test]
fn images_go_where_qemu_puts_them() {
    let files = Files::new();
    for (memory, initrd, fdt) in [(128 * MIB, 0x8420_0000, 0x87e0_0000), (4096 * MIB, 0xa020_0000, 0x1_7fe0_0000)] {
        let images = Images::new(&files.linux(memory, MIB, 100)).unwrap();
        assert_eq!(starts(&images), [0x8020_0000, initrd]);
        assert_eq!(images.boot(), Boot::Sbi { entry: PhysAddr(0x8020_0000), fdt: PhysAddr(fdt) });
    }

    let config = files.linux(128 * MIB, MIB, 100);
    let images = Images::new(&Config { firmware: Firmware::None, ..config.clone() }).unwrap();
    assert_eq!((starts(&images), images.boot()), (vec![0x8000_0000, 0x8400_0000], Boot::Rom(PhysAddr(0x1000))));

    let firmware = Firmware::File(files.add("bios", &vec![1; 2 * MIB as usize + 1]));
    let images = Images::new(&Config { firmware, ..config }).unwrap();
    assert_eq!(starts(&images), [0x8000_0000, 0x8040_0000, 0x8440_0000]);
    assert_eq!([0x18, 0x20, 0x38].map(|at| images.rom().read(at, 8).unwrap()), [0x8000_0000, 0x87e0_0000, 0x8040_0000]);
}

#[test]
fn the_initrd_gives_way_to_the_kernel_and_the_device_tree() {
    let files = Files::new();
    assert_eq!(starts(&Images::new(&files.linux(32 * MIB, 19 * MIB, 100)).unwrap())[1], 0x8160_0000);
    assert_eq!(starts(&Images::new(&files.linux(16 * MIB, MIB, 6 * MIB)).unwrap())[1], 0x8080_0000);
    assert!(refusal(&files.linux(16 * MIB, 9 * MIB, 3 * MIB)).contains("do not fit"));
}

#[test]
fn a_reboot_restores_the_images_and_renews_the_seed() {
    let files = Files::new();
    let images = Images::new(&files.linux(8 * MIB, 0x2345, 100)).unwrap();
    let ram = Ram::new(RAM_BASE, 8 * MIB).unwrap();
    let read = |address, len| {
        let mut bytes = vec![0; len as usize];
        ram.read(address, &mut bytes).unwrap();
        bytes
    };
    let kernel = PhysAddr(0x8020_0000);
    images.load(&ram, true, &mut HostEntropy).unwrap();
    let (first, first_tree) = (read(kernel, 0x2345), read(images.fdt, images.tree.size()));
    files.add("Image", b"rebuilt");
    ram.write(kernel, &[0xee; 0x3000]).unwrap();
    images.load(&ram, false, &mut HostEntropy).unwrap();
    assert_eq!(read(kernel, 0x2346), [first, vec![0xee]].concat());
    let tree = read(images.fdt, images.tree.size());
    assert_ne!(property(&tree, "/chosen", "rng-seed").unwrap(), property(&first_tree, "/chosen", "rng-seed").unwrap());
}

#[test]
fn only_the_built_in_sbi_hides_machine_mode() {
    let files = Files::new();
    let config = files.linux(128 * MIB, MIB, 100);
    let contexts = |tree: &[u8]| property(tree, "/soc/plic@c000000", "interrupts-extended").unwrap();
    let reserved = |tree: &[u8]| property(tree, "/reserved-memory/mmode_resv0@80000000", "reg");

    let tree = device_tree(&config).unwrap();
    assert_eq!(contexts(&tree), [2, u32::MAX, 2, 9].map(u32::to_be_bytes).concat());
    assert_eq!(reserved(&tree).unwrap(), [0x8000_0000, 0x8_0000].map(u64::to_be_bytes).concat());

    let tree = device_tree(&Config { firmware: Firmware::None, ..config }).unwrap();
    assert_eq!((contexts(&tree), reserved(&tree)), ([2, 11, 2, 9].map(u32::to_be_bytes).concat(), None));
}

#[test]
fn the_tree_has_room_for_a_boot_loader_to_add_to_it() {
    let tree = device_tree(&Config::default()).unwrap();
    let field = |offset: usize| u32::from_be_bytes(tree[offset..][..4].try_into().unwrap()) as usize;
    let (total_size, end_of_strings) = (field(4), field(12) + field(32));
    assert_eq!((total_size, total_size - end_of_strings), (tree.len(), 4096));
}

fn nested_tree(depth: usize) -> Vec<u8> {
    let mut node = dtoolkit::model::DeviceTreeNode::new_unchecked("leaf");
    for _ in 0..depth {
        node = dtoolkit::model::DeviceTreeNode::builder("level").unwrap().child(node).build();
    }
    let mut tree = dtoolkit::model::DeviceTree::new();
    tree.root.add_child(node);
    tree.to_dtb()
}

#[test]
fn a_users_tree_gains_the_command_line_and_the_initrd() {
    let files = Files::new();
    let with = |bytes: &[u8]| Config { dtb: Some(files.add("dtb", bytes)), ..files.linux(128 * MIB, MIB, 100) };
    let tree = device_tree(&with(&[nested_tree(1), vec![0; 99]].concat())).unwrap();
    assert!(Fdt::new(&tree).unwrap().find_node("/level/leaf").is_some());
    assert_eq!(property(&tree, "/chosen", "bootargs").unwrap(), b"quiet \xff\0");
    assert_eq!(property(&tree, "/chosen", "linux,initrd-start").unwrap(), 0x8420_0000_u64.to_be_bytes());
    assert_eq!(property(&tree, "/chosen", "linux,initrd-end").unwrap(), 0x8420_0064_u64.to_be_bytes());

    assert!(refusal(&with(b"/dts-v1/;")).contains("dtc"));
    assert!(refusal(&with(&nested_tree(1)[..60])).contains("cut off"));
    assert!(refusal(&with(&nested_tree(70))).contains("nested"));
}

proptest! {
    #![proptest_config(crate::host::seeded(256))]

    #[test]
    fn accepted_images_are_apart_and_in_ram(pages in 256..6000_u64, kernel in 0..12 * MIB, initrd in 1..300_000_u64) {
        let memory = pages * PAGE_SIZE;
        match Images::new(&Files::new().linux(memory, kernel, initrd)) {
            Ok(images) => {
                let mut edges = vec![RAM_BASE.0 + SBI_RESERVED.len];
                edges.extend(images.segments.iter().flat_map(|(_, Segment { span, .. })| [span.start, span.end]));
                edges.extend([images.fdt.0, images.fdt.0 + images.tree.size(), RAM_BASE.0 + memory]);
                prop_assert!(edges.is_sorted(), "{edges:x?}");
            }
            Err(error) => prop_assert!(memory < kernel + 9 * MIB && format!("{error:#}").contains("raise -m"), "{error:#}"),
        }
    }

    #[test]
    fn a_damaged_tree_is_refused_or_stays_well_formed(damage in prop::collection::vec(any::<(u16, u8)>(), 1..4)) {
        let files = Files::new();
        let mut bytes = device_tree(&Config::default()).unwrap();
        let len = bytes.len();
        damage.iter().for_each(|&(offset, byte)| bytes[usize::from(offset) % len] = byte);
        match device_tree(&Config { dtb: Some(files.add("dtb", &bytes)), ..files.linux(128 * MIB, MIB, 1) }) {
            Ok(tree) => prop_assert!(property(&tree, "/chosen", "bootargs").is_some()),
            Err(error) => prop_assert!(error.to_string().starts_with("-dtb")),
        }
    }
}
