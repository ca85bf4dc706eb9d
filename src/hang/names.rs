//! Names for the guest's code, from the files that it was loaded from, or from a running Linux kernel's own table.

use std::path::Path;
use std::sync::Arc;

use crate::bus::VirtAddr;
use crate::cpu::AddressSpace;
use crate::formats::Program;
use crate::formats::debug::{self, DebugFile, Frame, Symbols};
use crate::inspect::{Kernel, Linux};
use crate::machine::{Firmware, Stopped, layout};

/// Where a kernel that can be anywhere is put, from the start of RAM, above firmware of the usual size.
const KERNEL_OFFSET: u64 = 2 << 20;

pub struct Names {
    /// Each with the distances from its linked addresses at which it may run.
    files: Vec<(Arc<DebugFile>, Vec<u64>)>,
    linux: Option<(Arc<Kernel>, Symbols)>,
}

impl Names {
    /// `preferred` come before the machine's own files. Whatever cannot be read gives no names.
    pub fn new(machine: &Stopped, preferred: impl IntoIterator<Item = Arc<DebugFile>>) -> Self {
        let (config, base) = (machine.config(), layout::RAM_BASE.0);
        let open = |path: &Path, offset: u64| {
            // A pipe has been read already, and opening it again would wait for ever.
            let file = DebugFile::open(Some(path).filter(|path| path.is_file())?).ok()?;
            // A kernel runs at its physical address until it turns paging on.
            let program = Program::read(path, base + offset, &(base..base + config.memory)).ok()?;
            let physical = program.entry.wrapping_sub(file.entry());
            let distances = if file.entry() < base { vec![physical] } else { vec![0, physical] };
            Some((Arc::new(file), distances))
        };
        let offset = if config.firmware == Firmware::None { 0 } else { KERNEL_OFFSET };
        let mut files: Vec<_> = preferred.into_iter().map(|file| (file, vec![0])).collect();
        files.extend(config.kernel.iter().filter_map(|kernel| open(&kernel.path, offset)));
        if let Firmware::File(path) = &config.firmware {
            files.extend(open(path, 0));
        }
        let kernel = Linux::new(machine.board().ram.clone(), None).and_then(|linux| linux.kernel(machine));
        let linux = kernel.ok().map(|kernel| (kernel.clone(), kernel.module_symbols().unwrap_or_default()));
        Self { files, linux }
    }

    /// The file that holds an address, and its distance from where it was linked.
    fn file_at(&self, address: u64) -> Option<(&DebugFile, u64)> {
        let mut placed = self.files.iter().flat_map(|(file, all)| all.iter().map(move |&distance| (&**file, distance)));
        placed.find(|(file, distance)| {
            let linked = address.wrapping_sub(*distance);
            file.contents(linked..linked.saturating_add(1)).is_some_and(|bytes| !bytes.is_empty())
        })
    }

    /// Such as `0x80000010 in main+0x8 at kernel.c:12`.
    pub fn place(&self, pc: u64) -> String {
        self.place_of(pc, pc)
    }

    /// Names `pc` by what is at `within`, which differs for a return address.
    fn place_of(&self, pc: u64, within: u64) -> String {
        let symbol = |symbols: &Symbols, address| {
            let (name, offset) = symbols.name(address)?;
            let name = addr2line::demangle_auto(name.into(), None);
            Some(format!(" in {name}+{:#x}", offset + (pc - within)))
        };
        let mut text = format!("{pc:#x}");
        if let Some((file, distance)) = self.file_at(within) {
            let linked = within.wrapping_sub(distance);
            text.extend(symbol(file.symbols(), linked));
            let places = file.places(linked);
            if let Some(debug::Place { file: Some(source), line: Some(line), .. }) = places.last() {
                text += &format!(" at {source}:{line}");
            }
            text.extend(places.iter().rev().skip(1).map(|inlined| format!(", inlining {inlined}")));
        } else if let Some((kernel, modules)) = &self.linux {
            text.extend(symbol(modules, within).or_else(|| symbol(kernel.symbols(), within)));
        }
        // The names are the guest's, and must not drive the terminal.
        text.replace(char::is_control, "?")
    }

    /// The place of `frame`, and of each call that led to it.
    pub fn backtrace(&self, frame: Frame, space: AddressSpace) -> Vec<String> {
        let load = |address| {
            let mut word = [0; 8];
            (space.read(VirtAddr(address), &mut word) == word.len()).then(|| u64::from_le_bytes(word))
        };
        let mut trace = debug::backtrace(frame, &load, |address| self.file_at(address));
        // After a call to nowhere, or in code that describes no frames, `ra` is the only clue.
        let ra = frame.x[1];
        let is_lost = trace.len() == 1 || super::halt::fetch(space, frame.pc).is_none() && trace[1] != ra;
        if is_lost
            && ra != frame.pc
            && ra != 0
            && (self.file_at(ra - 1).is_some() || space.read(VirtAddr(ra), &mut [0]) > 0)
        {
            let from_caller = debug::backtrace(Frame { pc: ra, ..frame }, &load, |address| self.file_at(address));
            trace.truncate(1);
            trace.extend(from_caller);
        }
        trace.iter().enumerate().map(|(depth, &pc)| self.place_of(pc, pc.saturating_sub((depth > 0).into()))).collect()
    }
}
