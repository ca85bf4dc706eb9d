//! Linux's 9P client on shared folders.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use tempfile::TempDir;

use crate::guest::Guest;

/// Makes a tree with every kind of entry that needs no privilege on the host, and defines what describes one.
const TREE: &str = r"mkdir /tree; cd /tree; cp -a /usr/share/perl5 /usr/lib/udev/rules.d .; head -c 9999999 /dev/urandom >large
    ln large twin; ln -s /etc/passwd link; mkfifo fifo; : >'odd, é'; chmod 4751 large; touch -hd 2001-02-03 link large
    show() { (cd $1; find . -mindepth 1 \( -type d -printf '%p %M\n' -o -printf '%p %M %n %s %Ts %l\n' \) | sort
              find . -type f | sort | xargs -d '\n' cat) | md5sum; }; cd /";

fn folder() -> (TempDir, String) {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().to_str().unwrap().replace(',', ",,");
    (folder, path)
}

#[test]
fn a_tree_survives_each_model_and_cache_mode() {
    let cases = [("none", "none"), ("mapped-xattr", "mmap"), ("mapped-file", "loose")].map(|case| (case, folder()));
    let flags = cases
        .each_ref()
        .map(|((model, _), (_, path))| format!("local,path={path},mount_tag={model},security_model={model}"));
    let mut guest = Guest::shell(&flags.iter().flat_map(|flag| ["-virtfs", flag]).collect::<Vec<_>>());
    guest.run("modprobe -a virtio_pci 9pnet_virtio 9p");
    guest.run(TREE);
    let wanted = guest.run("show /tree");
    for ((model, cache), (folder, _)) in &cases {
        let mount = format!("mount -t 9p -o trans=virtio,msize=512000,cache={cache} {model} /mnt");
        guest.run(&format!("{mount} && cp -a /tree /mnt/a && mv /mnt/a /mnt/b"));
        if *model != "none" {
            guest.run("mknod /mnt/null c 1 3 && chown 12:34 /mnt/null");
        }
        assert_eq!(guest.run(&format!("umount /mnt && {mount} && show /mnt/b")), wanted, "{model}");
        let large = fs::metadata(folder.path().join("b/large")).unwrap();
        assert_eq!((large.len(), large.mode()), (9_999_999, if *model == "none" { 0o104751 } else { 0o100600 }));
        if *model != "none" {
            assert_eq!(guest.run("stat -c '%F %t %T %u %g' /mnt/null"), "character special file 1 3 12 34");
        }
        let removed = "(cd /mnt; echo one >f; exec 3<f 4>>f; rm f; echo two >&4; flock 3 && cat <&3)";
        assert_eq!(guest.run(removed), "one\ntwo");
        assert_eq!(guest.run("cp /bin/echo /mnt && /mnt/echo runs && df /mnt >/dev/null"), "runs");
        assert_eq!(guest.run("rm -r /mnt/* && ls -A /mnt && umount /mnt"), "");
    }
}

#[test]
fn a_read_only_folder_on_mmio_shows_the_hosts_changes_and_nothing_outside() {
    let (home, path) = folder();
    let shared = home.path().join("shared");
    fs::create_dir(&shared).unwrap();
    fs::write(home.path().join("secret"), "secret").unwrap();
    symlink("../secret", shared.join("up")).unwrap();
    symlink(home.path().join("secret"), shared.join("to")).unwrap();
    let fsdev = format!("local,id=f,path={path}/shared,security_model=passthrough,readonly=on");
    let mut guest = Guest::shell(&["-fsdev", &fsdev, "-device", "virtio-9p-device,fsdev=f,mount_tag=host"]);
    guest.run("modprobe -a 9pnet_virtio 9p && mount -t 9p host /mnt && cd /mnt");
    for text in ["first", "the second"] {
        fs::write(shared.join("file"), text).unwrap();
        assert_eq!(guest.run("cat file"), text);
    }
    assert_eq!(guest.run("cat up to ../secret 2>&1 | grep -c 'No such file'"), "3");
    let changes = "{ tee file; rm file; mkdir d; chmod 0 file; ln file x; mv file y; } 2>&1 | grep -c Read-only";
    assert_eq!(guest.run(changes), "6");
}
