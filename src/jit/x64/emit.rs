//! Turns a region into code, one instruction at a time.
//!
//! Instructions are counted without code of their own. At each point the emitter knows how many are *pending*, that
//! is, done but not yet taken from the budget. Code adjusts the budget only where paths with different counts meet.

use rustc_hash::FxHashMap;

use super::abi::BUDGET;
use super::asm::{Arith, Assembler, Cc, Mem, RCX, Site, Transfer};
use super::frame::FloatLevel;
use super::registers::Registers;
use super::{Thunks, csr, float};
use crate::cpu::Mode;
use crate::isa::Width::Double;
use crate::isa::{Alu, Extensions, Op};
use crate::jit::exit::{Exit, Point};
use crate::jit::region::{Instruction, Offsets, Region};

/// Above this the budget is brought up to date, which bounds how far code can overrun it.
const MAX_PENDING: i16 = 200;

#[derive(Clone, Copy)]
pub struct Label {
    pub position: u32,
    pub pending: i16,
}

/// A unit's labels, by offset.
pub type Labels = FxHashMap<u16, Label>;

/// What code is being compiled for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub thunks: &'a Thunks,
    pub unit: u16,
    pub mode: Mode,
    /// Whether other harts run at the same time.
    pub parallel: bool,
    pub extensions: Extensions,
}

/// Whether an operation has code. All others go to the interpreter.
pub fn compiles(op: Op, mode: Mode, extensions: Extensions) -> bool {
    match op {
        Op::Csr { op, src, csr, .. } => csr::compiles(op, src, csr, mode, extensions),
        Op::Float(float) => float::level_needed(float).is_some(),
        Op::System(_) | Op::Illegal => false,
        _ => true,
    }
}

/// Whether an operation's code overwrites `RDX`.
pub fn needs_spare(op: Op) -> bool {
    use Alu::*;
    match op {
        Op::Alu { op, .. } => {
            matches!(op, Mulh | Mulhsu | Mulhu | Div | Divu | Rem | Remu | DivW | DivuW | RemW | RemuW)
        }
        Op::StoreConditional { .. } | Op::Amo { .. } | Op::Csr { .. } => true,
        _ => false,
    }
}

pub struct Emitter<'a> {
    pub(super) asm: &'a mut Assembler,
    pub(super) target: Target<'a>,
    pub(super) labels: &'a mut Labels,
    /// The entries that the code has, by offset.
    pub entries: Vec<(u16, u32)>,
    /// The labels of the region.
    pub(super) planned: Offsets,
    /// For those yet to come, the pending count and the transfers that lead there.
    pub(super) promised: FxHashMap<u16, (i16, Vec<Site>)>,
    /// The instruction being compiled.
    pub(super) offset: u16,
    pub(super) pending: i16,
    /// What checks since the last label have shown: the level, and the registers that hold singles.
    pub(super) float_level: FloatLevel,
    pub(super) boxed: u32,
    pub(super) registers: Registers,
}

impl<'a> Emitter<'a> {
    pub fn new(asm: &'a mut Assembler, target: Target<'a>, labels: &'a mut Labels) -> Self {
        Self {
            asm,
            target,
            labels,
            entries: Vec::new(),
            planned: Offsets::default(),
            promised: FxHashMap::default(),
            offset: 0,
            pending: 0,
            float_level: FloatLevel::Off,
            boxed: 0,
            registers: Registers::default(),
        }
    }

    /// Returns the label of the start, which has `pending`. With `entry`, that is zero and the start gets an entry.
    pub fn region(&mut self, region: &Region, pending: i16, entry: bool) -> Label {
        self.planned = region.labels.clone();
        self.promised.insert(region.start, (pending, Vec::new()));
        let (mut start, mut entry, mut falls_in) = (None, entry, false);
        let mut rest = &region.instructions[..];
        while let [instruction, others @ ..] = rest {
            if instruction.offset == region.start && entry && !falls_in {
                self.entry(region.start);
                entry = false;
            }
            if instruction.label {
                let label = self.bind(instruction.offset);
                start = start.or((instruction.offset == region.start).then_some(label));
            }
            if self.pending > MAX_PENDING {
                self.settle(0);
            }
            self.offset = instruction.offset;
            self.arrange(instruction);
            let second = others.first().filter(|second| self.can_fuse(instruction, second));
            let last = match second {
                Some(second) if self.fuse(instruction, second) => second,
                _ => {
                    self.instruction(instruction);
                    instruction
                }
            };
            self.registers.written(last.op);
            rest = &others[usize::from(last.offset != instruction.offset)..];
            falls_in = last.next.is_some_and(|next| self.go_on(next, rest.first()));
        }
        let start = start.expect("a region holds its start");
        if entry {
            self.entry_to(region.start, start);
        }
        start
    }

