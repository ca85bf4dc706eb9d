use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// Builds a file of `tests/guests` that needs no library. The result lasts as long as the folder.
pub fn compile(source: &str, flags: &[&str]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let elf = folder.path().join("program.elf");
    let mut compiler = Command::new("riscv64-linux-gnu-gcc");
    compiler.args(["-nostdlib", "-static", "-fno-pie", "-no-pie", "-Wl,--build-id=none"]).args(flags);
    compiler.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests").join(source)).arg("-o").arg(&elf);
    let output = compiler.output().expect("install gcc-riscv64-linux-gnu");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    (folder, elf)
}

fn frames(flags: &[&str]) -> DebugFile {
    DebugFile::open(&compile("frames.c", flags).1).unwrap()
}

#[test]
fn an_address_has_its_lines_through_inlining() {
    let file = frames(&["-O2", "-g", "-gz"]);
    let places = file.places(file.symbols().address("in_inlined").unwrap());
    let brief: Vec<_> = places.iter().map(|place| (place.function.as_deref().unwrap(), place.line.unwrap())).collect();
    assert_eq!(brief, [("inlined", 5), ("holder", 9)]);
    assert!(places[1].to_string().ends_with("tests/guests/frames.c:9"));
}

#[test]
fn without_dwarf_there_are_still_symbols() {
    let file = frames(&["-O2"]);
    let holder = file.symbols().address("holder").unwrap();
    assert_eq!(file.symbols().name(holder), Some(("holder", 0)));
    assert_eq!(file.places(holder)[0].to_string(), "holder");
    assert_eq!((file.symbols().name(1), file.symbols().name(u64::MAX)), (None, None));
    assert!(file.places(u64::MAX).is_empty());
}

#[test]
fn call_frame_information_unwinds_a_moved_program() {
    const BIAS: u64 = 0x5000_0000;
    for flags in [["-g", "-fasynchronous-unwind-tables"], ["-g", "-fno-asynchronous-unwind-tables"]] {
        let file = frames(&flags);
        let at = |name| file.symbols().address(name).unwrap() + BIAS;
        let mut frame = Frame { pc: at("leaf"), x: [0; 32] };
        (frame.x[1], frame.x[2]) = (at("after_inner"), 0x1000);
        let load = |address| {
            [(0x1000, "after_outer"), (0x1028, "after_start")].iter().find(|it| it.0 == address).map(|it| at(it.1))
        };
        let trace = backtrace(frame, &load, |_| Some((&file, BIAS)));
        assert_eq!(trace, ["leaf", "after_inner", "after_outer", "after_start"].map(at));
    }
}

#[test]
fn frame_pointers_unwind_from_a_leaf_and_end_at_a_loop() {
    let mut frame = Frame { pc: 0x10, x: [0; 32] };
    (frame.x[1], frame.x[2], frame.x[8]) = (0x20, 0x1000, 0x1010);
    let stack = [(0x1008, 0x1030), (0x1028, 0x30), (0x1020, 0x1040), (0x1038, 0x40), (0x1030, 0x1040)];
    let load = |address| stack.iter().find(|it| it.0 == address).map(|it| it.1);
    assert_eq!(backtrace(frame, &load, |_| None), [0x10, 0x20, 0x30, 0x40]);
}

#[test]
fn btf_and_dwarf_agree_and_damage_is_survived() {
    let wanted = Wanted { records: &["task_struct", "mm_struct"], constants: &["PG_uptodate"] };
    let build = |format| std::fs::read(compile("mock_linux.c", &["-DVERSION=\"1\"", format]).1).unwrap();
    let (dwarf, with_btf) = (DebugFile::parse(&build("-g")).unwrap().layouts(wanted).unwrap(), build("-gbtf"));
    let btf = find_btf(&with_btf).unwrap();
    assert_eq!(Layouts::from_btf(btf, wanted).unwrap(), dwarf);
    assert_eq!(dwarf.field("task_struct.comm"), Some(Field { offset: 20, size: 16 }));
    assert_eq!(dwarf.field("mm_struct.pgd"), Some(Field { offset: 8, size: 8 }));
    assert_eq!((dwarf.field("task_struct.narrow"), dwarf.constant("PG_uptodate")), (None, Some(5)));

    let mut random = fastrand::Rng::with_seed(1);
    let changed = (0..2000).filter(|_| {
        let mut damaged = btf.to_vec();
        (0..4).for_each(|_| damaged[random.usize(..3000)] = random.u8(..64));
        Layouts::from_btf(&damaged, wanted).as_ref() != Some(&dwarf)
    });
    assert!(changed.count() > 100);
}

#[test]
fn other_files_are_refused() {
    let refusal = |path: &Path| DebugFile::open(path).err().unwrap().to_string();
    assert_eq!(refusal(&Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml")), "this is not an ELF file");
    assert!(refusal(Path::new("/dev/zero")).contains("has no end"));
}
