//! The code at the start of every arena, which all regions share.

use super::abi::{self, BUDGET, CORE, SEATS, STANDARD, TlbField, frame};
use super::asm::{Arith, Assembler, Cc, Mem, RAX, RCX, RDX, RSP, Reg, Shift, Transfer};
use super::float;
use crate::bus::PAGE_SIZE;
use crate::cpu::tlb::{DATA_LEN, Table};
use crate::cpu::{Access, Mode};
use crate::isa::F;
use crate::isa::Width::{Byte, Double, Half, Word};
use crate::jit::code::{FIRST_ENTRY, Slots};
use crate::jit::exit::Exit;

/// Positions in the arena. Where `RAX` is not said to hold something else, it holds the guest's `pc`.
#[derive(Default)]
pub struct Thunks {
    pub(super) enter: u32,
    /// Returns to the code that missed the TLB.
    pub resume: u32,
    /// Leaves with the [`Exit`] in `RCX`.
    pub(super) exit: u32,
    pub(super) spent: u32,
    /// As `spent`, for a guest's return. It pops the host's return address too.
    pub(super) spent_returning: u32,
    /// Leaves to link the site in `RDX`.
    pub(super) far: u32,
    /// For each mode, finds the code for `pc`.
    pub(super) lookup: [u32; 4],
    /// For each mode, the return address under all others.
    pub(super) bottom: [u32; 4],
}

/// No entry accepts this as its `pc`, since real ones are even.
const NO_PC: u64 = 1 << 63 | 1;

impl Thunks {
    /// `arena` and `slots` are the host addresses of the arena and of unit zero's [`Slots`].
    pub fn emit(asm: &mut Assembler, arena: u64, slots: u64) -> Self {
        let mut thunks = Self { enter: asm.here(), ..Self::default() };
        enter(asm);
        thunks.resume = asm.here();
        asm.ret();
        thunks.exit = asm.here();
        exit(asm);
        let mut leave = |exit: Exit| {
            let start = asm.here();
            asm.mov_imm(RCX, exit.encode());
            asm.transfer(Transfer::Jump, thunks.exit);
            start
        };
        let (spent, far, unknown) = (leave(Exit::Spent), leave(Exit::Far), leave(Exit::Lookup));
        (thunks.spent, thunks.far) = (spent, far);

        // Whatever the return reaches rejects `NO_PC` and goes to `lookup`, which finds the real one in `RDX`.
        thunks.spent_returning = asm.here();
        asm.mov(Double, RDX, RAX);
        asm.mov_imm(RAX, NO_PC);
        asm.ret();
        let returned = asm.here();
        asm.mov(Double, RAX, RDX);
        asm.transfer(Transfer::Jump, spent);

        for mode in Mode::ALL {
            let lookup = asm.here();
            asm.test_imm(Byte, RAX, 1);
            asm.transfer(Transfer::If(Cc::NotEqual), returned);
            find_entry(asm, mode, slots, unknown);
            asm.mov_imm(RCX, arena);
            asm.arith(Arith::Add, Double, RDX, RCX);
            let guess = jump_cache(asm, mode);
            asm.store(Double, guess, RDX);
            asm.indirect(Transfer::Jump, RDX);

            // The call puts the address of the bottom back on the stack.
            let refill = asm.here();
            asm.transfer(Transfer::Call, lookup);
            (thunks.lookup[mode as usize], thunks.bottom[mode as usize]) = (lookup, asm.here());
            asm.transfer(Transfer::Jump, refill);
        }
        assert!(asm.here() >= FIRST_ENTRY);
        thunks
    }
}

/// Puts in `RCX` the slot for `address`, counted from the start of `table`.
pub fn tlb_slot(asm: &mut Assembler, table: Table, address: Reg) {
    if table.len == DATA_LEN {
        return asm.bextr(RCX, address, CORE);
    }
    asm.rorx(Word, RCX, address, PAGE_SIZE.ilog2() as u8);
    asm.arith_imm(Arith::And, Word, RCX, table.len as i32 - 1);
}

/// The place in the jump cache for the `pc` in `RAX`.
pub fn jump_cache(asm: &mut Assembler, mode: Mode) -> Mem {
    asm.extend(Half, false, RCX, RAX);
    frame!(jumps).plus((mode as i32) << 18).indexed(RCX, 2)
}

/// Puts the position of the code for `pc` in `RDX`.
fn find_entry(asm: &mut Assembler, mode: Mode, slots: u64, unknown: u32) {
    let table = Table::of(mode, Access::Fetch);
    tlb_slot(asm, table, RAX);
    asm.mov(Double, RDX, RAX);
    asm.arith(Arith::Sub, Double, RDX, TlbField::READ.of(table));
    asm.arith_imm(Arith::Cmp, Double, RDX, PAGE_SIZE as i32);
    asm.transfer(Transfer::If(Cc::AboveEqual), unknown);
    asm.extend(Half, false, RCX, TlbField::CODE.of(table));
    asm.shift(Shift::Shl, Double, RCX, size_of::<Slots>().trailing_zeros() as u8);
    asm.lea(Double, RDX, Mem::new(RCX, 0).indexed(RDX, 1));
    asm.mov_imm(RCX, slots);
    asm.mov(Word, RDX, Mem::new(RCX, 0).indexed(RDX, 0));
    asm.arith_imm(Arith::Cmp, Word, RDX, FIRST_ENTRY as i32);
    asm.transfer(Transfer::If(Cc::Below), unknown);
}

/// Emits `body` so that it runs only while the floating-point registers are live.
fn if_floats_live(asm: &mut Assembler, body: impl FnOnce(&mut Assembler)) {
    asm.arith_imm(Arith::Cmp, Word, frame!(float_level), 0);
    let skip = asm.open(Transfer::If(Cc::Equal));
    body(asm);
    asm.land(skip);
}

fn pinned_floats() -> impl Iterator<Item = (super::asm::Xmm, Mem)> {
    (0..32).filter_map(|number| Some((abi::pinned_float(F(number))?, abi::float_home(F(number)))))
}

fn enter(asm: &mut Assembler) {
    if_floats_live(asm, |asm| {
        asm.ldmxcsr(frame!(mxcsr));
        pinned_floats().for_each(|(register, home)| float::copy(asm, register, home.into()));
    });
    asm.store(Double, frame!(host_stack), RSP);
    let saved = [(RSP, frame!(stack)), (BUDGET, frame!(budget)), (RAX, frame!(argument)), (RDX, frame!(spare))];
    for (register, from) in saved.into_iter().chain(SEATS.into_iter().zip(STANDARD.map(abi::home))) {
        asm.mov(Double, register, from);
    }
    asm.indirect(Transfer::Jump, frame!(target));
}

fn exit(asm: &mut Assembler) {
    let saved = [
        (RCX, frame!(exit)),
        (RSP, frame!(stack)),
        (BUDGET, frame!(budget)),
        (RAX, frame!(argument)),
        (RDX, frame!(spare)),
    ];
    for (register, to) in saved.into_iter().chain(SEATS.into_iter().zip(STANDARD.map(abi::home))) {
        asm.store(Double, to, register);
    }
    asm.mov(Double, RSP, frame!(host_stack));
    if_floats_live(asm, |asm| {
        asm.stmxcsr(frame!(mxcsr));
        asm.ldmxcsr(frame!(mxcsr_default));
        pinned_floats().for_each(|(register, home)| float::store(asm, home, register));
    });
    asm.indirect(Transfer::Jump, Mem::new(RSP, 0));
}
