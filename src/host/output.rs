//! Files that the user names for output. A start-up that fails leaves them as they were, and none may be an input.
//!
//! This holds for the whole process, so that whatever opens a log or a capture need know nothing of start-up.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

static INPUTS: OnceLock<Vec<PathBuf>> = OnceLock::new();
/// Between [`hold`] and [`release`], the files that still have their old contents.
static HELD: Mutex<Option<Vec<(PathBuf, Output)>>> = Mutex::new(None);

/// Start-up begins. From now on, `inputs` are refused as outputs.
pub fn hold(inputs: Vec<PathBuf>) {
    INPUTS.get_or_init(|| inputs);
    *HELD.lock() = Some(Vec::new());
}

/// Start-up has succeeded, so the outputs lose their old contents.
pub fn release() -> io::Result<()> {
    let held = HELD.lock().take();
    held.into_iter().flatten().try_for_each(|(path, output)| {
        output.begin().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    })
}

/// As [`OpenOptions::open`], for writing.
pub fn open(path: &Path, options: &OpenOptions) -> io::Result<File> {
    let identity = |path: &Path| {
        let metadata = path.metadata().ok().filter(|it| it.is_file() || it.file_type().is_block_device());
        metadata.map(|it| (it.dev(), it.ino()))
    };
    if let Some(own) = identity(path)
        && let Some(input) = INPUTS.get().into_iter().flatten().find(|input| identity(input) == Some(own))
    {
        return Err(io::Error::other(format!("the machine reads it as {}, so it is left alone", input.display())));
    }
    super::fifo::open(path, options)
}

/// Fails if the file has contents that do not start as `kind` does, which means that it was named by mistake.
pub fn require_kind(path: &Path, kind: &str, starts_so: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(64).read_to_end(&mut start)?;
    }
    match start.is_empty() || starts_so(&start) {
        true => Ok(()),
        false => Err(io::Error::other(format!("it exists and is not {kind}, so it is left alone"))),
    }
}

/// A file that is written from its start.
#[derive(Clone)]
pub struct Output(Arc<Shared>);

struct Shared {
    file: File,
    /// What has been written while the file is held.
    early: Mutex<Option<Vec<u8>>>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = open(path, File::options().write(true).create(true).truncate(false))?;
        let output = Self(Arc::new(Shared { file, early: Mutex::new(Some(Vec::new())) }));
        match &mut *HELD.lock() {
            Some(held) => held.push((path.into(), output.clone())),
            None => output.begin()?,
        }
        Ok(output)
    }

    /// For a writer that has nothing to say during start-up.
    pub fn into_file(self) -> io::Result<File> {
        self.0.file.try_clone()
    }

    fn begin(&self) -> io::Result<()> {
        let (mut file, mut early) = (&self.0.file, self.0.early.lock());
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        file.write_all(&early.take().unwrap_or_default())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *self.0.early.lock() {
            Some(early) => early.write(bytes),
            None => (&self.0.file).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
