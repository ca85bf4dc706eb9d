//! Decides what the guest sees of the host: the program, the folders and the environment.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::wire::Order;
use super::{Options, Unrunnable};
use crate::host::entropy::{Entropy, HostEntropy};

const GUEST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Variables that describe the host. So do all that start with `LD_`.
const HOST_ONLY: &[&str] =
    &["HOME", "LOGNAME", "OLDPWD", "PATH", "PWD", "SHELL", "TMPDIR", "GOTMPDIR", "USER", "XDG_RUNTIME_DIR"];
/// The guest needs its own files in these.
const SYSTEM: &[&str] =
    &["/bin", "/dev", "/etc", "/lib", "/proc", "/run/program", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/sbin"];
/// Where host paths go that would hide the guest's own.
const ASIDE: &str = "/mnt";

pub struct Plan {
    /// The host's folders to share, each after any that holds it.
    pub shares: Vec<PathBuf>,
    /// The host's folder that has the program, unless it is shared anyway.
    pub program_folder: Option<PathBuf>,
    /// In the guest. A name alone is looked up in the guest's `PATH`.
    pub program: PathBuf,
    directory: PathBuf,
    /// Other names of shared folders, which lead through symbolic links on the host. Each with its folder in the guest.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Plan {
    pub fn new(options: &Options) -> Result<Self> {
        let directory = std::env::current_dir().context("the current folder")?;
        let mut shares = vec![directory.clone()];
        for share in &options.shares {
            let folder = share.canonicalize().with_context(|| format!("--share {}", share.display()))?;
            ensure!(folder.is_dir(), "--share {}: it is not a folder", share.display());
            shares.push(folder);
        }
        // Go and CMake build the shell's name for a folder into programs.
        let names = std::env::var_os("PWD").map(PathBuf::from).into_iter().chain(options.shares.iter().cloned());
        let links = names.filter_map(|name| {
            let (folder, name) = (name.canonicalize().ok()?, std::path::absolute(name).ok()?);
            (shares.contains(&folder) && name != folder).then(|| (name.components().collect(), in_guest(&folder)))
        });
        let links = links.collect();
        let given = &options.command[0];
        let file = find(given)?;
        let folder = file.as_deref().and_then(Path::parent);
        // `go test` has the program write its profiles there.
        shares.extend(folder.filter(|folder| is_go_work_folder(folder)).map(Path::to_owned));
        shares.sort();
        shares.dedup_by(|later, earlier| holds(earlier, later));
        let is_shared = |folder: &Path| shares.iter().any(|share| holds(share, folder));
        Ok(Self {
            program_folder: folder.filter(|folder| !is_shared(folder)).map(Path::to_owned),
            program: match (&file, folder) {
                (Some(file), Some(folder)) if is_shared(folder) => {
                    in_guest(folder).join(file.file_name().unwrap_or_default())
                }
                (Some(file), _) => in_guest(file),
                (None, _) => given.into(),
            },
            shares,
            links,
            directory: in_guest(&directory),
        })
    }

    /// All that the agent must hear before [`Order::Start`], apart from the streams.
    pub fn orders(&self, command: &[OsString]) -> Vec<(Order, Vec<u8>)> {
        let bytes = |text: &dyn AsRef<OsStr>| text.as_ref().as_bytes().to_vec();
        let (now, mut seed) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), vec![0; 32]);
        HostEntropy.fill(&mut seed);
        let time = [now.as_secs(), now.subsec_micros().into()].map(u64::to_le_bytes).concat();
        let mut orders = vec![(Order::Time, time), (Order::Seed, seed)];
        // These are made first, so that they are never made on the host.
        orders.extend(self.program_folder.as_ref().map(|_| (Order::Place, bytes(&self.program))));
        orders.extend(self.links.iter().map(|(name, folder)| (Order::Link, [bytes(name), bytes(folder)].join(&0))));
        orders.extend(self.shares.iter().map(|share| (Order::Mount, bytes(&in_guest(share)))));
        orders.push((Order::Directory, bytes(&self.directory)));
        orders.extend(command.iter().map(|argument| (Order::Argument, bytes(argument))));
        let is_passed =
            |name: &OsStr| !name.as_bytes().starts_with(b"LD_") && !HOST_ONLY.iter().any(|own| name == *own);
        let own = [
            ("PATH", GUEST_PATH.as_ref()),
            ("HOME", "/root".as_ref()),
            ("USER", "root".as_ref()),
            ("PWD", self.directory.as_os_str()),
        ];
        let variables = std::env::vars_os().filter(|(name, _)| is_passed(name));
        let variables = variables.chain(own.map(|(name, value)| (name.into(), value.into())));
        orders.extend(variables.map(|(name, value)| (Order::Variable, [bytes(&name), bytes(&value)].join(&0))));
        orders
    }
}

