//! A hart's private data for compiled code, and the way in.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::Thunks;
use crate::cpu::{Core, Mode, SLICE, status};
use crate::host::arena::Arena;

/// How many groups of accesses can keep their host address in memory at once.
pub const SLOTS: usize = 32;

const STACK_WORDS: usize = 1 << 15;
/// A deeper stack of return addresses is dropped. A slice can add one for each instruction, and a signal its frame.
const STACK_DEPTH: usize = STACK_WORDS - SLICE as usize - 4096;

/// What floating-point code may assume. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FloatLevel {
    /// The registers are all in `State`, and MXCSR is the host's.
    Off,
    /// `mstatus.FS` is dirty, the pinned registers are loaded, and MXCSR holds `fflags`.
    Live,
    /// MXCSR rounds as `frm` says.
    Dynamic,
    /// That is to nearest, with ties to even.
    Nearest,
}

/// All exceptions masked, no flags, and rounding to nearest.
const MXCSR_DEFAULT: u32 = 0x1f80;
/// MXCSR's bit for each of `fflags`: inexact, underflow, overflow, division by zero and invalid.
const FLAG_BITS: [u8; 5] = [0x20, 0x10, 0x08, 0x04, 0x01];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    /// Where the way in leads.
    pub(super) target: u64,
    /// `RAX`: a guest address.
    pub argument: u64,
    /// `RDX`: the site of a link, or a value that resumed code needs.
    pub spare: u64,
    /// An encoded [`Exit`](crate::jit::exit::Exit).
    pub exit: u64,
    pub budget: i64,
    pub(super) host_stack: u64,
    pub(super) stack: u64,
    /// The stack pointers of the modes that are not running. Zero until a mode is prepared.
    pub(super) stacks: [u64; 4],
    pub(super) float_level: u32,
    pub(super) mxcsr: u32,
    /// MXCSR without its flags.
    pub(super) mxcsr_control: u32,
    pub(super) mxcsr_default: u32,
    /// The bits of `sstatus` whose change is left to the interpreter.
    pub(super) status_blocked: u32,
    /// Those, and the ones whose change needs a closer look.
    pub(super) status_watched: u32,
    pub(super) slots: [u64; SLOTS],
    /// The sign bit of a single and of a double, each as a whole vector.
    pub(super) signs: [[u64; 2]; 2],
    pub(super) guest_flags: [u8; 64],
    pub(super) host_flags: [u8; 32],
    /// Where to try first for each value of the low 16 bits of `pc`. The code there checks for itself.
    pub(super) jumps: [[u64; 1 << 15]; 4],
    /// Host return addresses that mirror the guest's calls. They too are only guesses.
    returns: [[u64; STACK_WORDS]; 4],
}

impl Frame {
    #[inline(always)]
    pub fn of(core: &mut Core) -> &mut Self {
        bytemuck::from_bytes_mut(&mut bytemuck::cast_slice_mut(&mut core.annex)[..size_of::<Self>()])
    }

    /// Forgets all addresses of compiled code.
    pub fn reset(&mut self) {
        self.stacks = [0; 4];
        self.mxcsr_default = MXCSR_DEFAULT;
        self.signs = [[1 << 31, 0], [1 << 63, 0]];
        let bits = || FLAG_BITS.into_iter().zip(0..);
        self.host_flags = std::array::from_fn(|flags| bits().map(|(host, bit)| host * (flags as u8 >> bit & 1)).sum());
        self.guest_flags =
            std::array::from_fn(|flags| bits().map(|(host, bit)| u8::from(flags as u8 & host != 0) << bit).sum());
    }

    fn bottom(&self, mode: usize) -> u64 {
        (&raw const self.returns[mode][STACK_WORDS - 1]).addr() as u64
    }

