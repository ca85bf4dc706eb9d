//! A, which is Zalrsc and Zaamo: reservations and atomic memory operations. Zawrs: waiting on a reservation.

use super::Amo::{Combine, Swap};
use super::decode::{Row, row};
use super::fields::Fields;
use super::{Alu, Amo, Op, System, Width};

/// A word row and a doubleword row for each line. Whatever writes is sequentially consistent, with or without `aq`.
macro_rules! both_widths {
    ($($name:literal $funct5:literal $rs2:literal $meaning:expr;)*) => {
        &[$(
            row(concat!($name, ".w"), concat!($funct5, "..", $rs2, "..... 010 ..... 0101111"), $meaning),
            row(concat!($name, ".d"), concat!($funct5, "..", $rs2, "..... 011 ..... 0101111"), $meaning),
        )*]
    };
}

pub const ZALRSC: &[Row] = both_widths! {
    "lr" "00010" "00000" |f| Op::LoadReserved { width: width(f), rd: f.rd(), base: f.rs1(), release: release(f) };
    "sc" "00011" "....." |f| Op::StoreConditional { width: width(f), rd: f.rd(), base: f.rs1(), src: f.rs2() };
};

pub const ZAAMO: &[Row] = both_widths! {
    "amoswap" "00001" "....." |f| amo(f, Swap);
    "amoadd"  "00000" "....." |f| amo(f, Combine(Alu::Add));
    "amoxor"  "00100" "....." |f| amo(f, Combine(Alu::Xor));
    "amoand"  "01100" "....." |f| amo(f, Combine(Alu::And));
    "amoor"   "01000" "....." |f| amo(f, Combine(Alu::Or));
    "amomin"  "10000" "....." |f| amo(f, Combine(Alu::Min));
    "amomax"  "10100" "....." |f| amo(f, Combine(Alu::Max));
    "amominu" "11000" "....." |f| amo(f, Combine(Alu::Minu));
    "amomaxu" "11100" "....." |f| amo(f, Combine(Alu::Maxu));
};

/// A wait may end for any reason, so these are only hints that the hart is spinning.
pub const ZAWRS: &[Row] = &[
    row("wrs.nto", "0000000 01101 00000 000 00000 1110011", |_| Op::System(System::Pause { unbounded: true })),
    row("wrs.sto", "0000000 11101 00000 000 00000 1110011", |_| Op::System(System::Pause { unbounded: false })),
];

fn width(f: Fields) -> Width {
    if f.bits(12, 12) == 0 { Width::Word } else { Width::Double }
}

fn release(f: Fields) -> bool {
    f.bits(25, 25) != 0
}

fn amo(f: Fields, op: Amo) -> Op {
    Op::Amo { op, width: width(f), rd: f.rd(), base: f.rs1(), src: f.rs2() }
}
