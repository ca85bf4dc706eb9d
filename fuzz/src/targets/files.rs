//! Files that a machine starts from: firmware and kernels with their debug info, and qcow2 images.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use hartwell::block::{self, Buffer, Cache, Disk, DiskOptions, Format, Storage};
use hartwell::formats::debug::{DebugFile, Frame, Wanted, backtrace};
use hartwell::formats::{self, Program};
use hartwell::state::{Loader, Marking, Saver, Stateful, Value};

use super::{Target, confine, edits, guest};

const RAM: std::ops::Range<u64> = 0x8000_0000..0x8010_0000;

/// An input is the file.
pub const PROGRAMS: Target = Target {
    name: "programs",
    seeds: || {
        let source = "struct list { struct list *next; int n[2]; enum { A } kind; } list; void _start(void) {}";
        let elf = guest::compile(Path::new("programs"), "elf", source, "-g -Wl,-Ttext=0x80000000");
        let mut image = vec![0; 0xc0];
        for (at, bytes) in [(0, &b"MZ"[..]), (0x11, b"\x10"), (0x38, b"RSC\x05\x40"), (0x40, b"PE\0\0\x64\x50\x01")] {
            image[at..][..bytes.len()].copy_from_slice(bytes);
        }
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        packer.write_all(&image).unwrap();
        vec![elf, image, packer.finish().unwrap()]
    },
    run: |input| {
        if let Ok(file) = DebugFile::parse(input) {
            let _ = (file.places(file.entry()), file.layouts(Wanted { records: &["list"], constants: &["A"] }));
            let frame = Frame { pc: file.entry(), x: [RAM.start; 32] };
            backtrace(frame, &|address| Some(address.wrapping_add(16)), |_| Some((&file, 0)));
        }
        let path = Path::new("programs/edited");
        fs::write(path, input).unwrap();
        let _ = (Program::read_placed(path, Some(RAM.start), false, &RAM), formats::read_data(path, 1 << 10));
        let Ok(program) = Program::read(path, RAM.start, &RAM) else { return false };
        for segment in program.segments {
            assert!(RAM.start <= segment.span.start && segment.span.end <= RAM.end);
            assert!(segment.data.len() <= segment.span.end - segment.span.start);
        }
        true
    },
};

/// An input edits an image that has data and an internal snapshot.
pub const IMAGES: Target = Target {
    name: "images",
    seeds: edits::seeds,
    run: |input| {
        let mut bytes = IMAGE.0.clone();
        edits::list(input).for_each(|edit| edit.change_bytes(&mut bytes));
        // The header may name a backing file anywhere in its cluster.
        let header = confine(&bytes[..4096]);
        bytes[..4096].copy_from_slice(&header);
        let has_far_name = bytes[8..14] != [0; 6] || bytes[14] >= 12;
        fs::write("image.qcow2", bytes).unwrap();
        !has_far_name && open().is_some_and(|mut disk| exercise(&mut disk))
    },
};

/// The file, and the saved state that names its snapshot.
static IMAGE: LazyLock<(Vec<u8>, Value)> = LazyLock::new(|| {
    block::create_qcow2(Path::new("image.qcow2"), 1 << 30).unwrap();
    let mut disk = open().unwrap();
    write(&mut disk, 0).unwrap();
    let saved = mark(&mut disk).unwrap();
    write(&mut disk, 1 << 29).and_then(|()| disk.settle()).unwrap();
    drop(disk);
    (fs::read("image.qcow2").unwrap(), saved)
});

fn open() -> Option<Disk> {
    let (path, format) = ("image.qcow2".into(), Some(Format::Qcow2));
    Disk::open(&DiskOptions { path, format, discard: true, cache: Cache::Unsafe, ..DiskOptions::default() }).ok()
}

/// Replaces the image's snapshot with one of its present state.
fn mark(disk: &mut Disk) -> Option<Value> {
    let marking = Marking { prefix: "fuzz".into(), keep: Vec::new(), add: true };
    disk.save(&mut Saver { marking: Some(&marking), ..Saver::default() }).ok()
}

/// Nearly all zeros, so that edits go to the metadata.
fn write(disk: &mut Disk, offset: u64) -> std::io::Result<()> {
    Buffer::of_bytes(&mut [&[1][..], &[0; 511]].concat(), |sector| disk.write(offset, sector))
}

fn exercise(disk: &mut Disk) -> bool {
    let (size, mut outcomes) = (disk.properties().size, Vec::new());
    let offsets = [0, 1 << 16, 1 << 29, size.wrapping_sub(512)];
    for offset in offsets.into_iter().filter(|&offset| offset < size) {
        let len = (size - offset).min(1 << 16);
        outcomes.push(Buffer::of_bytes(&mut [0; 512], |sector| disk.read(offset, sector)));
        outcomes.extend([write(disk, offset), disk.write_zeroes(offset, len, true), disk.discard(offset, len)]);
    }
    let is_reverted = disk.restore(&IMAGE.1, &Loader::default()).is_ok();
    mark(disk).is_some() && is_reverted && outcomes.iter().all(Result::is_ok)
}
