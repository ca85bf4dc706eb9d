//! The security models: where the owner, mode and type that the guest sees are kept. The mapped formats are QEMU's.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};

use cap_std::fs::Dir;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use super::SecurityModel;
use super::folder::{Entry, Folder, Node, reopen};

pub const XATTR_PREFIX: &str = "user.virtfs.";
/// Each directory has one, with a record for each of its entries.
const RECORDS: &str = ".virtfs_metadata";
const ROOT_RECORD: &str = ".virtfs_metadata_root";
const MAX_RECORD: u64 = 256;
/// Each key of a record, with its length as an extended attribute.
const KEYS: [(&str, usize); 4] = [("uid", 4), ("gid", 4), ("mode", 4), ("rdev", 8)];

pub const TYPE_BITS: u32 = 0o170000;
pub const PERMISSION_BITS: u32 = 0o7777;

/// What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Credentials {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// With the type's bits.
    pub mode: Option<u32>,
    pub rdev: Option<u64>,
}

/// The values of [`KEYS`].
type Record = [Option<u64>; 4];

impl Folder {
    fn model(&self) -> SecurityModel {
        self.options.security_model
    }

    pub(super) fn check_model(&self, root: &Node) -> io::Result<()> {
        let probe = || fs::getxattr(root.name(), format!("{XATTR_PREFIX}uid"), &mut [0_u8; 4]);
        if self.model() == SecurityModel::MappedXattr && probe() == Err(Errno::OPNOTSUPP) {
            return Err(io::Error::other("its file system has no extended attributes; use security_model=mapped-file"));
        }
        Ok(())
    }

    /// Whether the guest may neither see nor use this name.
    pub fn hides(&self, name: &[u8]) -> bool {
        self.model() == SecurityModel::MappedFile && (name == RECORDS.as_bytes() || name == ROOT_RECORD.as_bytes())
    }

    /// The file as the guest sees it.
    pub fn stat(&self, node: &Node) -> io::Result<Stat> {
        let mut stat = fs::fstat(&node.file)?;
        let [uid, gid, mode, rdev] = self.read_record(node);
        stat.st_uid = uid.map_or(stat.st_uid, |uid| uid as u32);
        stat.st_gid = gid.map_or(stat.st_gid, |gid| gid as u32);
        stat.st_rdev = rdev.unwrap_or(stat.st_rdev);
        if let Some(mode) = mode.map(|mode| mode as u32) {
            // Only a regular file stands in for another type, and never for a directory.
            let stands_in = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
                && !matches!(FileType::from_raw_mode(mode), FileType::Directory | FileType::Unknown);
            stat.st_mode = if stands_in { mode } else { stat.st_mode } & TYPE_BITS | mode & PERMISSION_BITS;
        }
        Ok(stat)
    }

    pub fn assign(&self, node: &Node, Credentials { uid, gid, mode, rdev }: Credentials) -> io::Result<()> {
        if self.model().is_mapped() {
            return self.write_record(node, [uid.map(u64::from), gid.map(u64::from), mode.map(u64::from), rdev]);
        }
        // The owner comes first, because changing it clears the set-user-id bit.
        if uid.is_some() || gid.is_some() {
            let outcome =
                fs::chownat(&node.file, "", uid.map(Uid::from_raw), gid.map(Gid::from_raw), AtFlags::EMPTY_PATH);
            if self.model() == SecurityModel::Passthrough {
                outcome?;
            }
        }
        match mode {
            Some(mode) if FileType::from_raw_mode(mode) != FileType::Symlink => {
                Ok(fs::chmod(node.name(), Mode::from_raw_mode(mode))?)
            }
            _ => Ok(()),
        }
    }