/// The host's file that is meant, or `None` for a command of the guest's.
fn find(given: &OsStr) -> Result<Option<PathBuf>, Unrunnable> {
    let refuse =
        |status, reason: &dyn ToString| Unrunnable { program: given.into(), status, reason: reason.to_string() };
    let failed = |error: io::Error| refuse(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }, &error);
    if !given.is_empty() && !given.as_bytes().contains(&b'/') && !Path::new(given).is_file() {
        return Ok(None);
    }
    let path = Path::new(given).canonicalize().map_err(failed)?;
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_file() {
        return Err(refuse(126, &"it is not a regular file"));
    }
    let mut start = Vec::new();
    File::open(&path).and_then(|file| file.take(20).read_to_end(&mut start)).map_err(failed)?;
    match start[..] {
        [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F', 2, 1, .., 243, 0] if metadata.permissions().mode() & 0o111 != 0 => {
            Ok(Some(path))
        }
        [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F', 2, 1, .., 243, 0] => {
            Err(refuse(126, &"it is not executable; try `chmod +x`"))
        }
        [0x7f, b'E', b'L', b'F', ..] => Err(refuse(126, &"it is built for another processor than riscv64")),
        _ => Err(refuse(126, &"it is neither a riscv64 ELF file nor a script that starts with #!")),
    }
}

/// As in `/tmp/go-build1234/b001`.
fn is_go_work_folder(folder: &Path) -> bool {
    let number = folder.parent().and_then(Path::file_name).and_then(|name| name.as_bytes().strip_prefix(b"go-build"));
    number.is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit))
}

/// Whether sharing `outer` shows `inner` where the guest will look for it.
fn holds(outer: &Path, inner: &Path) -> bool {
    inner.starts_with(outer) && in_guest(inner).starts_with(in_guest(outer))
}

/// A host path is the same in the guest, unless the guest's own system is there.
fn in_guest(path: &Path) -> PathBuf {
    let clashes = SYSTEM.iter().any(|system| path.starts_with(system) || Path::new(system).starts_with(path));
    if clashes { Path::new(ASIDE).join(path.strip_prefix("/").unwrap_or(path)) } else { path.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_moves_aside_only_if_it_would_hide_the_guests_system() {
        let cases = [
            ("/", "/mnt"),
            ("/usr", "/mnt/usr"),
            ("/etc/a", "/mnt/etc/a"),
            ("/usr/src/a", "/usr/src/a"),
            ("/tmp", "/tmp"),
            ("/library", "/library"),
        ];
        for (host, guest) in cases {
            assert_eq!(in_guest(host.as_ref()), Path::new(guest));
        }
        assert!(holds("/home".as_ref(), "/home/a".as_ref()) && holds("/".as_ref(), "/etc".as_ref()));
        assert!(!holds("/".as_ref(), "/home/a".as_ref()) && !holds("/home/a".as_ref(), "/home/ab".as_ref()));
    }
}
