//! Reads the made-up kernel of `tests/guests/mock_linux.c`. `tests/debian` has the tests on a real one.

#[path = "../../tests/common/kallsyms.rs"]
mod made;

use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::Zeroable;
use object::{Object, ObjectSection, ObjectSymbol};
use tempfile::TempDir;

use super::mappings::maps_file;
use super::*;
use crate::bus::{PhysAddr, Ram};
use crate::cpu::{Privilege, status};
use crate::formats::debug::tests::compile;

/// The mock's page table maps the start of RAM here.
const VIRTUAL: u64 = 0xffff_ffff_8000_0000;
const PHYSICAL: u64 = 0x8000_0000;

#[derive(Clone, Copy, PartialEq)]
enum Tables {
    All,
    /// In the order that Linux had before 6.4.
    Old,
    NoTypes,
    None,
}

struct Mock {
    ram: Arc<Ram>,
    hart: State,
    symbols: Vec<(u64, String)>,
}

fn build(offset: u64, version: &str, format: &str) -> (TempDir, PathBuf) {
    let (head, text) = (VIRTUAL + offset, VIRTUAL + offset + 0x1000);
    let layout =
        format!("-Wl,-N,--section-start=.head={head:#x},--section-start=.rodata={text:#x},-Tdata={:#x}", text + 0x1000);
    compile("mock_linux.c", &[&format!("-DVERSION=\"{version}\""), "-msmall-data-limit=0", &layout, format])
}

impl Mock {
    /// The kernel is `offset` bytes into RAM.
    fn new(offset: u64, tables: Tables) -> Self {
        let bytes = std::fs::read(build(offset, "1", "-gbtf").1).unwrap();
        let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
        let ram = Arc::new(Ram::new(PhysAddr(PHYSICAL), 16 << 20).unwrap());
        let put = |address: u64, bytes: &[u8]| ram.write(PhysAddr(address - VIRTUAL + PHYSICAL), bytes).unwrap();
        elf.sections().filter(|it| it.address() != 0).for_each(|it| put(it.address(), it.data().unwrap()));
        let start = VIRTUAL + offset;
        let defined = elf.symbols().filter(|symbol| symbol.address() >= start && symbol.is_global());
        let mut symbols: Vec<_> = defined.map(|symbol| (symbol.address(), symbol.name().unwrap().into())).collect();
        symbols.extend(
            (0..300).map(|number| (start + 0x8_0000 + 16 * number, format!("f{}", "x".repeat(number as usize)))),
        );
        symbols.sort();
        if tables != Tables::None {
            put(start + 0x10_0000, &made::table(&symbols, tables == Tables::Old));
        }
        if matches!(tables, Tables::All | Tables::Old) {
            put(start + 0x18_0000, elf.section_by_name(".BTF").unwrap().data().unwrap());
        }
        let mut mock = Self { ram, hart: State::zeroed(), symbols };
        mock.hart.satp = paging::satp(8, mock.physical("swapper_pg_dir"));
        (mock.hart.privilege, mock.hart.supervisor.tvec) = (Privilege::Supervisor, start + 0x8_0000);
        mock.hart.x[4] = mock.address("second");
        mock
    }

    fn address(&self, name: &str) -> u64 {
        self.symbols.iter().find(|symbol| symbol.1 == name).unwrap().0
    }

    fn physical(&self, name: &str) -> PhysAddr {
        PhysAddr(self.address(name) - VIRTUAL + PHYSICAL)
    }

    fn kernel(&self) -> Result<Arc<Kernel>> {
        Linux::new(self.ram.clone(), None)?.kernel_on([&self.hart])
    }
}

const TABLE: &str = "    PID    PPID   UID S THREADS WHERE                    COMMAND
      1       0  1000 S       2 hart 0                   fourth
      2       1  1000 I       1 -                        [work\\u{1b}er]
";

#[test]
fn the_kernel_is_found_wherever_it_is() {
    for (offset, tables) in [(0, Tables::All), (6 << 20, Tables::Old)] {
        let mock = Mock::new(offset, tables);
        let kernel = mock.kernel().unwrap();
        assert_eq!(kernel.process_table(&[&mock.hart]), TABLE);
        assert_eq!(kernel.symbols().name(mock.address("init_task") + 4), Some(("init_task", 4)));
        assert_eq!(kernel.symbols().name(VIRTUAL + offset + 0x8_0000 + 16 * 200).unwrap().0.len(), 201);
    }
}

