//! Opens an image and the backing files below it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{HostFile, Medium};
use super::format::probe;
use super::qcow2::{Header, Qcow2};
use super::raw::Raw;
use super::{Cache, DiskOptions, Format, Storage};
use crate::state::Dependency;

const MAX_IMAGES: usize = 256;
/// For the L1 and L2 tables of a whole chain. One image with 64 KiB clusters can keep those of 256 GiB.
const CACHE_BYTES: u64 = 32 << 20;

/// One file of the chain, locked but not yet changed.
struct Link {
    path: PathBuf,
    /// The device and inode, which no other name for the file can hide.
    identity: (u64, u64),
    file: Box<dyn Medium>,
    /// The same open file, for a snapshot to take its fingerprint.
    dependency: Dependency,
    probed: bool,
    /// `None` for a raw image.
    header: Option<Header>,
}

/// Returns the image, and its files from the top down.
pub fn open(options: &DiskOptions, writable: bool) -> io::Result<(Box<dyn Storage>, Vec<Dependency>)> {
    let mut links = vec![Link::open(options, options.path.clone(), options.format, writable, &[])?];
    while let Some(Link { path, header: Some(Header { backing: Some(backing), .. }), .. }) = links.last() {
        let path = path.parent().unwrap_or(path).join(&backing.name);
        let format = backing.format.as_deref().map(str::parse).transpose().map_err(io::Error::other::<String>);
        let link = format.and_then(|format| Link::open(options, path.clone(), format, false, &links));
        links.push(link.map_err(|error| in_backing_file(&path, error))?);
    }
    let cache_bytes = CACHE_BYTES / links.len() as u64;
    let files = links.iter().map(|link| link.dependency.clone()).collect();
    let top = links.remove(0);
    let mut backing = None;
    for link in links.into_iter().rev() {
        let path = link.path.clone();
        backing = Some(link.into_image(backing, false, cache_bytes).map_err(|error| in_backing_file(&path, error))?);
    }
    if writable && top.header.as_ref().is_some_and(Header::has_bitmaps) {
        tracing::warn!("disk image {}: its persistent dirty bitmaps are dropped", top.path.display());
    }
    Ok((top.into_image(backing, writable, cache_bytes)?, files))
}

fn in_backing_file(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("backing file {}: {error}", path.display()))
}

impl Link {
    fn open(
        options: &DiskOptions,
        path: PathBuf,
        format: Option<Format>,
        writable: bool,
        above: &[Self],
    ) -> io::Result<Self> {
        // Looking first, because to open a pipe can block and to open a device can have effects.
        let metadata = path.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        if !metadata.is_file() && !metadata.file_type().is_block_device() {
            return Err(io::Error::other("it is neither a regular file nor a block device"));
        } else if above.iter().any(|link| link.identity == identity) {
            return Err(io::Error::other("the backing files form a loop; break it with `qemu-img rebase -u`"));
        } else if above.len() == MAX_IMAGES {
            let reason = format!("the chain has more than {MAX_IMAGES} images; flatten it with `qemu-img convert`");
            return Err(io::Error::other(reason));
        }
        let file = File::options().read(true).write(writable).open(&path).map_err(|error| match error.kind() {
            kind @ (io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) if writable => {
                io::Error::new(kind, format!("cannot open it for writing: {error}; try readonly=on or -snapshot"))
            }
            _ => error,
        })?;
        let dependency = Dependency {
            path: std::path::absolute(&path)?,
            file: Arc::new(file.try_clone()?),
            written: writable,
            marks: Vec::new(),
        };
        let file = Box::new(HostFile::new(file, options.cache != Cache::Unsafe));
        if file.len()? == 0 {
            return Err(io::Error::other("it is empty; give it a size with `truncate` or `qemu-img create`"));
        }
        let (probed, format) = (format.is_none(), format.map_or_else(|| probe(&*file), Ok)?);
        if !options.no_locking {
            // Nothing that has tables in memory, or lies below another layer, can bear a second writer.
            file.claim(writable, options.shared && format == Format::Raw && above.is_empty() && !options.snapshot)?;
        }
        let header = match format {
            Format::Raw => None,
            Format::Qcow2 => Some(Header::read(&*file)?),
        };
        Ok(Self { path, identity, file, dependency, probed, header })
    }

    fn into_image(
        self,
        backing: Option<Box<dyn Storage>>,
        writable: bool,
        cache_bytes: u64,
    ) -> io::Result<Box<dyn Storage>> {
        Ok(match self.header {
            Some(header) => Box::new(Qcow2::open(self.file, header, backing, writable, cache_bytes)?),
            None => Box::new(Raw::new(self.file, self.probed)?),
        })
    }
}
