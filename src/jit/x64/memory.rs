//! Loads and stores through the TLB.

use super::abi::{TlbField, XMM0, frame, state};
use super::asm::{Arith, Cc, Mem, RAX, RCX, RDX, Reg, Site, Transfer, Vex};
use super::emit::Emitter;
use super::float::XOR;
use super::frame::FloatLevel;
use super::thunks::tlb_slot;
use crate::bus::PAGE_SIZE;
use crate::cpu::tlb::Table;
use crate::cpu::{Access, Privilege, envcfg};
use crate::isa::Width::{Byte, Double, Half, Word};
use crate::isa::{Extensions, Op, X};
use crate::jit::exit::{Exit, Probe};
use crate::jit::groups::{Addressing, Holder};
use crate::jit::operands::access_of;

const STORE_VECTOR: Vex = Vex(0, 1, 0x11);

/// The jump by which a group's miss can be sent to a careful region, given where that miss resumes.
pub fn careful_site(resumes_at: u32) -> Site {
    Site(resumes_at - MISS_LENGTH - 4)
}

/// The bytes of `mov` and `call` from a group's careful site to where its miss resumes.
const MISS_LENGTH: u32 = 10 + 5;

impl Probe {
    pub(super) fn single(access: Access, size: usize) -> Self {
        Self { certain: access, wanted: access, span: size as u16, grouped: false }
    }
}

impl Emitter<'_> {
    /// Turns the virtual address in `address` into its offset in the page. Returns where the page's host address is.
    /// On a miss it keeps `RDX`.
    pub(super) fn probe(&mut self, address: Reg, probe: Probe) -> Mem {
        let table = Table::of(self.target.mode, Access::Read);
        let tag = if probe.wanted == Access::Write { TlbField::WRITE } else { TlbField::READ };
        let (tag, retry) = (tag.of(table), self.asm.here());
        tlb_slot(self.asm, table, address);
        self.asm.arith(Arith::Sub, Double, address, tag);
        self.asm.arith_imm(Arith::Cmp, Double, address, PAGE_SIZE as i32 - i32::from(probe.span));
        let miss = self.cold(|this| {
            this.asm.arith(Arith::Add, Double, address, tag);
            if address != RAX {
                this.asm.mov(Double, RAX, address);
            }
            this.standardise();
            let site = probe.grouped.then(|| this.asm.open_patchable(Transfer::Jump));
            site.inspect(|&site| this.asm.land(site));
            this.leave(Transfer::Call, Exit::Miss(this.point(), probe));
            debug_assert!(site.is_none_or(|site| site == careful_site(this.asm.here())));
            this.reseat();
            this.asm.transfer(Transfer::Jump, retry);
        });
        self.asm.transfer(Transfer::If(Cc::Above), miss);
        TlbField::HOST.of(table)
    }

    /// Turns the virtual address in `address` into the host's.
    pub(super) fn translate(&mut self, address: Reg, probe: Probe) -> Mem {
        let host = self.probe(address, probe);
        self.asm.arith(Arith::Add, Double, address, host);
        Mem::new(address, 0)
    }

    /// The host's operand for a load or store. With `keep_rcx` it does not involve `RCX`.
    fn locate(&mut self, op: Op, addressing: Addressing, keep_rcx: bool) -> Mem {
        let (base, offset, size, access) = access_of(op).expect("the operation is a load or a store");
        let slot = |number: u8| frame!(slots).plus(8 * i32::from(number));
        match addressing {
            Addressing::Alone => {
                self.sum(RAX, base, offset);
                if keep_rcx {
                    return self.translate(RAX, Probe::single(access, size));
                }
                let host = self.probe(RAX, Probe::single(access, size));
                if let (Some(address), 0) = (self.seat(base), offset) {
                    // This way the access waits for one load only, and not for the check's subtraction too.
                    self.asm.mov(Double, RCX, TlbField::ADDEND.of(Table::of(self.target.mode, access)));
                    return Mem::new(RCX, 0).indexed(address, 0);
                }
                self.asm.mov(Double, RCX, host);
                Mem::new(RCX, 0).indexed(RAX, 0)
            }
            Addressing::Leader { holder, distance, probe } => {
                let address = if holder == Holder::Spare { RDX } else { RAX };
                self.sum(address, base, offset - i32::from(distance));
                let lowest = self.translate(address, probe);
                if let Holder::Slot(number) = holder {
                    self.asm.store(Double, slot(number), address);
                }
                lowest.plus(distance.into())
            }
            Addressing::Member { holder: Holder::Spare, distance } => Mem::new(RDX, distance.into()),
            Addressing::Member { holder: Holder::Slot(number), distance } => {
                self.asm.mov(Double, RAX, slot(number));
                Mem::new(RAX, distance.into())
            }
        }
    }

    pub(super) fn access(&mut self, op: Op, addressing: Addressing) {
        if matches!(op, Op::FloatLoad { .. } | Op::FloatStore { .. }) {
            self.require_floats(FloatLevel::Live);
        }
        let needs_scratch = matches!(op, Op::Store { src, .. } if src != X::ZERO && self.seat(src).is_none());
        let memory = self.locate(op, addressing, needs_scratch);
        match op {
            Op::Load { width, signed, rd, .. } => {
                self.asm.extend(width, signed, self.destination(rd), memory);
                self.write(rd, self.destination(rd));
            }
            Op::Store { width, src: X::ZERO, .. } => self.asm.store_imm(width, memory, 0),
            Op::Store { width, src, .. } => {
                let value = self.read(src, RCX);
                self.asm.store(width, memory, value);
            }
            Op::FloatLoad { precision, rd, .. } => self.load_float(precision, rd, memory.into()),
            Op::FloatStore { precision, src, .. } => self.store_float(precision, memory, src),
            _ => unreachable!("{op:?} has no address"),
        }
    }

    pub(super) fn zero_block(&mut self, base: X) {
        let privilege = self.target.mode.privilege();
        for (envcfg, governs) in [(state!(menvcfg), Privilege::Supervisor), (state!(senvcfg), Privilege::User)] {
            if privilege <= governs {
                self.asm.test_imm(Byte, envcfg, envcfg::CBZE as i32);
                self.step_if(Cc::Equal);
            }
        }
        let size = Extensions::CACHE_BLOCK as i32;
        self.copy(RAX, base);
        self.asm.arith_imm(Arith::And, Double, RAX, -size);
        let block = self.translate(RAX, Probe::single(Access::Write, size as usize));
        self.asm.vex(XOR, Word, XMM0.0, XMM0.0, XMM0);
        (0..size).step_by(16).for_each(|distance| self.asm.vex(STORE_VECTOR, Word, XMM0.0, 0, block.plus(distance)));
    }

    /// Checks that the next page can be executed, and that it starts with the second half of this instruction.
    pub(super) fn check_tail(&mut self, tail: u16) {
        let (table, step) = (Table::of(self.target.mode, Access::Fetch), self.step_stub());
        self.address(RAX, PAGE_SIZE as i64);
        tlb_slot(self.asm, table, RAX);
        self.asm.arith(Arith::Cmp, Double, RAX, TlbField::READ.of(table));
        self.asm.transfer(Transfer::If(Cc::NotEqual), step);
        self.asm.mov(Double, RAX, TlbField::HOST.of(table));
        self.asm.extend(Half, false, RAX, Mem::new(RAX, 0));
        self.asm.arith_imm(Arith::Cmp, Word, RAX, tail.into());
        self.asm.transfer(Transfer::If(Cc::NotEqual), step);
    }
}
