//! The symbols and debug info of an ELF file.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gimli::{Dwarf, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use parking_lot::Mutex;

use super::unwind::CallFrames;
use super::{Layouts, Reader, Symbol, Symbols, Wanted, dwarf_types};
use crate::formats::{Blob, Error, elf};

/// The most that a file, or a section once unpacked, may hold. Debian's vmlinux with debug info has a tenth of it.
const SIZE_LIMIT: u64 = 4 << 30;

/// A place in the source. What the file does not say is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.as_deref().unwrap_or("??"))?;
        self.file.iter().try_for_each(|file| write!(f, " at {file}"))?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}

/// All addresses are those that the file was linked for.
pub struct DebugFile {
    entry: u64,
    symbols: Symbols,
    /// The sections that are loaded, each with its address.
    loaded: Vec<(u64, Reader)>,
    btf: Reader,
    dwarf: Arc<Dwarf<Reader>>,
    /// Built on first use.
    lines: Mutex<Option<addr2line::Context<Reader>>>,
    pub(super) frames: CallFrames,
}

fn malformed(error: impl fmt::Display) -> Error {
    Error::Malformed(error.to_string())
}

fn reader(bytes: &[u8]) -> Reader {
    Reader::new(bytes.into(), LittleEndian)
}

impl DebugFile {
    /// Reads a riscv64 ELF file, which may be packed with gzip.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let blob = Blob::open(path, SIZE_LIMIT)?.unpacked(SIZE_LIMIT)?;
        if !blob.has(0, &object::elf::ELFMAG) {
            return Err(Error::NotElf);
        } else if blob.len() > SIZE_LIMIT {
            return Err(Error::TooLarge { limit: SIZE_LIMIT });
        }
        elf::check_architecture(&blob)?;
        Self::parse(&blob.read(0..blob.len())?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let elf = ElfFile64::<object::LittleEndian>::parse(bytes).map_err(malformed)?;
        let section = |name: &str| {
            let Some(section) = elf.section_by_name(name) else { return Ok(reader(&[])) };
            let packed = section.compressed_data().map_err(malformed)?;
            if packed.uncompressed_size > SIZE_LIMIT {
                return Err(Error::TooLarge { limit: SIZE_LIMIT });
            }
            Ok(reader(&packed.decompress().map_err(malformed)?))
        };
        let symbols = elf.symbols().chain(elf.dynamic_symbols()).filter_map(|symbol| {
            symbol.section_index().filter(|_| !matches!(symbol.kind(), SymbolKind::Section | SymbolKind::Tls))?;
            let (name, address, size) = (symbol.name().ok()?, symbol.address(), symbol.size());
            Some(Symbol { name, address, size, global: symbol.is_global() })
        });
        // Sections may overlap, so their sum needs a bound of its own.
        let mut room = bytes.len();
        let loaded = elf.sections().filter_map(|section| {
            let kinds = [SectionKind::Text, SectionKind::Data, SectionKind::ReadOnlyData, SectionKind::ReadOnlyString];
            let data = section.data().ok().filter(|_| kinds.contains(&section.kind()))?;
            room = room.checked_sub(data.len())?;
            Some((section.address(), reader(data)))
        });
        let eh_frame_address = elf.section_by_name(".eh_frame").map_or(0, |section| section.address());
        Ok(Self {
            entry: elf.entry(),
            symbols: symbols.collect(),
            loaded: loaded.collect(),
            btf: section(".BTF")?,
            dwarf: Arc::new(Dwarf::load(|id| section(id.name()))?),
            lines: Mutex::default(),
            frames: CallFrames::new(section(".eh_frame")?, eh_frame_address, section(".debug_frame")?),
        })
    }

    pub fn entry(&self) -> u64 {
        self.entry
    }

    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// What the file puts at these addresses.
    pub fn contents(&self, range: Range<u64>) -> Option<&[u8]> {
        self.loaded.iter().find_map(|(start, bytes)| {
            bytes.bytes().get(range.start.checked_sub(*start)? as usize..range.end.checked_sub(*start)? as usize)
        })
    }

    /// Where the code at an address came from: first any functions that were inlined, and last the one that holds it.
    /// Without DWARF, that is a symbol's name, or nothing.
    pub fn places(&self, address: u64) -> Vec<Place> {
        let mut places = self.places_in_dwarf(address).unwrap_or_default();
        let symbol = self.symbols.name(address).map(|(name, _)| addr2line::demangle_auto(name.into(), None).into());
        match places.last_mut() {
            Some(outer) => outer.function = outer.function.take().or(symbol),
            None => places.extend(symbol.map(|name| Place { function: Some(name), ..Place::default() })),
        }
        places
    }

    fn places_in_dwarf(&self, address: u64) -> gimli::Result<Vec<Place>> {
        let mut lines = self.lines.lock();
        let context = match &mut *lines {
            Some(context) => context,
            empty => empty.insert(addr2line::Context::from_arc_dwarf(self.dwarf.clone())?),
        };
        // `addr2line` adds one to the address.
        let mut frames = context.find_frames(address.min(u64::MAX - 1)).skip_all_loads()?;
        let mut places = Vec::new();
        while let Some(addr2line::Frame { function, location, .. }) = frames.next()? {
            places.push(Place {
                function: function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                file: location.as_ref().and_then(|location| location.file).map(String::from),
                line: location.and_then(|location| location.line),
            });
        }
        Ok(places)
    }

    /// From the file's BTF, or else from its DWARF. Without either, the result is empty.
    pub fn layouts(&self, wanted: Wanted) -> Result<Layouts, Error> {
        match Layouts::from_btf(self.btf.bytes(), wanted) {
            Some(layouts) => Ok(layouts),
            None => dwarf_types::read(&self.dwarf, wanted).map_err(malformed),
        }
    }
}