    /// Whether nothing has to happen between two instructions.
    fn can_fuse(&self, first: &Instruction, second: &Instruction) -> bool {
        let in_place = self.registers.is_standard() || !second.ends_stretch;
        in_place
            && !second.label
            && second.tail.is_none()
            && second.moves.iter().all(Option::is_none)
            && first.next == Some(second.offset.into())
    }

    fn bind(&mut self, offset: u16) -> Label {
        let (pending, sites) = self.promised.remove(&offset).unwrap_or_default();
        sites.into_iter().for_each(|site| self.asm.land(site));
        let label = Label { position: self.asm.here(), pending };
        self.labels.entry(offset).or_insert(label);
        (self.pending, self.float_level, self.boxed) = (pending, FloatLevel::Off, 0);
        self.registers = Registers::default();
        label
    }

    fn instruction(&mut self, instruction: &Instruction) {
        if let Some(tail) = instruction.tail {
            self.check_tail(tail);
        }
        let addressing = instruction.addressing;
        match instruction.op {
            Op::Branch { .. } | Op::Jump { .. } | Op::JumpReg { .. } => return self.control(instruction),
            Op::System(_) | Op::Illegal => return self.leave(Transfer::Jump, Exit::Step(self.point())),
            Op::Alu { op, rd, a, b } => self.alu(op, rd, a, b),
            Op::AddPc { rd, offset } => self.set_address(rd, i64::from(self.offset) + i64::from(offset)),
            op @ (Op::Load { .. } | Op::Store { .. } | Op::FloatLoad { .. } | Op::FloatStore { .. }) => {
                self.access(op, addressing);
            }
            Op::ZeroBlock { base } => self.zero_block(base),
            Op::LoadReserved { width, rd, base, release } => {
                self.load_reserved(width, rd, base, release, instruction.is_doubtful)
            }
            Op::StoreConditional { width, rd, base, src } => self.store_conditional(width, rd, base, src),
            Op::Amo { op, width, rd, base, src } => self.amo(op, width, rd, base, src),
            Op::Fence { store_to_load } => self.fence(store_to_load),
            Op::Float(float) => self.float(float),
            Op::Csr { op, rd, src, csr } => self.csr(op, rd, src, csr, instruction.end()),
        }
        self.pending += 1;
    }

    /// The point before the current instruction.
    pub(super) fn point(&self) -> Point {
        Point { unit: self.target.unit, offset: self.offset, pending: self.pending }
    }

    /// Changes the budget so that `pending` instructions are pending. It keeps the flags.
    pub(super) fn settle(&mut self, pending: i16) {
        if pending != self.pending {
            let forwards = self.registers.forwarded.1 == self.asm.here();
            self.asm.lea(Double, BUDGET, Mem::new(BUDGET, (pending - self.pending).into()));
            self.pending = pending;
            self.keep_forwarding(forwards);
        }
    }

    /// As [`Self::settle`], but `Cc::Less` then tells that the budget is spent.
    pub(super) fn spend(&mut self, pending: i16) {
        self.asm.arith_imm(Arith::Sub, Double, BUDGET, (self.pending - pending).into());
        self.pending = pending;
    }

    fn keep_forwarding(&mut self, forwards: bool) {
        if forwards {
            self.registers.forwarded.1 = self.asm.here();
        }
    }

    /// Emits code out of line. Returns its position.
    pub(super) fn cold(&mut self, body: impl FnOnce(&mut Self)) -> u32 {
        let pending = self.pending;
        self.asm.switch();
        let start = self.asm.here();
        body(self);
        self.asm.switch();
        self.pending = pending;
        start
    }

    /// If `cc` holds, runs `body` out of line and comes back.
    pub(super) fn detour(&mut self, cc: Cc, body: impl FnOnce(&mut Self)) {
        let site = self.asm.open(Transfer::If(cc));
        let back = self.asm.here();
        self.cold(|this| {
            this.asm.land(site);
            body(this);
            this.asm.transfer(Transfer::Jump, back);
        });
    }

    pub(super) fn leave(&mut self, how: Transfer, exit: Exit) {
        self.asm.mov_imm(RCX, exit.encode());
        self.asm.transfer(how, self.target.thunks.exit);
    }

    /// Out-of-line code that leaves the current instruction to the interpreter.
    pub(super) fn step_stub(&mut self) -> u32 {
        self.cold(|this| {
            this.standardise();
            this.leave(Transfer::Jump, Exit::Step(this.point()));
        })
    }

    pub(super) fn step_if(&mut self, cc: Cc) {
        let stub = self.step_stub();
        self.asm.transfer(Transfer::If(cc), stub);
    }
}
