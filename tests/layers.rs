//! Each module of `src` uses only those in earlier layers.

use std::fs;
use std::path::{Path, PathBuf};

/// Modules that share a layer do not use each other.
const LAYERS: &[&[&str]] = &[
    &["host"],
    &["state", "tape"],
    &["isa"],
    &["float"],
    &["block", "net", "chardev", "share"],
    &["formats"],
    &["bus"],
    &["cpu"],
    &["devices"],
    &["jit"],
    &["sbi", "semihosting"],
    &["machine"],
    &["inspect"],
    &["commands", "hang"],
    &["gdb", "monitor", "script", "image", "exec"],
    &["cli"],
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| rust_files(entry.unwrap().path())).collect()
    } else {
        Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path))
    }
}

/// The first name of each path that starts at `crate`, also within braces. Comments may mention anything.
fn modules_used(source: &str) -> Vec<String> {
    let code: String = source.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect();
    let name = |text: &str| text.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    let mut names: Vec<String> = Vec::new();
    for path in code.split("crate::").skip(1) {
        names.push(name(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn modules_use_only_earlier_layers() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for file in rust_files(src.clone()) {
        let relative = file.strip_prefix(&src).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("give src/{module} its place in LAYERS"));
        for used in modules_used(&fs::read_to_string(&file).unwrap()) {
            // A name that is in no layer is an exported macro.
            if used != module && layer(&used).is_some_and(|other| other >= own) {
                violations.push(format!("src/{} uses {used}", relative.display()));
            }
        }
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn the_scan_finds_plain_and_grouped_paths() {
    let source = "//! See crate::cli.\nuse crate::{\n bus::{Ram, jit},\n host,\n};\nfn f() { crate::cpu::g(a, sbi) }";
    assert_eq!(modules_used(source), ["bus", "host", "cpu"]);
}

/// With another package in sight, `cargo install --git` would ask which one is meant. It skips hidden folders.
#[test]
fn cargo_finds_one_package_in_the_repository() {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !name.starts_with('.') && name != "target"
    };
    let entries = walkdir::WalkDir::new(env!("CARGO_MANIFEST_DIR")).into_iter().filter_entry(is_searched);
    assert_eq!(entries.flatten().filter(|entry| entry.file_name() == "Cargo.toml").count(), 1);
}
