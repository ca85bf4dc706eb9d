//! What the measurements share: the guest's files, a disk of programs, and a server on loopback.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::guest::Guest;

/// Two instructions make the finisher's "pass", one makes its address, and the last stores it.
const EXIT_AT_ONCE: [u32; 4] = [0x0010_02b7, 0x0000_5337, 0x5553_0313, 0x0062_a023];

pub struct Lab {
    image: PathBuf,
    /// Emulators run in it.
    pub scratch: TempDir,
    pub port: u16,
}

pub fn check(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    ensure!(command.status().with_context(|| format!("cannot run {name}"))?.success(), "{name} failed");
    Ok(())
}

impl Lab {
    pub fn new(image: &Path) -> Result<Self> {
        let image = image.canonicalize().with_context(|| image.display().to_string())?;
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let programs = scratch.path().join("programs");
        fs::create_dir(&programs)?;
        for source in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/versus/programs"))? {
            let source = source?.path();
            let is_go = source.extension().is_some_and(|extension| extension == "go");
            let mut compiler = Command::new(if is_go { "go" } else { "riscv64-linux-gnu-gcc" });
            compiler.env("GOARCH", "riscv64").args(if is_go { &["build"][..] } else { &["-O2", "-static"] });
            check(compiler.arg("-o").arg(programs.join(source.file_stem().context("no name")?)).arg(&source))?;
        }
        let arguments = "-qt ext4 -L programs -d programs programs.raw 64M".split(' ');
        check(Command::new("mke2fs").current_dir(&scratch).args(arguments).stdout(std::process::Stdio::null()))?;
        fs::write(scratch.path().join("exit.bin"), EXIT_AT_ONCE.map(u32::to_le_bytes).as_flattened())?;
        std::os::unix::fs::symlink(&image, scratch.path().join("image"))?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        thread::spawn(move || listener.incoming().flatten().for_each(|connection| drop(serve(connection))));
        Ok(Self { image, scratch, port })
    }

    /// `emulator` and `flags` are split at spaces.
    pub fn command(&self, emulator: &str, flags: &str) -> Command {
        let mut words = emulator.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.current_dir(&self.scratch).args(words).args(["-machine", "virt", "-nographic"]);
        command.args(flags.split_whitespace());
        command
    }

    fn debian(&self, emulator: &str, flags: &str) -> Command {
        let disk = "-drive file=image/image.qcow2,if=none,id=hd,snapshot=on -device virtio-blk-device,drive=hd";
        self.command(emulator, &format!("-m 1G -bios image/fw_jump.bin {disk} {flags}"))
    }

    /// Through OpenSBI, U-Boot and systemd to the login prompt.
    pub fn boot(&self, emulator: &str, flags: &str) -> Result<Guest> {
        let mut guest = Guest::start(self.debian(emulator, flags).arg("-kernel").arg(self.image.join("uboot.elf")))?;
        loop {
            match guest.expect(&["stop autoboot", "Enter choice:", "debian login:"])?.0 {
                0 => guest.send("\rboot\r")?,
                1 => guest.send("1\r")?,
                _ => return Ok(guest),
            }
        }
    }

    /// A shell as init, in the folder of the programs.
    pub fn shell(&self, emulator: &str, flags: &str) -> Result<Guest> {
        let programs = "-drive file=programs.raw,format=raw,if=none,id=p,snapshot=on -device virtio-blk-device,drive=p";
        let mut command =
            self.debian(emulator, &format!("-kernel image/kernel -initrd image/initrd {programs} {flags}"));
        let mut guest =
            Guest::start(command.args(["-append", "root=LABEL=rootfs rw console=ttyS0 quiet init=/bin/sh"]))?;
        guest.expect(&["\n# "])?;
        guest.send("stty -echo; dmesg -n 1; export PATH HOME=/root; PS1=; mount LABEL=programs /mnt; cd /mnt\n")?;
        guest.run("test -x tcp")?;
        Ok(guest)
    }
}

/// The other end of programs/tcp.c.
fn serve(mut connection: TcpStream) -> io::Result<()> {
    let mut sizes = [0u64; 2];
    connection.read_exact(bytemuck::cast_slice_mut(&mut sizes))?;
    io::copy(&mut io::BufReader::with_capacity(1 << 17, (&connection).take(sizes[0])), &mut io::sink())?;
    io::copy(&mut io::BufReader::with_capacity(1 << 17, io::repeat(0).take(sizes[1])), &mut connection).map(drop)
}
