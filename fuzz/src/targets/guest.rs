//! The programs and machines that targets start from.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use hartwell::cli::{self, Invocation, Launch};

/// Compiles `source` to the file `name` in `folder`.
pub fn compile(folder: &Path, name: &str, source: &str, flags: &str) -> Vec<u8> {
    fs::create_dir_all(folder.join("runtime")).unwrap();
    fs::write(folder.join("runtime/riscv.h"), include_str!("../../../tests/guests/runtime/riscv.h")).unwrap();
    fs::write(folder.join("source.c"), source).unwrap();
    let mut compiler = Command::new("riscv64-linux-gnu-gcc");
    compiler.args("-nostdlib -static -fno-pie -no-pie -Wl,--build-id=none,-N source.c".split(' '));
    let output = compiler.args(flags.split_whitespace()).args(["-o", name]).current_dir(folder).output();
    let output = output.expect("install gcc-riscv64-linux-gnu");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(folder.join(name)).unwrap()
}

/// Builds `tests/guests/broken.c` as `broken` in `folder`, and returns the flags that start it from `place`.
pub fn broken(folder: &Path, place: &str, defines: &str) -> String {
    // Far from any address that a mistake is likely to make.
    const ENTRY: &str = "0x8075a000";
    let flags = format!(
        "-O1 -Wall -Wextra -Werror -march=rv64ima_zicsr_zifencei -mabi=lp64 -mcmodel=medany -mno-relax -ffreestanding \
         -fno-toplevel-reorder -fno-stack-protector -Wl,-Ttext={ENTRY} {defines}"
    );
    compile(folder, "broken", include_str!("../../../tests/guests/broken.c"), &flags);
    if defines.contains("ON_SBI") {
        return format!("-m 22M -smp 2 -kernel {place}/broken");
    }
    let start = format!("-device loader,file={place}/broken,cpu-num=0 -device loader,addr={ENTRY},cpu-num=1");
    format!("-m 22M -smp 2 -bios none {start} {}", every_device(folder, place))
}

/// Makes the files for each kind of virtio device in `folder`, and returns flags that find them at `place`.
///
/// A disk, a network card, an entropy source, a console and a shared folder are in virtio-mmio slots 0 to 4, and again
/// in PCI slots 1 to 5. No file changes, and no packet leaves.
pub fn every_device(folder: &Path, place: &str) -> String {
    fs::create_dir_all(folder.join("shared")).unwrap();
    fs::write(folder.join("shared/file"), "shared").unwrap();
    fs::write(folder.join("disk"), [0; 1 << 16]).unwrap();
    let mut flags = String::from("-M virt,aclint=on -seed 1");
    for id in ["device", "pci"] {
        flags += &format!(
            " -drive file={place}/disk,format=raw,if=none,snapshot=on,id=disk-{id} -netdev user,restrict=on,id=net-{id} \
             -fsdev local,path={place}/shared,security_model=none,readonly=on,id=share-{id} -chardev null,id=port-{id}"
        );
        let kinds = ["blk,drive=disk-ID", "net,netdev=net-ID", "rng", "serial,id=ID", "9p,mount_tag=ID,fsdev=share-ID"];
        for (slot, kind) in kinds.into_iter().enumerate() {
            let bus = if id == "pci" { format!("addr={}", slot + 1) } else { format!("bus=virtio-mmio-bus.{slot}") };
            let kind = format!("{kind},{bus}").replacen(',', "-ID,", 1).replace("ID", id);
            flags += &format!(" -device virtio-{kind}");
        }
        flags += &format!(" -device virtconsole,bus={id}.0,chardev=port-{id}");
    }
    flags
}

/// A deterministic machine that has none of the host's streams.
pub fn launch(flags: &str) -> Launch {
    let flags = format!("-nodefaults -serial null -icount shift=0,sleep=off -accel tcg,jit=off {flags}");
    match cli::parse(&flags.split_whitespace().map(OsString::from).collect::<Vec<_>>()).unwrap() {
        Invocation::Launch(launch) => *launch,
        Invocation::Print(text) => panic!("{text}"),
    }
}