#[test]
fn the_log_is_read_even_when_no_hart_has_paging() {
    let mut mock = Mock::new(2 << 20, Tables::All);
    mock.hart = State::zeroed();
    let expected = "[    0.001500] old\n[    2.000001] two\n[    2.000001] lines\n[    3.000000] \n";
    assert_eq!(mock.kernel().unwrap().log().unwrap(), expected);
}

#[test]
fn what_is_missing_is_named() {
    assert_eq!(Mock::new(0, Tables::NoTypes).kernel().err(), Some(Error::NoTypes));
    let mock = Mock::new(0, Tables::None);
    assert_eq!(mock.kernel().err(), Some(Error::NoSymbols));
    mock.ram.write(PhysAddr(PHYSICAL), &[0; 64]).unwrap();
    assert_eq!(mock.kernel().err(), Some(Error::NoKernel));
}

#[test]
fn a_vmlinux_serves_a_kernel_that_has_moved_but_not_another() {
    let mock = Mock::new(4 << 20, Tables::None);
    let with =
        |version, format| Linux::new(mock.ram.clone(), Some(&build(0, version, format).1))?.kernel_on([&mock.hart]);
    assert_eq!(with("1", "-g").unwrap().process_table(&[&mock.hart]), TABLE);
    assert!(with("2", "-g").err().unwrap().to_string().contains("not the kernel that the guest runs"));
    assert!(with("1", "-g0").err().unwrap().to_string().contains("no debug info"));
}

#[test]
fn memory_is_read_from_wherever_it_is() {
    let mock = Mock::new(0, Tables::All);
    let kernel = mock.kernel().unwrap();
    let space = Space::of(&kernel, kernel.leader(1).unwrap()).unwrap();
    let expected = "00010000-00015000 r-xp 00003000 00:00 77 /usr/tool\n\
        00020000-00022000 rw-p 00000000 00:00 0 [stack]\n\
        40000000-80000000 r--s 00000000 00:00 0 \nc0000000-c0001000 rw-p 00000000 00:00 0 \n";
    assert_eq!(maps_file(&space.mappings().unwrap()), expected);
    assert_eq!(space.auxv().unwrap(), [[6, 4096], [31, 0x12000], [0, 0]]);
    let matches = ["tool", "/usr/tool", "fifth", "ool", "usr"].map(|name| space.is_called(name));
    assert_eq!(matches, [true, true, true, false, false]);

    assert_eq!(space.bytes(0x4000_0038, 3).unwrap(), b"RSC");
    assert_eq!(space.bytes(0x11fff, 6).unwrap(), b"\0fifth");
    assert_eq!(space.bytes(0x20ffe, 4).unwrap(), [0; 4]);
    for absent in [0x10000, 0x13000, 0x14000, 0xc000_0000] {
        assert_eq!(space.bytes(absent, 1), Err(Error::Absent(absent)));
    }
    for unmapped in [0, 0x15000, 0x22000, 1 << 40, VIRTUAL] {
        assert_eq!(space.bytes(unmapped, 1), Err(Error::Unmapped(unmapped)));
    }
    for shared in [0x11000, 0x20000, 0x4000_0000] {
        assert_eq!(space.write(shared, b"x"), Err(Error::Absent(shared)));
    }
}

