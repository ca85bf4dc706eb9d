//! RV64 as gdb numbers and describes its registers.

use std::num::NonZeroUsize;

use gdbstub::arch::{Arch, RegId, Registers};

use crate::cpu::{Hart, Register, csr};
use crate::isa::Extension;

const PC: usize = 32;
const FIRST_FLOAT: usize = 33;
const FIRST_CSR: usize = 65;
const PRIVILEGE: usize = FIRST_CSR + 4096;

pub enum Rv64 {}

impl Arch for Rv64 {
    type Usize = u64;
    type Registers = General;
    type BreakpointKind = usize;
    type RegId = Number;
}

/// What `g` carries: the integer registers and `pc`. gdb asks for the others one at a time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct General(pub Vec<u64>);

impl General {
    pub fn registers() -> Vec<Register> {
        (0..PC).map(Register::X).chain([Register::Pc]).collect()
    }
}

impl Registers for General {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.0.get(PC).copied().unwrap_or(0)
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().flat_map(|value| value.to_le_bytes()).map(Some).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        if bytes.len() == 8 * (PC + 1) { Ok(()) } else { Err(()) }
    }
}

/// A register under gdb's number for it. All have 64 bits.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub Register);

impl Number {
    pub fn register(number: usize) -> Option<Register> {
        Some(match number {
            ..PC => Register::X(number),
            PC => Register::Pc,
            FIRST_FLOAT..FIRST_CSR => Register::F(number - FIRST_FLOAT),
            FIRST_CSR..PRIVILEGE => Register::Csr((number - FIRST_CSR) as u16),
            PRIVILEGE => Register::Privilege,
            _ => return None,
        })
    }

    pub fn of(register: Register) -> usize {
        match register {
            Register::X(index) => index,
            Register::Pc => PC,
            Register::F(index) => FIRST_FLOAT + index,
            Register::Csr(number) => FIRST_CSR + usize::from(number),
            Register::Privilege => PRIVILEGE,
        }
    }
}

impl RegId for Number {
    fn from_raw_id(number: usize) -> Option<(Self, Option<NonZeroUsize>)> {
        Some((Self(Self::register(number)?), NonZeroUsize::new(8)))
    }

    fn to_raw_id(&self) -> Option<usize> {
        Some(Self::of(self.0))
    }
}

/// The target description of a hart, or of a Linux thread that runs on it.
///
/// For Linux, gdb steps by planting breakpoints. With no operating system it leaves stepping to the stub, which alone
/// can follow a trap.
pub fn describe(hart: &mut Hart, is_process: bool) -> String {
    let register = |name: &str, register, more: &str| {
        format!(r#"<reg name="{name}" bitsize="64" regnum="{}" {more}/>"#, Number::of(register))
    };
    let feature = |name, body: String| format!(r#"<feature name="org.gnu.gdb.riscv.{name}">{body}</feature>"#);
    let integer = |(index, &name): (usize, &&str)| match name {
        "ra" => register(name, Register::X(index), r#"type="code_ptr""#),
        "sp" | "gp" | "tp" => register(name, Register::X(index), r#"type="data_ptr""#),
        "s0" => register("fp", Register::X(index), r#"type="data_ptr""#),
        _ => register(name, Register::X(index), r#"type="int""#),
    };
    let integers: String = Register::X_NAMES.iter().enumerate().map(integer).collect();
    let mut features = feature("cpu", integers + &register("pc", Register::Pc, r#"type="code_ptr""#));

    let present = csr::all().filter(|(number, _)| hart.register(Register::Csr(*number)).is_some());
    let (float_csrs, csrs): (Vec<_>, Vec<_>) = present.partition(|(number, _)| *number <= csr::FCSR);
    let list = |csrs: Vec<(u16, String)>, more| -> String {
        csrs.iter().map(|(number, name)| register(name, Register::Csr(*number), more)).collect()
    };
    if hart.platform().extensions.has(Extension::F) {
        let float = |(index, name): (usize, &&str)| register(name, Register::F(index), r#"type="riscv_double""#);
        let floats: String = Register::F_NAMES.iter().enumerate().map(float).collect();
        let union = r#"<union id="riscv_double"><field name="float" type="ieee_single"/><field name="double" type="ieee_double"/></union>"#;
        features += &feature("fpu", format!("{union}{floats}{}", list(float_csrs, r#"group="float""#)));
    }
    if !is_process {
        // A function that gdb calls must not have timers and counters put back afterwards.
        features += &feature("csr", list(csrs, r#"save-restore="no" group="csr""#));
        features += &feature("virtual", register("priv", Register::Privilege, ""));
    }
    let system = if is_process { "GNU/Linux" } else { "none" };
    format!(
        r#"<?xml version="1.0"?><target version="1.0"><architecture>riscv:rv64</architecture><osabi>{system}</osabi>{features}</target>"#
    )
}
