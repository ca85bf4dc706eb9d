//! Runs random programs on both engines, with paging, faults, interrupts and changes to the code, and compares.

mod program;

use std::sync::Arc;

use fastrand::Rng;

use self::program::{POINTERS, Program, addi, edge_value, i_type};
use super::{Compiler, Options, Runner};
use crate::bus::{AddressMap, HartLine, PAGE_SIZE, PhysAddr, Ram, Timebase};
use crate::cpu::{Hart, Platform, Privilege, Stop, csr, envcfg, interrupt, status};
use crate::host::clock::Clock;
use crate::isa::{Decoder, Extensions};

const PAGE: usize = PAGE_SIZE as usize;
const BASE: u64 = 0x8000_0000;
const CODE_PAGES: usize = 3;
const DATA_PAGES: usize = 5;
const PAGES: usize = CODE_PAGES + DATA_PAGES;
/// Far from where the program's pointers reach.
const SYSTEM: u64 = BASE + (1 << 20);
const TABLES: u64 = SYSTEM + PAGE_SIZE;
/// The program is mapped twice for each of U-mode and S-mode, this far apart.
const ALIAS: u64 = 16 * PAGE_SIZE;

/// Clears the software interrupt, and skips four bytes.
const HANDLER: [u32; 7] = [
    i_type(0x73, 1, 31, 31, 0x340),
    i_type(0x73, 7, 0, 2, 0x344),
    i_type(0x73, 2, 31, 0, 0x341),
    addi(31, 31, 4),
    i_type(0x73, 1, 0, 31, 0x341),
    i_type(0x73, 1, 31, 31, 0x340),
    0x3020_0073,
];

struct Rig {
    hart: Hart,
    runner: Option<Runner>,
}

impl Rig {
    fn new(options: Option<Options>) -> Self {
        let clock = Arc::new(Clock::default());
        clock.pause();
        let platform = Platform {
            ram: Arc::new(Ram::new(PhysAddr(BASE), 2 << 20).unwrap()),
            map: Arc::new(AddressMap::default()),
            timebase: Arc::new(Timebase::new(clock)),
            lines: Arc::new([Arc::new(HartLine::default())]),
            extensions: Extensions::default(),
            decoder: Arc::new(Decoder::new(Extensions::default())),
            builtin_sbi: false,
            soloist: None,
        };
        platform.timebase.set_mtime(0);
        platform.lines[0].set_mtimecmp(u64::MAX);
        let mut hart = Hart::new(0, platform.clone()).unwrap();
        hart.reset(PhysAddr(BASE));
        let runner = options.map(|options| Runner::new(Compiler::new(&platform, options).unwrap(), &mut hart));
        Self { hart, runner }
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.hart.platform().ram.write(PhysAddr(address), bytes).unwrap();
    }

    fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.hart.platform().ram.read(PhysAddr(address), &mut bytes).unwrap();
        bytes
    }

    fn run(&mut self, steps: u64) {
        let limit = self.hart.core.state.steps + steps;
        loop {
            let stop = match &mut self.runner {
                Some(runner) => runner.run(&mut self.hart, limit),
                None => self.hart.interpret(limit),
            };
            self.hart.core.state.waiting = false;
            if stop == Stop::Limit {
                break;
            }
        }
    }

    fn counter(&self, name: &str) -> u64 {
        self.runner.as_ref().unwrap().compiler().counters().find(|&(known, _)| known == name).unwrap().1
    }

    fn boot(&mut self, program: &Program) {
        self.write(BASE, &program.bytes);
        self.write(SYSTEM, bytemuck::cast_slice(&HANDLER));
        for level in 0..2 {
            let next = TABLES + (level + 1) * PAGE_SIZE;
            self.write(TABLES + level * PAGE_SIZE, &(next >> 2 | 1).to_le_bytes());
        }
        self.hart.write_csr(csr::PMPADDR0, !0);
        self.hart.write_csr(csr::PMPCFG0, 0x1f);
        self.hart.write_csr(csr::SATP, 8 << 60 | TABLES >> 12);
        let state = &mut self.hart.core.state;
        (state.machine.tvec, state.mcounteren, state.scounteren) = (SYSTEM, 7, 7);
    }

    /// Maps the program and its data anew. Some pages are missing, read-only, not yet dirty, or another's.
    fn remap(&mut self, rng: &mut Rng) {
        for (alias, page) in (0..4).flat_map(|alias| (0..PAGES).map(move |page| (alias, page))) {
            let user = (alias % 2 == 0) != (page >= CODE_PAGES && rng.u8(..6) == 0);
            let rights = [0, 0xcb, 0x0f, 0xc7, 0xef].get(rng.usize(..30)).copied().unwrap_or(0xcf);
            let frame = if rng.u8(..20) == 0 { rng.usize(..PAGES) } else { page };
            let entry = (BASE + (frame * PAGE) as u64) >> 2 | rights | u64::from(user) << 4;
            self.write(TABLES + 2 * PAGE_SIZE + 8 * (alias * ALIAS / PAGE_SIZE + page as u64), &entry.to_le_bytes());
        }
        self.hart.fence_translations(None, None);
    }

    /// Gets the program out of whatever loop it is in.
    fn shake(&mut self, rng: &mut Rng, program: &Program) {
        if rng.u8(..8) == 0 {
            self.remap(rng);
        }
        if rng.u8(..4) == 0 {
            let data: Vec<_> = (0..DATA_PAGES * PAGE / 8).map(|_| edge_value(rng)).collect();
            self.write(BASE + (CODE_PAGES * PAGE) as u64, bytemuck::cast_slice(&data));
        }
        if rng.u8(..30) == 0 {
            self.write(BASE, &program.bytes);
        }
        let state = &mut self.hart.core.state;
        let (privilege, origin) = match rng.u64(..9) {
            8 => (Privilege::Machine, BASE),
            alias => ([Privilege::User, Privilege::Supervisor][alias as usize % 2], alias % 4 * ALIAS),
        };
        (1..32).for_each(|register| (state.x[register], state.f[register]) = (edge_value(rng), edge_value(rng)));
        for register in POINTERS {
            state.x[register as usize] = origin + 8 * rng.usize(CODE_PAGES * PAGE / 8..PAGES * PAGE / 8) as u64;
        }
        [state.pc, state.x[1]] = [(); 2].map(|()| origin + program.starts[rng.usize(..program.starts.len())] as u64);
        (state.privilege, state.machine.tvec) = (privilege, SYSTEM);
        (state.frm, state.fflags) = (if rng.bool() { 0 } else { rng.u8(..6) }, 0);
        let floats = if rng.u8(..8) == 0 { rng.u64(..) & status::FS } else { status::FS };
        state.set_status(status::M_WRITABLE, floats | rng.u64(..) & (status::SUM | status::SIE | status::MXR));
        (state.menvcfg, state.senvcfg) =
            (envcfg::ADUE | (rng.u64(..) | rng.u64(..)) & envcfg::CBZE, rng.u64(..) & 0xc0);
        // A delegated interrupt waits for `SIE`, and starts the program again.
        (state.mie, state.mideleg, state.supervisor.tvec) = (interrupt::SSI, rng.u64(..) & interrupt::SSI, origin);
        state.mip = if rng.u8(..6) == 0 { interrupt::SSI } else { 0 };
    }
}

fn options(rng: &mut Rng) -> Options {
    let (hot, parallel) = ([0, 1, 2, 5][rng.usize(..4)], rng.bool());
    Options { code_limit: 32 << 20, hot, parallel, exact: true, stats: false, perf_map: false }
}

/// Returns the rig with the compiler.
fn compare(seed: u64, options: Options, rounds: usize) -> Rig {
    let mut rng = Rng::with_seed(seed);
    let program = Program::random(&mut rng, CODE_PAGES * PAGE, DATA_PAGES * PAGE);
    let mut rigs = [Rig::new(None), Rig::new(Some(options))];
    for rig in &mut rigs {
        rig.boot(&program);
        rig.remap(&mut rng.clone());
    }
    for round in 0..rounds {
        let (shake, steps) = (rng.fork(), if rng.u8(..50) == 0 { 50_000 } else { rng.u64(2350..2900) });
        for rig in &mut rigs {
            rig.shake(&mut shake.clone(), &program);
            rig.run(steps);
        }
        let [expected, actual] = &rigs;
        assert_eq!(actual.hart.core.state, expected.hart.core.state, "seed {seed}, round {round}");
        for (start, len) in [(BASE, PAGES * PAGE), (TABLES, 3 * PAGE)] {
            assert!(actual.read(start, len) == expected.read(start, len), "seed {seed}, round {round}: {start:#x}");
        }
    }
    let [_, compiled] = rigs;
    compiled
}

/// `HARTWELL_PROGRAMS` sets the number of programs for a long run.
#[test]
fn random_programs_run_as_on_the_interpreter() {
    let programs = std::env::var("HARTWELL_PROGRAMS").map_or(200, |count| count.parse().unwrap());
    let mut totals = ["regions", "careful_regions", "links", "pages_dropped"].map(|name| (name, 0));
    for seed in 0..programs {
        let rig = compare(seed, options(&mut Rng::with_seed(seed)), 200);
        totals.iter_mut().for_each(|(name, total)| *total += rig.counter(name));
    }
    assert!(totals.iter().all(|&(_, total)| total >= programs), "{totals:?}");
}

#[test]
fn a_full_cache_starts_again() {
    let code_limit = 1 << 20;
    let rig = compare(1, Options { code_limit, hot: 0, ..options(&mut Rng::with_seed(1)) }, 3000);
    let (made, flushes) = (rig.counter("hot_bytes") + rig.counter("cold_bytes"), rig.counter("cache_flushes"));
    assert!(flushes >= 3 && made <= (flushes + 1) * code_limit as u64, "{made} bytes in {flushes} flushes");
}
