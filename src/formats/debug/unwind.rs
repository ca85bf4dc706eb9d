//! Backtraces, by call frame information where a file has it, and otherwise by frame pointers.

use std::sync::OnceLock;

use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, FrameDescriptionEntry, Register, RegisterRule};
use gimli::{UnwindContext, UnwindSection};

use super::{DebugFile, Reader};

const RA: usize = 1;
const SP: usize = 2;
const FP: usize = 8;
/// The most frames in a backtrace.
const DEPTH_LIMIT: usize = 256;

/// The registers of one activation of a function.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub pc: u64,
    pub x: [u64; 32],
}

/// Reads an aligned word of the stack.
type Load<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// Returns `pc` and then each return address. To name the call, look up the byte before a return address.
///
/// `file_at` gives the file that holds an address, and how far above its linked addresses it was loaded.
pub fn backtrace<'a>(mut frame: Frame, load: Load, file_at: impl Fn(u64) -> Option<(&'a DebugFile, u64)>) -> Vec<u64> {
    let mut trace = vec![frame.pc];
    while trace.len() < DEPTH_LIMIT {
        let innermost = trace.len() == 1;
        let address = frame.pc.wrapping_sub((!innermost).into());
        let described = file_at(address).and_then(|(file, bias)| {
            let CallFrames { eh_frame, debug_frame } = &file.frames;
            let address = address.wrapping_sub(bias);
            eh_frame.caller(&frame, address, load).or_else(|| debug_frame.caller(&frame, address, load))
        });
        let Some(caller) = described.or_else(|| by_frame_pointer(&frame, innermost, load)) else { break };
        // Only a leaf can have no stack of its own.
        if caller.pc == 0 || caller.x[SP] < frame.x[SP] || caller.x[SP] == frame.x[SP] && !innermost {
            break;
        }
        trace.push(caller.pc);
        frame = caller;
    }
    trace
}

/// `s0` holds the caller's `sp`. Below that lie `ra` and the caller's `s0`, or, in a leaf built by GCC, only `s0`.
fn by_frame_pointer(frame: &Frame, innermost: bool, load: Load) -> Option<Frame> {
    let is_on_stack = |address: u64| address.is_multiple_of(16) && address.wrapping_sub(frame.x[SP]) < 1 << 20;
    let top = Some(frame.x[FP]).filter(|&top| is_on_stack(top))?;
    let first = load(top.wrapping_sub(8))?;
    let mut caller = *frame;
    caller.x[SP] = top;
    (caller.pc, caller.x[FP]) = if innermost && is_on_stack(first) && first > top {
        (frame.x[RA], first)
    } else {
        (first, load(top.wrapping_sub(16))?)
    };
    Some(caller)
}

pub(super) struct CallFrames {
    eh_frame: Table<EhFrame<Reader>>,
    debug_frame: Table<DebugFrame<Reader>>,
}

impl CallFrames {
    pub fn new(eh_frame: Reader, eh_frame_address: u64, debug_frame: Reader) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(eh_frame_address);
        Self {
            eh_frame: Table::new(eh_frame.into(), bases.clone()),
            debug_frame: Table::new(debug_frame.into(), bases),
        }
    }
}

struct Table<Section> {
    section: Section,
    bases: BaseAddresses,
    /// By address. Built on first use.
    functions: OnceLock<Vec<FrameDescriptionEntry<Reader>>>,
}

impl<Section: UnwindSection<Reader>> Table<Section> {
    fn new(section: Section, bases: BaseAddresses) -> Self {
        Self { section, bases, functions: OnceLock::new() }
    }

    fn index(&self) -> Vec<FrameDescriptionEntry<Reader>> {
        let (mut entries, mut functions) = (self.section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                functions.extend(partial.parse(Section::cie_from_offset));
            }
        }
        functions.sort_by_key(FrameDescriptionEntry::initial_address);
        functions
    }

    /// The outermost function has a caller whose `pc` is zero.
    fn caller(&self, frame: &Frame, address: u64, load: Load) -> Option<Frame> {
        let functions = self.functions.get_or_init(|| self.index());
        let function = &functions[functions.partition_point(|it| it.initial_address() <= address).checked_sub(1)?];
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&self.section, &self.bases, &mut context, address).ok()?;
        let value = |register: Register| frame.x.get(usize::from(register.0)).copied();
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let top = value(register)?.wrapping_add_signed(offset);
        let restored = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => value(register),
            Some(RegisterRule::Offset(offset)) => load(top.wrapping_add_signed(offset)),
            Some(RegisterRule::ValOffset(offset)) => Some(top.wrapping_add_signed(offset)),
            Some(RegisterRule::Register(other)) => value(other),
            Some(_) => None,
        };
        let mut x = std::array::from_fn(|number| restored(Register(number as u16)).unwrap_or(0));
        x[SP] = top;
        Some(Frame { pc: restored(function.cie().return_address_register()).unwrap_or(0), x })
    }
}