    /// A file that the host has made has no record, and one that cannot be read counts as none.
    fn read_record(&self, node: &Node) -> Record {
        match (self.model(), &node.path) {
            (SecurityModel::MappedXattr, _) => KEYS.map(|(key, len)| {
                let mut value = [0; 8];
                let found = fs::getxattr(node.name(), format!("{XATTR_PREFIX}{key}"), &mut value[..len]);
                (found == Ok(len)).then(|| u64::from_le_bytes(value))
            }),
            (SecurityModel::MappedFile, Some(path)) => {
                let mut text = String::new();
                let file = self.record_entry(path, false).and_then(|entry| open_record(&entry, OFlags::RDONLY));
                let _ = file.and_then(|file| file.take(MAX_RECORD).read_to_string(&mut text));
                KEYS.map(|(key, _)| {
                    let value = text.lines().find_map(|line| line.strip_prefix(&format!("virtfs.{key}=")))?;
                    // QEMU writes large ids as negative numbers.
                    value.parse::<i128>().ok().map(|value| value as u64)
                })
            }
            _ => Record::default(),
        }
    }

    fn write_record(&self, node: &Node, record: Record) -> io::Result<()> {
        if self.model() == SecurityModel::MappedXattr {
            for ((key, len), value) in KEYS.into_iter().zip(record) {
                if let Some(value) = value {
                    let name = format!("{XATTR_PREFIX}{key}");
                    fs::setxattr(node.name(), name, &value.to_le_bytes()[..len], XattrFlags::empty())?;
                }
            }
        } else if let Some(path) = &node.path {
            let values = record.into_iter().zip(self.read_record(node)).map(|(new, old)| new.or(old));
            let lines =
                KEYS.iter().zip(values).filter_map(|((key, _), value)| Some(format!("virtfs.{key}={}\n", value?)));
            let text: String = lines.collect();
            let entry = self.record_entry(path, true)?;
            // It is written in place, since the records of hard links are hard links.
            let created = entry.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(0o600));
            let mut file = created.or_else(|_| open_record(&entry, OFlags::WRONLY))?;
            file.write_all(text.as_bytes())?;
            file.set_len(text.len() as u64)?;
        }
        Ok(())
    }

    /// Where `mapped-file` keeps the record of `path`. `prepare` makes that directory if need be.
    fn record_entry<'a>(&self, path: &'a [u8], prepare: bool) -> io::Result<Entry<'a>> {
        let Entry { dir, name } = self.entry(path)?;
        if path.is_empty() {
            return Ok(Entry { dir, name: OsStr::new(ROOT_RECORD) });
        }
        if prepare {
            // If this fails for another reason than that it exists, so does the opening.
            let _ = fs::mkdirat(&dir, RECORDS, Mode::RWXU);
        }
        let records = Entry { dir, name: OsStr::new(RECORDS) }.open(OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Entry { dir: Dir::from_std_file(records), name })
    }

    /// Drops the record of a name that is gone or about to be new.
    pub fn forget_record(&self, path: &[u8]) {
        if self.model() == SecurityModel::MappedFile
            && let Ok(Entry { dir, name }) = self.record_entry(path, false)
        {
            let _ = dir.remove_file(name);
        }
    }

    /// Gives a new name of a file the record of an older one.
    pub fn link_record(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        if self.model() != SecurityModel::MappedFile {
            return Ok(());
        }
        self.forget_record(to);
        let link = |from: Entry| {
            let to = self.record_entry(to, true)?;
            Ok(fs::linkat(&from.dir, from.name, &to.dir, to.name, AtFlags::empty())?)
        };
        match self.record_entry(from, false).and_then(link) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Makes a directory that looks empty to the guest truly so.
    pub fn clear_records(&self, entry: &Entry) {
        if self.model() == SecurityModel::MappedFile
            && let Ok(dir) = entry.open(OFlags::PATH | OFlags::DIRECTORY, Mode::empty()).map(Dir::from_std_file)
            && dir.entries().is_ok_and(|mut all| all.all(|entry| entry.is_ok_and(|entry| entry.file_name() == RECORDS)))
        {
            let _ = dir.remove_dir_all(RECORDS);
        }
    }
}

fn open_record(entry: &Entry, flags: OFlags) -> io::Result<File> {
    reopen(&entry.open(OFlags::PATH, Mode::empty())?, flags)
}
