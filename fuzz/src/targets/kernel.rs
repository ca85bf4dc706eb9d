//! The reading of a Linux guest: an input edits the data, the symbol table and the types of `tests/guests/mock_linux.c`.

#[path = "../../../tests/common/kallsyms.rs"]
mod kallsyms;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use hartwell::bus::{PhysAddr, Ram};
use hartwell::cpu::{Privilege, State};
use hartwell::inspect::{Linux, Space};
use hartwell::machine::Machine;
use object::{Object, ObjectSection, ObjectSymbol};

use super::{Target, edits, guest};

const VIRTUAL: u64 = 0xffff_ffff_8000_0000;
const PHYSICAL: u64 = 0x8000_0000;

pub const KERNEL: Target = Target { name: "kernel", seeds: edits::seeds, run };

/// The kernel's image, and a hart that runs it.
static ORIGINAL: LazyLock<(Vec<u8>, State)> = LazyLock::new(|| {
    let (text, data) = (VIRTUAL + 0x1000, VIRTUAL + 0x2000);
    let flags = format!(
        "-DVERSION=\"1\" -gbtf -msmall-data-limit=0 \
         -Wl,--section-start=.head={VIRTUAL:#x},--section-start=.rodata={text:#x},-Tdata={data:#x}"
    );
    let bytes = guest::compile(Path::new("kernel"), "mock", include_str!("../../../tests/guests/mock_linux.c"), &flags);
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let mut image = vec![0; 0x2_0000];
    for section in elf.sections().filter(|section| section.address() != 0) {
        let data = section.data().unwrap();
        image[(section.address() - VIRTUAL) as usize..][..data.len()].copy_from_slice(data);
    }
    let defined = elf.symbols().filter(|symbol| symbol.address() >= VIRTUAL && symbol.is_global());
    let mut symbols: Vec<(u64, String)> = defined.map(|it| (it.address(), it.name().unwrap().into())).collect();
    symbols.extend((0..260).map(|number| (VIRTUAL + 0x1_f000 + number, "f".into())));
    symbols.sort();
    image.extend(kallsyms::table(&symbols, false));
    image.extend(elf.section_by_name(".BTF").unwrap().data().unwrap());
    let size = image.len().to_le_bytes();
    image[16..24].copy_from_slice(&size);

    let machine = Machine::new(&guest::launch("-S -m 1M -bios none").config).unwrap();
    let mut hart = machine.control().with(|machine| machine.hart(0).core.state.clone()).unwrap();
    let address = |name| symbols.iter().find(|symbol| symbol.1 == name).unwrap().0;
    hart.satp = 8 << 60 | (address("swapper_pg_dir") - VIRTUAL + PHYSICAL) >> 12;
    (hart.privilege, hart.supervisor.tvec, hart.x[4]) = (Privilege::Supervisor, text, address("second"));
    (image, hart)
});

fn run(input: &[u8]) -> bool {
    let (mut image, hart) = ORIGINAL.clone();
    edits::list(input).for_each(|edit| edit.change_bytes(&mut image));
    let ram = Arc::new(Ram::new(PhysAddr(PHYSICAL), 1 << 20).unwrap());
    ram.write(PhysAddr(PHYSICAL), &image).unwrap();
    let Ok(kernel) = Linux::new(ram, None).and_then(|linux| linux.kernel_on([&hart])) else { return false };
    let _ = (kernel.process_table(&[&hart]), kernel.module_symbols(), kernel.symbols().name(hart.x[4]));
    for task in kernel.leaders().flatten().take(4) {
        let _ = (kernel.siblings(task), kernel.sleeping_backtrace(task), kernel.registers(task, Some(&hart)));
        let _ = kernel.registers(task, None).and_then(|registers| kernel.set_registers(task, None, &registers));
        let Ok(space) = Space::of(&kernel, task) else { continue };
        let _ = (space.auxv(), space.executable());
        for mapping in space.mappings().unwrap_or_default().iter().take(8) {
            for address in (mapping.range.start..mapping.range.end).step_by(4095).take(6) {
                let _ = (space.read(address, &mut [0; 16]), space.write(address, b"x"));
            }
        }
    }
    kernel.log().is_ok() && kernel.processes().is_ok()
}
