//! Runs each fuzz target on its seeds, and on the same few changes to them every time.
//!
//! `HARTWELL_INPUTS` says how many, and `HARTWELL_FUZZ` picks one target.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::setting;
use crate::targets::{self, TARGETS};

fn mutate(input: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let at = random.usize(..input.len());
    let end = input.len().min(at + random.usize(1..14));
    match random.u8(..5) {
        0 => input[at] ^= 1 << random.u8(..8),
        1 => input[at] = [0, 1, 0x7f, 0x80, 0xff, b'9', b','][random.usize(..7)],
        2 => _ = input.splice(at..at, input[at..end].to_vec()),
        _ => random.fill(&mut input[at..end]),
    }
}

#[test]
fn every_target_accepts_its_seeds_and_survives_changes_to_them() {
    // The targets start threads, whose panics would otherwise pass unseen.
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.fetch_or(panic.location().is_some_and(|it| !Path::new(it.file()).starts_with("tests")), Relaxed);
        report(panic);
    }));
    // The other tests here use only absolute paths, so the working folder is ours to change. It has to outlast them.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir(&folder).unwrap();
    targets::enter(&folder);
    let (inputs, mut unsound_seeds) = (setting("HARTWELL_INPUTS", 300) as usize, Vec::new());
    let chosen = std::env::var("HARTWELL_FUZZ").unwrap_or_default();
    for target in TARGETS.iter().filter(|target| target.name.starts_with(&chosen)) {
        let (seeds, mut random, started) = ((target.seeds)(), fastrand::Rng::with_seed(8), std::time::Instant::now());
        let unsound = (0..seeds.len()).filter(|&number| !(target.run)(&seeds[number]));
        unsound_seeds.extend(unsound.map(|number| (target.name, number)));
        let refused = seeds.iter().cycle().take(inputs).filter(|&seed| {
            let mut input = seed.clone();
            (0..random.usize(1..4)).for_each(|_| mutate(&mut input, &mut random));
            let is_sound = (target.run)(&input);
            assert!(!HAS_PANICKED.load(Relaxed), "{}: {}", target.name, input.escape_ascii());
            !is_sound
        });
        println!("{}: {} of {inputs} refused in {:?}", target.name, refused.count(), started.elapsed());
    }
    assert_eq!(unsound_seeds, []);
}
