//! Turns the sparse raw disk that the installer wrote into a compact qcow2 image.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::block::{Buffer, Disk, DiskOptions, NEW_CLUSTER_SIZE, Storage, create_qcow2};

/// The raw disk is a whole number of clusters. Stops at the first error from `go_on`.
pub fn convert(raw: &Path, qcow2: &Path, go_on: impl Fn() -> Result<()>) -> Result<()> {
    let source = File::open(raw)?;
    create_qcow2(qcow2, source.metadata()?.len())?;
    let mut image = Disk::open(&DiskOptions { path: qcow2.into(), no_locking: true, ..DiskOptions::default() })?;
    let mut cluster = vec![0; NEW_CLUSTER_SIZE as usize];
    let mut offset = 0;
    loop {
        go_on()?;
        offset = match seek(&source, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => return Ok(image.settle()?),
            data => data? / NEW_CLUSTER_SIZE * NEW_CLUSTER_SIZE,
        };
        source.read_exact_at(&mut cluster, offset)?;
        if cluster.iter().any(|&byte| byte != 0) {
            Buffer::of_bytes(&mut cluster, |buffer| image.write(offset, buffer))?;
        }
        offset += NEW_CLUSTER_SIZE;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn qemu_img_finds_the_image_sound_and_equal_and_zeros_take_no_space() {
        let folder = tempfile::tempdir().unwrap();
        let (raw, qcow2) = (folder.path().join("raw"), folder.path().join("qcow2"));
        let source = File::create(&raw).unwrap();
        for offset in [0, NEW_CLUSTER_SIZE * 3 - 2, (1 << 30) + 5000, (3 << 30) - 4] {
            source.write_all_at(b"data", offset).unwrap();
        }
        source.write_all_at(&vec![0; 8 << 20], 16 << 20).unwrap();
        convert(&raw, &qcow2, || Ok(())).unwrap();
        for arguments in [&["check", "qcow2"][..], &["compare", "raw", "qcow2"]] {
            let output = Command::new("qemu-img").args(arguments).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        assert!(qcow2.metadata().unwrap().len() < 1 << 20);
    }
}
