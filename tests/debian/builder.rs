//! `hartwell image debian` when it cannot finish. None of these tests needs the image or a real mirror.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::HARTWELL;

/// A folder that is both the current one and `TMPDIR`, and a mirror that says only what the test makes it say.
struct Site {
    folder: TempDir,
    mirror: TcpListener,
}

impl Site {
    fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), mirror: TcpListener::bind("127.0.0.1:0").unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(HARTWELL);
        command.args(["image", "debian", &format!("--mirror=http://{}/debian", self.mirror.local_addr().unwrap())]);
        command.args(arguments).current_dir(&self.folder).env("TMPDIR", self.folder.path());
        command.env("no_proxy", "127.0.0.1").stderr(Stdio::piped());
        command
    }

    fn start(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }
}

#[track_caller]
fn assert_fails(builder: Child, message: &str) {
    let output = builder.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(message), "wanted {message:?}: {}: {said}", output.status);
}

#[test]
fn what_exists_is_never_replaced() {
    let site = Site::new();
    fs::create_dir(site.path("folder")).unwrap();
    for file in ["file", "folder/image.qcow2"] {
        fs::write(site.path(file), "mine").unwrap();
    }
    symlink("nowhere", site.path("link")).unwrap();
    for out in ["file", "folder", "link", "."] {
        assert_fails(site.start(&[out]), &format!("{out}: it exists and is not an empty folder"));
    }
    assert_eq!(site.names(), ["file", "folder", "link"]);
    assert_eq!(["file", "folder/image.qcow2"].map(|file| fs::read(site.path(file)).unwrap()), [b"mine"; 2]);
}

#[test]
fn mistakes_are_reported_before_any_download() {
    let site = Site::new();
    assert_fails(site.start(&[]), "<OUT>");
    assert_fails(site.start(&["/dev/null/out"]), "cannot write in");
    assert_fails(site.start(&["out", "--include", "gcc,$(id)"]), "--include $(id): it is not the name of a");
    assert_fails(site.command(&["out"]).env("PATH", "/nowhere").spawn().unwrap(), "apt-get install mmdebstrap cpio");
    assert_fails(site.command(&["out"]).env("TMPDIR", "/nowhere").spawn().unwrap(), "set TMPDIR");
    assert_eq!(site.names(), [""; 0]);
}

#[test]
fn a_mirror_without_the_release_leaves_only_a_log() {
    let site = Site::new();
    let mirror = site.mirror.try_clone().unwrap();
    std::thread::spawn(move || {
        for mut client in mirror.incoming().flatten() {
            while let Ok(1..) = client.read(&mut [0; 4096]) {
                let _ = client.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
            }
        }
    });
    assert_fails(site.start(&["out"]), "does not have a Release file");
    let [log] = &site.names()[..] else { panic!("it left {:?}", site.names()) };
    assert!(fs::read_to_string(site.path(log)).unwrap().contains("404"));
}

#[test]
fn an_interruption_ends_the_download_and_leaves_nothing() {
    for signal in [Signal::INT, Signal::TERM] {
        let site = Site::new();
        let builder = site.start(&["out"]);
        let (sender, accepted) = crossbeam_channel::bounded(1);
        let mirror = site.mirror.try_clone().unwrap();
        std::thread::spawn(move || sender.send(mirror.accept().unwrap().0));
        let mut apt = accepted.recv_timeout(Duration::from_secs(120)).expect("apt never came to the mirror");

        kill_process(Pid::from_child(&builder), signal).unwrap();
        assert_fails(builder, "interrupted");
        assert_eq!(site.names(), [""; 0]);
        apt.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        apt.read_to_end(&mut Vec::new()).expect("apt still runs");
    }
}
