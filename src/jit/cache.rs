//! Makes code, links it, and drops it when the guest overwrites its source or when memory runs out.
//!
//! A *unit* is the code for one page of RAM in one mode, with one set of breakpoints. All harts and all virtual
//! addresses of the page share it. A hart runs a unit only while it is attached to an entry of its fetch TLB.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Options;
use super::code::{Code, FIRST_ENTRY, Slots};
use super::exit::Point;
use super::page::PageSource;
use super::region::{Offsets, Region};
use super::x64::{Assembler, Emitter, Label, Labels, Section, Site, Target};
use crate::bus::{PAGE_SIZE, Request};
use crate::cpu::tlb::CODE_IDS;
use crate::cpu::{Hart, Mode, Platform};
use crate::host::arena::ArenaWriter;

/// More than any one region takes in the hot section. Only a contrived one takes more in the cold.
const HEADROOM: u32 = 192 << 10;

crate::counters! {
    /// The compiler's work, for all harts together.
    Counters {
        units,
        regions,
        careful_regions,
        compiled_instructions,
        hot_bytes,
        cold_bytes,
        links,
        pages_dropped,
        cache_flushes,
        compile_nanoseconds,
    }
}

struct Unit {
    page: usize,
    mode: Mode,
    breakpoints: Box<[u16]>,
    alive: bool,
    labels: Labels,
    /// The jumps from other pages to this one, each with its displacement from before it was linked.
    incoming: Vec<(Site, u32)>,
}

#[derive(Default)]
struct Page {
    units: Vec<u16>,
    /// Whether no hart can write the page unnoticed.
    trusted: bool,
    /// The half-words that code was compiled from.
    compiled: Offsets,
    /// The writes that hit none of them. Each is slow, so after many the page is taken for data.
    other_writes: u32,
    times_dropped: u32,
}

/// How code for a point will be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Entry,
    /// By a jump within the unit.
    Near(Site),
    /// By the miss of a group of accesses that often lies in two pages.
    Careful(Site),
}

pub struct Cache {
    pub code: Arc<Code>,
    /// The units that must no longer run, in the order in which they were dropped.
    pub dropped: Vec<(u16, Mode)>,
    pub counters: Counters,
    platform: Platform,
    options: Options,
    writer: ArenaWriter,
    asm: Assembler,
    /// The first is unit one.
    units: Vec<Unit>,
    pages: FxHashMap<usize, Page>,
    perf_map: Option<File>,
}

impl Cache {
    pub fn new(platform: Platform, options: Options) -> io::Result<Self> {
        let mut asm = Assembler::default();
        let (code, writer) = Code::new(options.code_limit, (platform.ram.size() / PAGE_SIZE) as usize, &mut asm)?;
        // `perf` looks for this name.
        let perf_map = options.perf_map.then(|| File::create_new(format!("/tmp/perf-{}.map", std::process::id())));
        let mut cache = Self {
            code: Arc::new(code),
            dropped: Vec::new(),
            counters: Counters::default(),
            platform,
            options,
            writer,
            asm,
            units: Vec::new(),
            pages: FxHashMap::default(),
            perf_map: perf_map.transpose()?,
        };
        cache.commit(format_args!("thunks"));
        Ok(cache)
    }

    /// Moves the assembler's code to the arena.
    fn commit(&mut self, name: std::fmt::Arguments) {
        let (hot, cold) = (&self.asm.current, &self.asm.other);
        for (section @ Section { origin, bytes }, suffix) in [(hot, ""), (cold, " (cold)")] {
            self.writer.write(*origin, bytes);
            if let Some(map) = self.perf_map.as_mut().filter(|_| section.end() > *origin) {
                let line = format!("{:x} {:x} {name}{suffix}\n", self.code.arena.address(*origin), bytes.len());
                // A profile with gaps is no reason to stop the guest.
                let _ = map.write_all(line.as_bytes());
            }
        }
        self.counters.hot_bytes += hot.bytes.len() as u64;
        self.counters.cold_bytes += cold.bytes.len() as u64;
        self.asm.start(hot.end(), cold.end());
    }

