//! Makes an empty version 3 image: the header, the refcount table, one refcount block and the L1 table, in that order.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::header::{MAX_L1_BYTES, REFCOUNT_TABLE_OFFSET, V3_HEADER_LENGTH};
use crate::block::format::QCOW_MAGIC;

pub const NEW_CLUSTER_SIZE: u64 = 1 << 16;

/// Never replaces a file.
pub fn create_qcow2(path: &Path, size: u64) -> io::Result<()> {
    let [refcount_table, refcount_block, l1_table] = [1, 2, 3].map(|cluster| cluster * NEW_CLUSTER_SIZE);
    let l1_size = size.div_ceil(NEW_CLUSTER_SIZE / 8 * NEW_CLUSTER_SIZE);
    if l1_size * 8 > MAX_L1_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the size is too large for qcow2"));
    }
    let clusters = (l1_table + l1_size * 8).div_ceil(NEW_CLUSTER_SIZE);

    let file = File::create_new(path)?;
    file.set_len(clusters * NEW_CLUSTER_SIZE)?;
    let put = |offset, len: usize, value: u64| file.write_all_at(&value.to_be_bytes()[8 - len..], offset);
    put(4, 4, 3)?; // version
    put(20, 4, NEW_CLUSTER_SIZE.ilog2().into())?;
    put(24, 8, size)?;
    put(36, 4, l1_size)?;
    put(40, 8, l1_table)?;
    put(REFCOUNT_TABLE_OFFSET, 8, refcount_table)?;
    put(56, 4, 1)?; // refcount_table_clusters
    put(96, 4, 4)?; // refcount_order: 16 bits each
    put(100, 4, V3_HEADER_LENGTH)?;
    put(refcount_table, 8, refcount_block)?;
    (0..clusters).try_for_each(|cluster| put(refcount_block + cluster * 2, 2, 1))?;
    file.write_all_at(QCOW_MAGIC, 0)
}
