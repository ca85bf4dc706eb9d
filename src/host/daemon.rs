//! Going into the background once start-up has succeeded.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};

/// The child's line to the parent, which exits 1 if this is dropped unused.
pub struct Daemon(PipeWriter);

impl Daemon {
    /// Returns in a child with a session of its own. The process must not have started a thread.
    pub fn fork() -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        // SAFETY: with one thread, the child inherits no lock that is held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => rustix::process::setsid().map(|_| Self(writer)).map_err(Into::into),
            child => {
                drop(writer);
                if reader.read_exact(&mut [0]).is_ok() {
                    std::process::exit(0);
                }
                // The child has yet to say what went wrong.
                let _ = rustix::process::waitpid(
                    rustix::process::Pid::from_raw(child),
                    rustix::process::WaitOptions::empty(),
                );
                std::process::exit(1)
            }
        }
    }

    /// Lets go of the standard streams, and has the parent exit 0.
    pub fn detach(mut self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)?;
        self.0.write_all(&[0])
    }
}