    /// Starts a new generation if this one is full. Returns whether it had room.
    fn has_room(&mut self) -> bool {
        let half = self.options.code_limit as u32 / 2;
        let (hot, cold) = (self.asm.current.end() + HEADROOM, self.asm.other.end() - half + HEADROOM);
        let total = (hot + cold) as usize + (self.units.len() + 1) * size_of::<Slots>();
        let room = hot <= half && cold <= half && total <= self.options.code_limit && self.units.len() + 1 < CODE_IDS;
        if !room {
            self.flush();
        }
        room
    }

    fn flush(&mut self) {
        let pages = (self.platform.ram.size() / PAGE_SIZE) as usize;
        // If the host has no memory to spare, new code is interpreted and this is tried again.
        let Ok((code, writer)) = Code::new(self.options.code_limit, pages, &mut self.asm) else { return };
        (self.code, self.writer) = (Arc::new(code), writer);
        self.commit(format_args!("thunks"));
        self.counters.cache_flushes += 1;
        self.units.clear();
        self.dropped.clear();
        // Sleeping harts wake too, since the old generation is freed when the last hart lets go of it.
        self.platform.lines.iter().for_each(|line| line.request(Request::ForgetCode));
        self.pages.drain().for_each(|(page, _)| self.platform.ram.watch().unwatch(page));
    }

    /// Finds or makes a unit.
    pub fn unit(&mut self, page: usize, mode: Mode, breakpoints: &[u16]) -> Option<u16> {
        let matches = |unit: &Unit| unit.mode == mode && *unit.breakpoints == *breakpoints;
        let known = self.pages.get(&page).into_iter().flat_map(|page| &page.units);
        if let Some(&unit) = known.into_iter().find(|&&unit| matches(&self.units[usize::from(unit) - 1])) {
            return Some(unit);
        }
        self.has_room().then(|| {
            let (breakpoints, labels) = (Box::<[u16]>::from(breakpoints), Labels::default());
            let unit = self.units.len() as u16 + 1;
            if breakpoints.is_empty() {
                self.code.set_unit(page, mode, unit);
            }
            self.units.push(Unit { page, mode, breakpoints, alive: true, labels, incoming: Vec::new() });
            self.pages.entry(page).or_default().units.push(unit);
            self.code.prepare_slots(unit);
            self.counters.units += 1;
            unit
        })
    }

    /// Makes sure that every write to a page is reported. It fails while a running hart has yet to hear of it.
    fn trust(&mut self, hart: &mut Hart, number: usize) -> bool {
        let page = self.pages.entry(number).or_default();
        if !page.trusted {
            let (writers, own) = (self.platform.ram.watch().watch(number), 1 << hart.id());
            if writers & own != 0 {
                hart.revoke_writes();
            }
            let others = || self.platform.lines_in(writers & !own);
            others().for_each(|line| line.post(Request::RevokeWrites));
            page.trusted = others().all(|line| line.is_away());
        }
        page.trusted
    }

