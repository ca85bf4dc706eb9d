//! All fuzz targets in one program, since each build is slow. `scripts/fuzz` runs it.
#![no_main]

mod targets;

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HARTWELL_FUZZ").unwrap_or_default();
    let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("the targets are {}", names.join(", ")))
});

fn prepare() {
    targets::enter(&tempfile::tempdir().unwrap().keep());
    // This also makes the target's fixtures, before any input is timed.
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        assert!((TARGET.run)(&seed), "seed {number} is refused");
        if let Some(corpus) = env::var_os("HARTWELL_CORPUS") {
            std::fs::write(PathBuf::from(corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| {
    (TARGET.run)(input);
});
