//! The Debian machine that programs run in: booted once, up to its agent's first word, and resumed ever after.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Options;
use super::plan::Plan;
use super::wire::{self, Report};
use crate::block::DiskOptions;
use crate::chardev::{CharKind, CharOptions, Side, SocketAddress, SocketOptions};
use crate::devices::virtio::PortIdentity;
use crate::hang::{self, Hang, Names};
use crate::machine::{
    Config, Control, Icount, Kernel, Machine, Place, SerialBus, SerialPort, SnapshotCache, Stopped, Virtio, VirtioKind,
};
use crate::share::ShareOptions;
use crate::state::Key;

const AGENT: &str = include_str!("agent.pl");
/// The shell stays, to reap orphans. If the agent dies, so does the shell, and the panic ends the machine.
const BOOTARGS: &str = "root=LABEL=rootfs rw console=ttyS0 quiet panic=-1 fsck.mode=skip init=/bin/sh -- -c \
    \"modprobe -a virtio_pci virtio_console 9pnet_virtio; mount -r -t 9p program /mnt && perl /mnt/agent.pl; exit\"";
const CONSOLE: &str = "console";
const CONSOLE_KEPT: usize = 4 << 10;
/// Far more than a boot takes, even on the interpreter.
const BOOT_SECONDS: u32 = 300;
/// With much less, Linux panics before it has a console or can reboot.
const LEAST_MEMORY: u64 = 256 << 20;

pub struct Guest {
    pub machine: Machine,
    /// The machine's end of the line to the agent.
    far_end: UnixStream,
}

impl Guest {
    /// Returns a guest whose agent waits for orders, and the line to that agent.
    pub fn resume(options: &Options, plan: &Plan) -> Result<(Self, UnixStream)> {
        ensure!(options.memory >= LEAST_MEMORY, "--memory: Debian needs at least {}M", LEAST_MEMORY >> 20);
        let image = find_image(options.image.as_deref())?;
        let config = |program: &Path, shares: &[PathBuf], line| config(options, &image, program, shares, line);
        let all = |folder: &Path| vec![folder.to_owned(); plan.shares.len()];
        let key = config(&image, &all(&image), 0).add_to(Key::new("exec")?)?;
        let snapshot = SnapshotCache::open()?.get_or_make(&key, |path| {
            let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
            std::fs::write(folder.path().join("agent.pl"), AGENT).context("cannot write to the temporary folder")?;
            let (line, far_end) = pair()?;
            let machine = Machine::new(&config(folder.path(), &all(folder.path()), far_end.as_raw_fd()))?;
            Self { machine, far_end }.boot(line, path).with_context(|| format!("cannot boot {}", image.display()))
        })?;
        let (line, far_end) = pair()?;
        let config = config(plan.program_folder.as_ref().unwrap_or(&image), &plan.shares, far_end.as_raw_fd());
        let machine =
            Machine::resume(&Config { icount: options.record.as_ref().map(|_| Icount::live()), ..config }, &snapshot)?;
        if let Some(path) = &options.record {
            machine.control().with(|machine| machine.record(path))??;
        }
        Ok((Self { machine, far_end }, line))
    }

    fn boot(self, mut line: UnixStream, path: &Path) -> Result<()> {
        let explain = |machine: &mut Stopped| {
            let hang = hang::find(machine).filter(Hang::is_certain)?;
            Some(hang::explain(machine, &Names::new(machine, []), &hang))
        };
        line.set_read_timeout(Some(Duration::from_secs(1)))?;
        self.run(|control| {
            for _ in 0..BOOT_SECONDS {
                match wire::receive(&mut line) {
                    Ok(Report::Ready) => return control.with(|machine| machine.save(path))?.map(Some),
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                    _ => break,
                }
                if let Ok(Some(explanation)) = control.with(explain) {
                    bail!("{}", explanation.trim_end());
                }
            }
            Ok(None)
        })
    }

    /// Runs the machine for as long as `talk` does, which gives `None` if the agent has fallen silent.
    pub fn run<T: Send>(self, talk: impl FnOnce(&Control) -> Result<Option<T>> + Send) -> Result<T> {
        let Self { machine, far_end } = self;
        let (control, chardevs) = (machine.control(), machine.chardevs().clone());
        std::thread::scope(|scope| {
            let talker = scope.spawn(|| {
                let outcome = talk(&control);
                let console = chardevs.read_ring(CONSOLE, CONSOLE_KEPT).unwrap_or_default();
                control.quit();
                let console = String::from_utf8_lossy(&console).replace(|c: char| c.is_control() && c != '\n', "");
                outcome?.ok_or_else(|| anyhow!("the guest has stopped. Its console ends with:\n{}", console.trim_end()))
            });
            let ran = machine.run();
            let _ = far_end.shutdown(std::net::Shutdown::Both);
            ran.and(talker.join().expect("the talker does not panic"))
        })
    }
}

/// The second end looks inherited, as a descriptor that a `Config` names must.
fn pair() -> std::io::Result<(UnixStream, UnixStream)> {
    let (line, far_end) = UnixStream::pair()?;
    rustix::io::fcntl_setfd(&far_end, rustix::io::FdFlags::empty())?;
    Ok((line, far_end))
}

fn find_image(chosen: Option<&Path>) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    let folder = chosen.map(Path::to_owned).or_else(|| variable("HARTWELL_IMAGE"));
    let folder =
        folder.or_else(|| Some(data?.join("hartwell/debian"))).context("there is no home; give --image DIR")?;
    for name in ["kernel", "initrd", "image.qcow2"] {
        ensure!(
            folder.join(name).is_file(),
            "there is no image: {0} lacks `{name}`; build one with `hartwell image debian {0}`, or give --image DIR",
            folder.display()
        );
    }
    Ok(folder.canonicalize()?)
}

fn config(options: &Options, image: &Path, program: &Path, shares: &[PathBuf], line: i32) -> Config {
    let share = |tag: String, path: &Path, read_only| VirtioKind::Share {
        folder: ShareOptions { path: path.into(), read_only, ..ShareOptions::default() },
        tag,
    };
    let socket = SocketOptions {
        address: SocketAddress::Descriptor(line),
        side: Side::Client { reconnect: None },
        telnet: false,
    };
    let port = SerialPort {
        identity: PortIdentity { number: 1, ..PortIdentity::default() },
        chardev: Some(CharOptions::new("agent", CharKind::Socket(socket))),
    };
    let disk = DiskOptions { path: image.join("image.qcow2"), snapshot: true, ..DiskOptions::default() };
    let fixed = [
        VirtioKind::Block { disk, serial: String::new() },
        VirtioKind::Rng { source: None },
        VirtioKind::Serial(SerialBus { max_ports: 2, ports: vec![port] }),
        share("program".into(), program, true),
    ];
    let shares = shares.iter().enumerate().map(|(index, path)| share(format!("share{index}"), path, false));
    let fixed = fixed.into_iter().map(|kind| Virtio { place: Place::Mmio(None), kind });
    Config {
        memory: options.memory,
        harts: options.harts,
        kernel: Some(Kernel {
            path: image.join("kernel"),
            initrd: Some(image.join("initrd")),
            bootargs: Some(BOOTARGS.into()),
        }),
        no_reboot: true,
        serial: CharOptions::new(CONSOLE, CharKind::Ring(CONSOLE_KEPT)),
        devices: fixed.chain(shares.map(|kind| Virtio { place: Place::PCI, kind })).collect(),
        ..Config::default()
    }
}