#[test]
fn registers_come_from_the_stack_or_the_hart() {
    let mock = Mock::new(0, Tables::All);
    let (kernel, mut hart) = (mock.kernel().unwrap(), mock.hart.clone());
    let task = kernel.leader(1).unwrap();
    let mut registers = kernel.registers(task, None).unwrap();
    assert_eq!((registers.pc, registers.x[0], registers.x[2], registers.x[10]), (0x10000, 0, 0x7000, 3));
    assert_eq!((registers.f[3], registers.fcsr), (33, 0x41));

    (registers.x[31], registers.f[0]) = (5, 6);
    kernel.set_registers(task, None, &registers).unwrap();
    hart.f[0] = 7;
    assert_eq!(kernel.registers(task, Some(&hart)).unwrap(), registers);
    kernel.set(kernel.saved_registers(task).unwrap(), "pt_regs.status", status::FS).unwrap();
    assert_eq!(kernel.registers(task, Some(&hart)).unwrap().f[0], 7);

    hart.privilege = Privilege::User;
    kernel.set_registers(task, Some(&mut hart), &registers).unwrap();
    assert_eq!((hart.pc, hart.x[31], hart.f[0], hart.frm, hart.fflags), (0x10000, 5, 6, 2, 1));
}

#[test]
fn a_broken_list_ends_the_table() {
    let mock = Mock::new(0, Tables::All);
    let kernel = mock.kernel().unwrap();
    let link = kernel.member(mock.address("worker"), "task_struct.tasks").unwrap();
    kernel.write(link, &link.to_le_bytes()).unwrap();
    let expected = format!("{TABLE}(the guest kernel's linked list is damaged or being changed)\n");
    assert_eq!(kernel.process_table(&[&mock.hart]), expected);
}

#[test]
fn lists_within_lists_are_cut_short() {
    let mock = Mock::new(0, Tables::All);
    let (kernel, first) = (mock.kernel().unwrap(), mock.address("first"));
    let size = kernel.field("task_struct").unwrap().size;
    let task = kernel.bytes(first, size as usize).unwrap();
    // Each of these processes has all of them for its threads.
    let copies = Vec::from_iter((0..5000).map(|index| VIRTUAL + (4 << 20) + index * size));
    copies.iter().for_each(|&copy| kernel.write(copy, &task).unwrap());
    for link in ["task_struct.tasks", "task_struct.thread_node"] {
        let links = Vec::from_iter([first].iter().chain(&copies).map(|&task| kernel.member(task, link).unwrap()));
        links.windows(2).for_each(|pair| kernel.write(pair[0], &pair[1].to_le_bytes()).unwrap());
    }
    let table = kernel.process_table(&[&mock.hart]);
    assert!(table.ends_with(&format!("({})\n", Error::TooMuch)) && (1000..2000).contains(&table.lines().count()));
}

#[test]
fn random_damage_gives_errors_and_no_hang() {
    let mock = Mock::new(0, Tables::All);
    let (kernel, mut random) = (mock.kernel().unwrap(), fastrand::Rng::with_seed(4));
    let used: Vec<_> = (0x1000..0x2_0000).step_by(8).filter(|&offset| mock.ram.load(offset, 8) != 0).collect();
    let mut failures = 0;
    for _ in 0..3000 {
        let [victim, donor] = [(); 2].map(|()| used[random.usize(..used.len())]);
        let old = mock.ram.load(victim, 8);
        let values = [0, u64::MAX, random.u64(..), old ^ 1 << random.u32(..64), mock.ram.load(donor, 8)];
        mock.ram.store(victim, 8, values[random.usize(..values.len())]);
        let inspect = || {
            kernel.process_table(&[&mock.hart]);
            let space = Space::of(&kernel, kernel.leader(1)?)?;
            let outcomes = [kernel.log().err(), kernel.registers(space.task, None).err(), space.mappings().err()];
            outcomes.into_iter().flatten().next().map_or(space.bytes(0x11000, 0x2000), Err)
        };
        failures += usize::from(inspect().is_err());
        mock.ram.store(victim, 8, old);
    }
    assert!(failures > 100, "{failures}");
}

#[test]
fn a_damaged_symbol_table_is_survived() {
    let symbols: Vec<_> = (0..600).map(|number| (VIRTUAL + number, format!("task_{number}"))).collect();
    let (table, mut random) = (made::table(&symbols, false), fastrand::Rng::with_seed(5));
    assert_eq!(kallsyms::find(&table).unwrap().address("task_599"), Some(VIRTUAL + 599));
    let refused = (0..500).filter(|_| {
        let mut damaged = table.clone();
        damaged[random.usize(..table.len())] = random.u8(..);
        kallsyms::find(&damaged).is_none()
    });
    assert!(refused.count() > 50);
}
