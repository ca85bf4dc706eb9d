//! The compiler from hot RISC-V code to x86-64.
//!
//! Compiled code is a cache: a correct guest sees the same with it as with the interpreter, to the instruction count.

mod allocate;
mod cache;
mod code;
mod dispatch;
mod exit;
mod groups;
mod indexing;
mod operands;
mod page;
mod region;
#[cfg(test)]
mod tests;
mod words;
mod x64;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub use dispatch::Runner;
use parking_lot::Mutex;
pub use x64::supported;

use self::cache::Cache;
use crate::bus::CodeListener;
use crate::cpu::Platform;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most memory for code and its tables, in bytes: from 1 MiB to 1 GiB.
    pub code_limit: usize,
    /// How often a block is interpreted before it is compiled.
    pub hot: u8,
    /// Whether several harts run at the same time.
    pub parallel: bool,
    /// Whether a run ends exactly at its limit. The last instructions before it are then interpreted.
    pub exact: bool,
    /// Whether to measure the time spent compiling.
    pub stats: bool,
    pub perf_map: bool,
}

/// What the harts of a machine share.
pub struct Compiler {
    options: Options,
    cache: Mutex<Cache>,
}

impl Compiler {
    /// # Panics
    /// If the host is not [`supported`].
    pub fn new(platform: &Platform, options: Options) -> io::Result<Arc<Self>> {
        assert!(supported());
        let compiler = Arc::new(Self { options, cache: Mutex::new(Cache::new(platform.clone(), options)?) });
        platform.ram.watch().listen(Arc::downgrade(&compiler) as Weak<dyn CodeListener>);
        Ok(compiler)
    }

    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        self.cache.lock().counters.named()
    }
}

impl CodeListener for Compiler {
    fn written(&self, page: usize, bytes: Range<usize>) {
        self.cache.lock().written(page, bytes);
    }
}
