//! Opens a file that the user has named, which may be a pipe whose other end never comes.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;

/// Enough for the other half of `producer >pipe & hartwell …` to start.
const PATIENCE: Duration = Duration::from_secs(3);

/// As [`OpenOptions::open`]. Once a pipe has its other end, that may take as long as it likes.
pub fn open(path: &Path, options: &OpenOptions) -> io::Result<File> {
    if !path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
        return options.open(path);
    }
    let ((done, is_done), name, options) = (crossbeam_channel::bounded::<()>(0), path.to_owned(), options.clone());
    let opener = super::spawn("pipe", move || {
        let _done = done;
        options.open(name)
    })?;
    if is_done.recv_timeout(PATIENCE).is_err_and(|error| error.is_timeout()) {
        // Being both ends for a moment lets the thread go, so that it does not meet a program that comes later.
        let _ = File::options().read(true).write(true).open(path);
        return Err(io::Error::other("no program has the other end of this pipe open; start that one first"));
    }
    opener.join().expect("opening does not panic")
}
