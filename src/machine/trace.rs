//! Code and registers as text, in QEMU's formats, and the `-d` logs of them.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::bus::{PAGE_SIZE, VirtAddr};
use crate::cpu::{AddressSpace, Hart, Register, Stop};
use crate::isa::{self, F_NAMES, X_NAMES};

const DUMPED: [&str; 17] = [
    "pc", "mhartid", "mstatus", "mip", "mie", "mideleg", "medeleg", "mtvec", "stvec", "mepc", "sepc", "mcause",
    "scause", "mtval", "stval", "mscratch", "sscratch",
];

/// What is logged of the code that harts run. Any of the first three leaves the interpreter as the only engine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceOptions {
    /// Each instruction, when it first runs.
    pub in_asm: bool,
    /// Each block, whenever it runs.
    pub exec: bool,
    /// The registers before each block.
    pub cpu: bool,
    /// Whether those include the floating-point ones.
    pub fpu: bool,
    /// Whether a block is a single instruction.
    pub one_by_one: bool,
    /// If there are any, only code at these addresses is logged.
    pub ranges: Vec<RangeInclusive<u64>>,
}

pub struct Tracer {
    options: TraceOptions,
    /// The bits last seen at each address, by its `satp`.
    seen: FxHashMap<(u64, u64), u32>,
    /// Where the block goes on, unless it has ended.
    next: Option<u64>,
    /// The same for the listing.
    next_listed: Option<u64>,
}

impl Tracer {
    /// Bounds `seen`. Beyond it, code is listed anew.
    const MEMORY: usize = 1 << 22;

    pub fn new(options: &TraceOptions) -> Option<Box<Self>> {
        let tracer = || Self { options: options.clone(), seen: FxHashMap::default(), next: None, next_listed: None };
        (options.in_asm || options.exec || options.cpu).then(|| Box::new(tracer()))
    }

    /// As [`Hart::interpret`].
    pub fn run(&mut self, hart: &mut Hart, limit: u64) -> Stop {
        loop {
            if let Some(stop) = hart.attend(limit, |_| ()) {
                return stop;
            }
            let pc = hart.core.state.pc;
            if self.options.ranges.is_empty() || self.options.ranges.iter().any(|range| range.contains(&pc)) {
                self.log(hart, pc);
            }
            hart.interpret_block(hart.core.state.steps + 1);
        }
    }

    fn log(&mut self, hart: &mut Hart, pc: u64) {
        let Some(bits) = fetch(hart.space(), pc) else { return };
        let after =
            Some(pc.wrapping_add(isa::length(bits))).filter(|next| next % PAGE_SIZE >= 4 && !self.options.one_by_one);
        let begins_block = std::mem::replace(&mut self.next, after) != Some(pc);
        if self.seen.len() == Self::MEMORY {
            self.seen.clear();
        }
        if self.options.in_asm && self.seen.insert((hart.core.state.satp, pc), bits) != Some(bits) {
            if std::mem::replace(&mut self.next_listed, after) != Some(pc) {
                tracing::info!(target: "in_asm", "----------------\nIN: \nPriv: {}\n", hart.core.state.privilege as u8);
            }
            tracing::info!(target: "in_asm", "{}", listing(hart, pc, bits));
        }
        if begins_block && self.options.exec {
            tracing::info!(target: "exec", "Trace {}: 0x0 [00000000/{pc:016x}/00000000/00000000] ", hart.id());
        }
        if begins_block && self.options.cpu {
            tracing::info!(target: "cpu", "{}", dump_registers(hart, self.options.fpu).trim_end());
        }
    }
}

pub fn log_reset(hart: &mut Hart) {
    tracing::info!(target: "cpu_reset", "CPU Reset (CPU {})\n{}", hart.id(), dump_registers(hart, false).trim_end());
}

/// An instruction as one line, and its length.
pub fn disassemble_at(hart: &Hart, space: AddressSpace<'_>, address: u64) -> Option<(String, u64)> {
    fetch(space, address).map(|bits| (listing(hart, address, bits), isa::length(bits)))
}

pub fn dump_registers(hart: &mut Hart, with_floats: bool) -> String {
    let mut text = String::new();
    for name in DUMPED.into_iter().chain(["satp", "priv"]) {
        let value = Register::named(name).and_then(|register| hart.register(register));
        text.extend(value.map(|value| format!(" {name:8} {value:016x}\n")));
    }
    let bank = |letter, names: [&str; 32], values: [u64; 32]| -> String {
        let cell = |n: usize| format!(" {:8} {:016x}", format!("{letter}{n}/{}", names[n]), values[n]);
        (0..32).map(|n| cell(n) + if n % 4 == 3 { "\n" } else { "" }).collect()
    };
    text += &bank('x', X_NAMES, hart.core.state.x);
    if let Some(fcsr) = Register::named("fcsr").filter(|_| with_floats).and_then(|register| hart.register(register)) {
        text += &format!(" fcsr     {fcsr:016x}\n{}", bank('f', F_NAMES, hart.core.state.f));
    }
    text
}

fn fetch(space: AddressSpace<'_>, address: u64) -> Option<u32> {
    let mut bytes = [0; 4];
    let (readable, bits) = (space.read(VirtAddr(address), &mut bytes) as u64, u32::from_le_bytes(bytes));
    (readable >= isa::length(bits)).then_some(if isa::length(bits) == 4 { bits } else { bits & 0xffff })
}

fn listing(hart: &Hart, pc: u64, bits: u32) -> String {
    let code = format!("{bits:00$x}", 2 * isa::length(bits) as usize);
    format!("{pc:#010x}:  {code:18}{}", isa::disassemble(&hart.platform().decoder, bits, pc))
}
