//! The state after the opening steps is reused exactly when nothing that led to it has changed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use crate::lab::Lab;
use crate::{MACHINE, with_kernel};

const SCRIPT: &str = "machine -drive file=disk,format=raw -virtfs local,path=shared,mount_tag=a,security_model=none\n\
    send counts\nexpect \"count 1\"\ntest a\nsend counts\nexpect \"count 2\"\n";

fn prepare() -> Lab {
    let lab = with_kernel();
    lab.write("disk", [0; 4096]);
    lab.write("shared/deep/file", "one");
    lab.write("a.boot", format!("{MACHINE}{SCRIPT}"));
    lab
}

/// The inodes of the cache's entries, which a new boot would change.
fn entries(lab: &Lab) -> Vec<u64> {
    lab.files("cache/snapshots", "snapshot").iter().map(|path| path.metadata().unwrap().ino()).collect()
}

#[test]
fn any_change_to_the_opening_boots_again() {
    let lab = prepare();
    let mut known = Vec::new();
    let mut boots = |arguments: &[&str]| {
        lab.test(&[&["a.boot", "--logs", "logs"], arguments].concat()).assert(0, &["1 passed"]);
        std::mem::replace(&mut known, entries(&lab)) != known
    };
    assert!(!boots(&["--no-cache"]));
    assert!(boots(&[]) && !boots(&[]));
    assert!(boots(&["--seed", "1"]) && !boots(&[]));

    // The same size and the same time.
    let modified = lab.path("kernel.elf").metadata().unwrap().modified().unwrap();
    lab.build_kernel("kernel.elf", "READY", false);
    File::open(lab.path("kernel.elf")).unwrap().set_modified(modified).unwrap();
    assert!(boots(&[]));
    assert!(fs::read_to_string(&lab.files("logs", "log")[0]).unwrap().starts_with("READY\n"));

    lab.write("disk", [1; 4096]);
    assert!(boots(&[]));
    lab.write("shared/deep/file", "other");
    assert!(boots(&[]));
    for (old, new, is_new_boot) in [
        ("send counts\nexpect \"count 1\"", "send counts\nexpect \"count \\d\"", true),
        ("-bios none", "-bios none -m 64M", true),
        ("test a", "fail-on panic\ntest a", true),
        ("test a", "# A comment\n\ntest b\ntimeout 1s", false),
    ] {
        lab.write("a.boot", lab.read("a.boot").replacen(old, new, 1));
        assert_eq!(boots(&[]), is_new_boot, "{new}");
    }
}

#[test]
fn runs_at_once_share_one_entry_and_a_damaged_one_is_replaced() {
    let lab = prepare();
    let crowd = || {
        std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| _ = lab.test(&["a.boot"]).assert(0, &[]))))
    };
    crowd();
    let [entry] = &lab.files("cache/snapshots", "snapshot")[..] else { panic!("not one entry") };
    let mut bytes = fs::read(entry).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 64].fill(0x5a);
    fs::write(entry, &bytes).unwrap();
    crowd();
    assert!(fs::read(entry).unwrap() != bytes);
}

#[test]
fn unread_input_and_output_and_the_rules_pass_to_the_tests() {
    let lab = with_kernel();
    let typed = "x".repeat(40);
    let opening = format!("fail-on panic\nsend counts\nsend names_keys\nsend {typed}\nreach counts");
    let tests = "test a\nexpect ready\nexpect \"count 1\"\nexpect \"^(78 ){40}$\"\ntest b\nsend panics\nexpect never";
    lab.write("a.boot", format!("{MACHINE}{opening}\n{tests}"));
    for _ in 0..2 {
        lab.test(&["a.boot", "-j1"]).assert(1, &["ok ", "which line 2 fails on", "1 passed, 1 failed"]);
    }
}
