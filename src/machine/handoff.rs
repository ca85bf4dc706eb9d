//! The device tree that a guest is handed: the board's or the user's, with the details of this boot edited in.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dtoolkit::fdt::{Fdt, FdtNode};
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use dtoolkit::{Node, Property, ToPropertyValue};

use super::{Config, fdt, layout};
use crate::bus::Interrupt;
use crate::formats;
use crate::host::entropy::Entropy;

/// Linux maps no more than this of a device tree.
const MAX_SIZE: u64 = 2 << 20;
/// Bounds the recursion over a user's tree.
const MAX_DEPTH: usize = 64;
/// Free space at the end of the tree. U-Boot copies `totalsize` bytes to just below its own variables and then adds
/// a command line and more in place, so it crashes on a tree that has no room. OpenSBI leaves room too.
const SPARE: usize = 4096;

pub struct Handoff(DeviceTree);

impl Handoff {
    pub fn new(config: &Config) -> Result<Self> {
        let mut tree = match &config.dtb {
            Some(path) => Self::read(path).with_context(|| format!("-dtb {}", path.display()))?,
            None => Self::parse(&fdt::describe(config)?)?,
        };
        if let Some(bootargs) = config.kernel.as_ref().and_then(|kernel| kernel.bootargs.as_deref())
            && !bootargs.is_empty()
        {
            set(tree.chosen(), "bootargs", [bootargs, b"\0"].concat());
        }
        Ok(tree)
    }

    /// The size of the tree does not depend on the addresses.
    pub fn set_initrd(&mut self, span: &Range<u64>) {
        set(self.chosen(), "linux,initrd-start", span.start);
        set(self.chosen(), "linux,initrd-end", span.end);
    }

    /// Does what OpenSBI does before it enters a kernel: hides the PLIC's M-mode contexts, and reserves its own RAM.
    pub fn hide_machine_mode(&mut self) {
        let root = &mut self.0.root;
        mask_machine_contexts(root);

        let cells = |node: &DeviceTreeNode, name| node.property(name).and_then(|cells| cells.value_as::<u32>().ok());
        let mut parent = DeviceTreeNode::new_unchecked("reserved-memory");
        set(&mut parent, "#address-cells", cells(root, "#address-cells").unwrap_or(2));
        set(&mut parent, "#size-cells", cells(root, "#size-cells").unwrap_or(1));
        set(&mut parent, "ranges", [0_u8; 0]);
        let parent = root.add_child_mut(parent);

        let layout::Window { base, len } = layout::SBI_RESERVED;
        let encode = |name, value: u64| match cells(parent, name) {
            Some(1) => vec![value as u32],
            _ => vec![0, value as u32],
        };
        let mut region = DeviceTreeNode::new_unchecked(format!("mmode_resv0@{:x}", base.0));
        set(&mut region, "reg", [encode("#address-cells", base.0), encode("#size-cells", len)].concat());
        set(&mut region, "no-map", [0_u8; 0]);
        parent.add_child(region);
    }

    /// The flattened tree. If it has an `rng-seed`, each call gives a new one.
    pub fn flatten(&self, entropy: &mut dyn Entropy) -> Vec<u8> {
        let mut tree = self.0.clone();
        if let Some(property) = tree.root.child_mut("chosen").and_then(|chosen| chosen.property_mut("rng-seed")) {
            let mut seed = (&*property).value().to_vec();
            entropy.fill(&mut seed);
            property.set_value(seed);
        }
        to_dtb_with_room(&tree)
    }

    pub fn size(&self) -> u64 {
        to_dtb_with_room(&self.0).len() as u64
    }

    fn chosen(&mut self) -> &mut DeviceTreeNode {
        self.0.root.add_child_mut(DeviceTreeNode::new_unchecked("chosen"))
    }

    fn read(path: &Path) -> Result<Self> {
        let file = formats::read_data(path, MAX_SIZE)?;
        let magic = file.read(0..file.len().min(4))?;
        ensure!(magic == b"\xd0\x0d\xfe\xed", "this is not a device tree blob; compile a source with `dtc -O dtb`");
        // The header's `totalsize`. Padding may follow the tree.
        let size = file.read(4..8)?.iter().fold(0, |size, &byte| size << 8 | u64::from(byte));
        Self::parse(&file.read(0..size)?)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let fdt = Fdt::new(bytes).context("the device tree is malformed")?;
        ensure!(fits_depth(&fdt.root(), MAX_DEPTH), "the device tree is nested over {MAX_DEPTH} deep");
        Ok(Self(DeviceTree::from_fdt(&fdt)))
    }
}

fn to_dtb_with_room(tree: &DeviceTree) -> Vec<u8> {
    let mut bytes = tree.to_dtb();
    let total_size = bytes.len() + SPARE;
    bytes.resize(total_size, 0);
    bytes[4..8].copy_from_slice(&(total_size as u32).to_be_bytes());
    bytes
}

fn set(node: &mut DeviceTreeNode, name: &str, value: impl ToPropertyValue) {
    node.add_property(DeviceTreeProperty::new_unchecked(name, value));
}

fn fits_depth(node: &FdtNode<'_>, depth: usize) -> bool {
    depth > 0 && node.children().all(|child| fits_depth(&child, depth - 1))
}

fn mask_machine_contexts(node: &mut DeviceTreeNode) {
    let compatible = node.property("compatible").and_then(|names| names.value_as::<Vec<&str>>().ok());
    if compatible.is_some_and(|names| names.iter().any(|name| ["riscv,plic0", "sifive,plic-1.0.0"].contains(name)))
        && let Some(property) = node.property_mut("interrupts-extended")
        && let Ok(mut wires) = (&*property).value_as::<Vec<u32>>()
    {
        let bits = wires.iter_mut().skip(1).step_by(2);
        bits.filter(|bit| **bit == Interrupt::MachineExternal as u32).for_each(|bit| *bit = u32::MAX);
        property.set_value(wires);
    }
    node.children_mut().for_each(mask_machine_contexts);
}