    #[cold]
    fn prepare(&mut self, mode: Mode, arena: &Arena, thunks: &Thunks) {
        // Compiled code switches between these two by itself.
        let supervisor = [Mode::Supervisor, Mode::SupervisorSum];
        for &mode in if supervisor.contains(&mode) { &supervisor } else { std::slice::from_ref(&mode) } {
            let mode = mode as usize;
            self.jumps[mode].fill(arena.address(thunks.lookup[mode]));
            self.returns[mode][STACK_WORDS - 1] = arena.address(thunks.bottom[mode]);
            self.stacks[mode] = self.bottom(mode);
        }
    }

    /// Makes room for the calls of [`SLICE`] instructions.
    pub fn trim_stacks(&mut self) {
        for mode in 0..self.stacks.len() {
            if self.stacks[mode] != 0 && self.bottom(mode) - self.stacks[mode] > 8 * STACK_DEPTH as u64 {
                self.stacks[mode] = self.bottom(mode);
            }
        }
    }

    /// Gives up resuming the code that missed the TLB. Returns where it would have gone on.
    pub fn abandon(&mut self, mode: Mode) -> u64 {
        let depth = (self.bottom(mode as usize) - self.stack) as usize / 8;
        self.stack += 8;
        self.returns[mode as usize][STACK_WORDS - 1 - depth]
    }

    /// Readies the frame for [`enter`]. `interrupt_due` says that enabling interrupts may have to take one.
    #[inline(always)]
    pub fn open(core: &mut Core, arena: &Arena, thunks: &Thunks, interrupt_due: bool) {
        let (mode, state) = (core.state.mode(), &core.state);
        let (live, frm, fflags) = (state.status(status::SD), state.frm, state.fflags);
        let frame = Self::of(core);
        if frame.stacks[mode as usize] == 0 {
            frame.prepare(mode, arena, thunks);
        }
        frame.stack = frame.stacks[mode as usize];
        let blocked = if interrupt_due { status::SIE } else { 0 } | if live { status::FS } else { 0 };
        (frame.status_blocked, frame.status_watched) = (blocked as u32, (blocked | status::FS | status::SUM) as u32);
        frame.float_level = FloatLevel::Off as u32;
        if live {
            let (level, rounding) = match frm {
                0 => (FloatLevel::Nearest, 0),
                1 => (FloatLevel::Dynamic, 3),
                2 => (FloatLevel::Dynamic, 1),
                3 => (FloatLevel::Dynamic, 2),
                _ => (FloatLevel::Live, 0),
            };
            (frame.float_level, frame.mxcsr_control) = (level as u32, MXCSR_DEFAULT | rounding << 13);
            frame.mxcsr = frame.mxcsr_control | u32::from(frame.host_flags[usize::from(fflags & 31)]);
        }
    }

    /// Brings the hart's state up to date after the last [`enter`], but for `pc` and `steps`.
    #[inline(always)]
    pub fn close(core: &mut Core) {
        let mode = core.state.mode();
        let frame = Self::of(core);
        frame.stacks[mode as usize] = frame.stack;
        if frame.float_level != FloatLevel::Off as u32 {
            core.state.fflags = frame.guest_flags[frame.mxcsr as usize & 63];
        }
    }
}

pub fn supported() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("pclmulqdq")
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Runs compiled code from `target` until it exits. The frame is open for this arena, and the host is supported.
#[inline(always)]
pub(in crate::jit) fn enter(core: &mut Core, arena: &Arena, thunks: &Thunks, target: u32) {
    Frame::of(core).target = arena.address(target);
    let (way_in, core) = (arena.address(thunks.enter), std::ptr::from_mut(core).wrapping_byte_add(super::abi::BIAS));
    // Jumps take the place of a call and a return, so that the processor's return predictor sees only the guest's.
    // SAFETY: the arena holds only what the compiler emitted. That code touches nothing but `core`, the tables of
    // entries and the pages of guest RAM that the TLB names, and it comes back with the stack and MXCSR as they were.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "push rbp",
            "push rbx",
            "mov rbp, rdi",
            "lea rcx, [rip + 2f]",
            "push rcx",
            "jmp rax",
            "2:",
            "add rsp, 8",
            "pop rbx",
            "pop rbp",
            in("rax") way_in,
            in("rdi") core,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("no code at {way_in:#x} can run for {core:?} on this host");
}
