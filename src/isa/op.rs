//! The few operations that all instructions come down to.

use super::Alu;

/// An integer register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct X(pub u8);

impl X {
    pub const ZERO: Self = Self(0);
    pub const RA: Self = Self(1);
    pub const SP: Self = Self(2);

    pub const fn index(self) -> usize {
        self.0 as usize % 32
    }
}

/// A floating-point register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct F(pub u8);

impl F {
    pub const fn index(self) -> usize {
        self.0 as usize % 32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Reg(X),
    /// Sign-extended.
    Imm(i32),
}

/// The size of a value, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Byte = 1,
    Half = 2,
    Word = 4,
    Double = 8,
}

impl Width {
    pub const fn bytes(self) -> usize {
        self as usize
    }

    pub const fn sign_extend(self, value: u64) -> u64 {
        let unused = 64 - 8 * self as u32;
        ((value << unused) as i64 >> unused) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Eq,
    Ne,
    Lt,
    Ge,
    Ltu,
    Geu,
}

impl Condition {
    pub const fn holds(self, a: u64, b: u64) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => (a as i64) < b as i64,
            Self::Ge => a as i64 >= b as i64,
            Self::Ltu => a < b,
            Self::Geu => a >= b,
        }
    }
}

/// How an atomic memory operation combines the value in memory with its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amo {
    Swap,
    /// Both inputs are sign-extended first, which keeps the order of unsigned words too.
    Combine(Alu),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CsrOp {
    Write,
    Set,
    Clear,
}

impl CsrOp {
    /// Whether the CSR is written. The decoder gives `x0` as an immediate zero.
    pub fn writes(self, src: Operand) -> bool {
        self == Self::Write || src != Operand::Imm(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    /// The upper half of a register that holds a single.
    pub const NAN_BOX: u64 = 0xffff_ffff << 32;

    pub const fn width(self) -> Width {
        match self {
            Self::Single => Width::Word,
            Self::Double => Width::Double,
        }
    }
}

/// Where sign injection takes the result's sign from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Copy,
    Negate,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOp {
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    MulAdd {
        negate_product: bool,
        negate_addend: bool,
    },
    Inject(Sign),
    Min,
    Max,
    /// As `Min`, but a NaN wins.
    Minimum,
    Maximum,
    Round {
        exact: bool,
    },
    /// From the other precision.
    Convert,
    /// `rs1` is an index into Zfa's table.
    Constant,
    // These write an integer register.
    Eq,
    Lt,
    Le,
    LtQuiet,
    LeQuiet,
    Class,
    ToInt {
        width: Width,
        signed: bool,
    },
    ToWordModular,
    MoveToInt,
    // These read an integer register.
    FromInt {
        width: Width,
        signed: bool,
    },
    MoveFromInt,
}

impl FloatOp {
    pub const fn writes_integer(self) -> bool {
        use FloatOp::*;
        matches!(self, Eq | Lt | Le | LtQuiet | LeQuiet | Class | ToInt { .. } | ToWordModular | MoveToInt)
    }

    /// Whether the operation can change a floating-point register or flag, and so makes `mstatus.FS` dirty.
    pub const fn dirties(self) -> bool {
        !matches!(self, Self::Class | Self::MoveToInt)
    }
}

/// A floating-point computation. `op` says which register file each number refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Float {
    pub op: FloatOp,
    pub precision: Precision,
    pub rd: u8,
    pub rs1: u8,
    pub rs2: u8,
    pub rs3: u8,
    /// The rounding mode field, if the instruction has one.
    pub rm: Option<u8>,
}

impl Float {
    /// The value of `rm` that defers to `frm`.
    pub const DYNAMIC: u8 = 7;
}

/// Operations on the hart itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Ecall,
    Ebreak,
    Mret,
    Sret,
    Wfi,
    /// The hart is spinning. `unbounded` is `wrs.nto`, which `mstatus.TW` forbids.
    Pause {
        unbounded: bool,
    },
    FenceI,
    SfenceVma {
        address: X,
        asid: X,
    },
    /// Does nothing, but not in U-mode.
    OrderInvalidations,
    /// `jalr` on a hart without compressed instructions. It traps unless its target is a multiple of four.
    AlignedJump {
        link: X,
        base: X,
        offset: i16,
    },
    /// On such a hart, a branch or `jal` whose offset is not a multiple of four. It traps if it is taken.
    MisalignedBranch {
        condition: Condition,
        a: X,
        b: X,
        offset: i32,
    },
    /// Cleans, flushes or invalidates a cache block.
    ManageBlock {
        base: X,
        invalidate: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Alu { op: Alu, rd: X, a: X, b: Operand },
    AddPc { rd: X, offset: i32 },
    Jump { link: X, offset: i32 },
    JumpReg { link: X, base: X, offset: i32 },
    Branch { condition: Condition, a: X, b: X, offset: i32 },
    Load { width: Width, signed: bool, rd: X, base: X, offset: i32 },
    Store { width: Width, src: X, base: X, offset: i32 },
    LoadReserved { width: Width, rd: X, base: X, release: bool },
    StoreConditional { width: Width, rd: X, base: X, src: X },
    Amo { op: Amo, width: Width, rd: X, base: X, src: X },
    ZeroBlock { base: X },
    Fence { store_to_load: bool },
    FloatLoad { precision: Precision, rd: F, base: X, offset: i32 },
    FloatStore { precision: Precision, src: F, base: X, offset: i32 },
    Float(Float),
    Csr { op: CsrOp, rd: X, src: Operand, csr: u16 },
    System(System),
    Illegal,
}