    /// Returns the position to go on at. `point` is in a unit that is attached to `hart`.
    pub fn compile(&mut self, hart: &mut Hart, point: Point, arrival: Arrival) -> Option<u32> {
        let index = usize::from(point.unit) - 1;
        if !self.units[index].alive || !self.has_room() || !self.trust(hart, self.units[index].page) {
            return None;
        }
        let started = self.options.stats.then(Instant::now);
        let Unit { page, mode, breakpoints, labels, .. } = &mut self.units[index];
        let (code, unit, page, mode) = (&*self.code, point.unit, *page, *mode);
        let extensions = self.platform.extensions;
        let careful = matches!(arrival, Arrival::Careful(_));
        let known = labels.get(&point.offset).copied().filter(|_| !careful);
        let region = known.is_none().then(|| {
            let source = PageSource { hart, code, unit, mode, page, labels, breakpoints };
            Region::build(&source, point.offset, careful)
        });

        let target = Target { thunks: &code.thunks, unit, mode, parallel: self.options.parallel, extensions };
        let start = self.asm.here();
        let mut emitter = Emitter::new(&mut self.asm, target, labels);
        let mut position = start;
        match (&region, known) {
            (Some(region), _) => position = emitter.region(region, point.pending, arrival == Arrival::Entry).position,
            (_, Some(label)) if arrival == Arrival::Entry => emitter.entry_to(point.offset, label),
            (_, Some(Label { position: label, pending })) if pending == point.pending => position = label,
            (_, label) => emitter.bridge(point.pending, label.expect("there is a region or a label")),
        }
        let entries = emitter.entries;
        if self.asm.other.end() as usize > self.options.code_limit {
            self.flush();
            return None;
        }
        let pc = hart.core.tlb.code_pages[usize::from(unit)].wrapping_add(point.offset.into()).wrapping_sub(1);
        self.commit(format_args!("{mode:?} {pc:#x}"));

        region.inspect(|region| self.record(unit, page, region, careful));
        entries.iter().for_each(|&(offset, entry)| self.code.set_slot(unit, offset, entry));
        self.counters.compile_nanoseconds += started.map_or(0, |started| started.elapsed().as_nanos() as u64);
        match arrival {
            Arrival::Entry => entries.iter().find(|(offset, _)| *offset == point.offset).map(|&(_, entry)| entry),
            Arrival::Near(site) | Arrival::Careful(site) => {
                self.link(site, position);
                Some(position)
            }
        }
    }

    fn record(&mut self, unit: u16, page: usize, region: &Region, careful: bool) {
        self.counters.regions += 1;
        self.counters.careful_regions += u64::from(careful);
        self.counters.compiled_instructions += region.instructions.len() as u64;
        let compiled = &mut self.pages.entry(page).or_default().compiled;
        for instruction in &region.instructions {
            compiled.insert(instruction.offset.into());
            compiled.insert(instruction.end() - 2);
            // A label is worth an entry at once. Any other block must earn its own copy anew.
            match self.code.slot(unit, instruction.offset) {
                FIRST_ENTRY.. => {}
                _ if instruction.label => self.code.set_slot(unit, instruction.offset, FIRST_ENTRY - 1),
                0 => {}
                _ => self.code.set_slot(unit, instruction.offset, 1),
            }
        }
    }

    fn link(&mut self, site: Site, position: u32) {
        self.counters.links += 1;
        self.writer.replace_word(site.0, site.towards(position));
    }

    /// Leads a jump from another page straight to an entry of `unit`.
    pub fn link_far(&mut self, site: Site, unit: u16, entry: u32) {
        let (unit, old) = (&mut self.units[usize::from(unit) - 1], self.writer.word(site.0));
        // Another hart may have linked it already. Until then it leads to the cold section.
        if unit.alive && (site.0 + 4).wrapping_add(old) >= self.options.code_limit as u32 / 2 {
            unit.incoming.push((site, old));
            self.link(site, entry);
        }
    }

    /// These bytes of a watched page have been written.
    pub fn written(&mut self, number: usize, bytes: Range<usize>) {
        let Some(page) = self.pages.get_mut(&number) else { return };
        page.other_writes += 1;
        let hit = (bytes.start & !1..bytes.end).step_by(2).any(|offset| page.compiled.contains(offset as i32));
        if !hit && page.other_writes < 64 << page.times_dropped.min(20) {
            return page.units.iter().for_each(|&unit| self.code.set_growing(unit));
        }
        let units = std::mem::replace(page, Page { times_dropped: page.times_dropped + 1, ..Page::default() }).units;
        for id in units {
            let unit = &mut self.units[usize::from(id) - 1];
            (unit.alive, unit.labels) = (false, Labels::default());
            std::mem::take(&mut unit.incoming)
                .into_iter()
                .for_each(|(site, old)| self.writer.replace_word(site.0, old));
            self.code.set_unit(number, unit.mode, 0);
            self.dropped.push((id, unit.mode));
        }
        self.counters.pages_dropped += 1;
        self.platform.lines.iter().for_each(|line| line.post(Request::ForgetCode));
        self.platform.ram.watch().unwatch(number);
    }
}
