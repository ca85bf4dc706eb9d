//! Snapshots and recordings of a machine whose devices are all in use. An input edits one, and its checksums are made
//! right again. If it is then accepted, the guest runs on from it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use hartwell::machine::{Config, Machine, Recording, ReplayOptions, Snapshot, Stopped};
use hartwell::state::{self, Archive, ArchiveWriter, Piece, Value};
use hartwell::tape::{self, Kind, Recorder};

use super::{Target, edits, guest};

pub const SNAPSHOTS: Target = Target { name: "snapshots", seeds: edits::seeds, run: resume };
pub const RECORDINGS: Target = Target { name: "recordings", seeds: edits::seeds, run: replay };

struct Originals {
    config: Config,
    manifest: Value,
    /// The snapshot up to its manifest.
    archive: Vec<u8>,
    /// Each part of the recording, with its position.
    parts: Vec<(Kind, u64, Vec<u8>)>,
}

static ORIGINALS: LazyLock<Originals> = LazyLock::new(|| {
    let config = guest::launch(&guest::broken(Path::new("states"), "states", "-DSEED=1 -DROUNDS=1000000")).config;
    let (snapshot, recording) = (Path::new("states/snapshot"), Path::new("states/recording"));
    let machine = Machine::new(&config).unwrap();
    let made = machine.control().with(|machine| {
        run_on(machine, 20);
        machine.save(snapshot).and_then(|()| machine.record(recording)).unwrap();
        run_on(machine, BRIEFLY);
        machine.end_recording(0);
    });
    made.unwrap();
    let (manifest, mut archive) = (Archive::open(snapshot).unwrap().1, fs::read(snapshot).unwrap());
    archive.truncate(archive.len() - state::to_bytes(&manifest).len());
    Originals { config, manifest, archive, parts: parts(&fs::read(recording).unwrap()) }
});

/// In slices of 20,000 instructions.
const BRIEFLY: usize = 4;

fn run_on(machine: &mut Stopped, slices: usize) {
    (0..slices).for_each(|_| _ = machine.run_briefly());
}

/// See "The file" in `docs/replay.md`.
fn parts(file: &[u8]) -> Vec<(Kind, u64, Vec<u8>)> {
    let (mut rest, mut parts) = (&file[20..], Vec::new());
    while let Some(header) = rest.split_off(..25) {
        let contents = rest.split_off(..tape::word(&header[9..17]) as usize).unwrap();
        let kind = [Kind::Memory, Kind::Machine, Kind::Answers].into_iter().find(|&kind| kind as u8 == header[0]);
        parts.extend(kind.map(|kind| (kind, tape::word(&header[1..9]), contents.to_vec())));
    }
    parts
}

fn resume(input: &[u8]) -> bool {
    let (mut manifest, mut archive) = (ORIGINALS.manifest.clone(), ORIGINALS.archive.clone());
    let index: Piece = state::get(&manifest, "ram").unwrap();
    for edit in edits::list(input) {
        match edit.at >> 29 {
            7 => edit.change_bytes(&mut archive[index.offset as usize..]),
            _ => edit.change_tree(&mut manifest),
        }
    }
    edits::walk(&mut manifest, &mut |value| {
        if state::field(value, "crc").is_ok()
            && let Ok(piece) = state::decode::<Piece>(value)
            && let Some(bytes) = archive.get(piece.offset as usize..).and_then(|it| it.get(..piece.len as usize))
        {
            *value = state::encode(&Piece { crc: crc32fast::hash(bytes), ..piece }).unwrap();
        }
    });
    let path = Path::new("states/edited-snapshot");
    let mut writer = ArchiveWriter::create(path).unwrap();
    let header = writer.put(&[]).unwrap().offset;
    writer.put(&archive[header as usize..]).unwrap();
    writer.finish(&manifest).unwrap();
    // The paths in the snapshot's own configuration are not followed.
    let machine = Snapshot::open(path).and_then(|snapshot| Machine::resume(&ORIGINALS.config, &snapshot));
    machine.is_ok_and(|machine| machine.control().with(|machine| run_on(machine, 2)).is_ok())
}

fn replay(input: &[u8]) -> bool {
    let mut parts = ORIGINALS.parts.clone();
    let start = parts.iter().position(|part| part.0 == Kind::Machine).unwrap();
    let mut tree = state::from_bytes(&parts[start].2).unwrap();
    for edit in edits::list(input) {
        let answers = start + 1 + edit.at % (parts.len() - start - 1);
        match edit.at >> 30 {
            0 | 1 => edit.change_bytes(&mut parts[answers].2),
            2 => edit.change_tree(&mut tree),
            _ => {
                let mut position = parts[answers].1.to_le_bytes();
                edit.change_bytes(&mut position);
                parts[answers].1 = u64::from_le_bytes(position);
            }
        }
    }
    parts[start].2 = state::to_bytes(&tree);
    let (path, end) = (Path::new("states/edited-recording"), parts[parts.len() - 1].1);
    let mut recorder = Recorder::create(path).unwrap();
    parts.into_iter().for_each(|(kind, position, contents)| recorder.put(kind, position, contents));
    recorder.finish(end, 0);
    let options = ReplayOptions { engine: ORIGINALS.config.engine, ..ReplayOptions::default() };
    let machine = Recording::open(path).and_then(|recording| Machine::replay(recording, options));
    let reached = |machine: &mut Stopped| {
        run_on(machine, BRIEFLY);
        machine.instructions()
    };
    machine.is_ok_and(|machine| machine.control().with(reached) == Ok(end))
}
