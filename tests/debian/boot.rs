//! The command line that Debian's riscv64 images document, on a disk that keeps its changes.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tempfile::TempDir;

use crate::guest::Guest;
use crate::{HARTWELL, image};

const OPENSBI: &str = "-bios fw_jump.elf";
const BUILT_IN_SBI: &str = "";

/// A user's own copy of the image.
pub struct Copy {
    folder: TempDir,
    port: u16,
}

impl Copy {
    pub fn new() -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::copy(image::file("image.qcow2"), folder.path().join("image.qcow2")).unwrap();
        for name in ["fw_jump.elf", "uboot.elf"] {
            symlink(image::file(name), folder.path().join(name)).unwrap();
        }
        let askpass = folder.path().join("askpass");
        fs::write(&askpass, "#!/bin/sh\necho \"$PASSWORD\"\n").unwrap();
        fs::set_permissions(askpass, Permissions::from_mode(0o755)).unwrap();
        Self { folder, port: spare_port() }
    }

    /// The documented line, but for a free port and `restrict=on`.
    pub fn command(&self, bios: &str, harts: usize) -> Command {
        let line = format!(
            "-machine virt -cpu rv64 -m 1G -smp {harts}
             -device virtio-blk-device,drive=hd -drive file=image.qcow2,if=none,id=hd
             -device virtio-net-device,netdev=net -netdev user,id=net,hostfwd=tcp::{}-:22,restrict=on
             {bios} -kernel uboot.elf
             -object rng-random,filename=/dev/urandom,id=rng -device virtio-rng-device,rng=rng
             -nographic -append",
            self.port
        );
        let mut command = Command::new(HARTWELL);
        command.args(line.split_whitespace()).arg("root=LABEL=rootfs console=ttyS0").current_dir(&self.folder);
        command
    }

    fn boot(&self, bios: &str, harts: usize) -> Guest {
        let mut guest = Guest::start(&mut self.command(bios, harts));
        assert_eq!(guest.expect("U-Boot 20").contains("OpenSBI v"), bios == OPENSBI);
        come_up(&mut guest);
        assert_eq!(guest.run("nproc"), harts.to_string());
        guest
    }

    /// Fails if the guest's host key is not the one that it showed first.
    pub fn ssh(&self, user: &str, command: &str) -> String {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-p", &self.port.to_string(), "-l", user]);
        ssh.args(["-oUserKnownHostsFile=known_hosts", "-oStrictHostKeyChecking=accept-new", "-oConnectTimeout=120"]);
        ssh.args(["-oPreferredAuthentications=password", "-oServerAliveInterval=60", "127.0.0.1", command]);
        ssh.env("SSH_ASKPASS", "./askpass").env("SSH_ASKPASS_REQUIRE", "force").env("PASSWORD", user);
        self.succeed(&mut ssh)
    }

    /// Leaked clusters fail it too.
    fn check(&self) {
        self.succeed(Command::new("qemu-img").args(["check", "image.qcow2"]));
    }

    fn succeed(&self, command: &mut Command) -> String {
        let output = command.current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{command:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

/// A port that stays free between boots, since it is below those that the kernel hands out to other tests.
fn spare_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 1000) as u16 * 20;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Relaxed));
    ports.find(|&port| TcpStream::connect(("127.0.0.1", port)).is_err()).unwrap()
}

/// Logs in, and waits until every service has started, none has failed, and the guest has its address.
pub fn come_up(guest: &mut Guest) {
    guest.log_in("root");
    guest.run("systemctl is-system-running --wait || { systemctl --failed --no-pager; false; }");
    guest.run("/usr/lib/systemd/systemd-networkd-wait-online --ipv4 --operational-state=routable");
}

#[test]
fn a_file_written_over_ssh_is_there_after_a_power_off() {
    let copy = Copy::new();
    let guest = copy.boot(OPENSBI, 1);
    let digest = copy.ssh("root", "head -c 8M /dev/urandom | tee /home/file | sha256sum");
    guest.power_off();
    copy.check();

    let mut guest = copy.boot(BUILT_IN_SBI, 4);
    assert_eq!(guest.run("stat -c %s /home/file"), (8 << 20).to_string());
    assert_eq!(copy.ssh("debian", "sha256sum </home/file"), digest);
    guest.power_off();
    copy.check();
}

fn reboots(bios: &str, harts: usize) {
    let copy = Copy::new();
    let mut guest = copy.boot(bios, harts);
    let first_boot = guest.run("echo kept >file; cat /proc/sys/kernel/random/boot_id");
    guest.send("reboot\n");
    guest.expect("U-Boot 20");
    come_up(&mut guest);
    assert_ne!(guest.run("cat /proc/sys/kernel/random/boot_id"), first_boot);
    assert_eq!(copy.ssh("root", "cat file; nproc"), format!("kept\n{harts}"));
    guest.power_off();
    copy.check();
}

#[test]
fn four_harts_reboot_through_opensbi() {
    reboots(OPENSBI, 4);
}

#[test]
fn one_hart_reboots_through_the_built_in_sbi() {
    reboots(BUILT_IN_SBI, 1);
}
