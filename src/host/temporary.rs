//! Names in the file system that last only as long as the machine.

use std::path::PathBuf;

/// A file, socket or link of ours, which is removed when this is dropped.
pub struct Temporary(pub PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        // Someone else may have cleaned up first.
        let _ = std::fs::remove_file(&self.0);
    }
}
