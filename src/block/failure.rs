//! What becomes of a request that the host fails: QEMU's `rerror=` and `werror=`.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::host::Waker;

/// The error of a request that has paused the machine. The device makes it again later, and the guest never knows.
pub const TRY_AGAIN: ErrorKind = ErrorKind::WouldBlock;

/// A request may be tried several times before the harts have stopped, and the user needs only one message.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnError {
    /// The guest gets an I/O error.
    #[default]
    Report,
    /// The guest is told that all went well.
    Ignore,
    Stop,
    /// Stops if the host's disk or the user's quota is full, and reports anything else.
    StopIfFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorPolicy {
    pub read: OnError,
    /// Also for flushing, zeroing and discarding.
    pub write: OnError,
}

impl ErrorPolicy {
    /// For a machine that nobody could resume.
    pub fn without_stops(self) -> Self {
        let [read, write] = [self.read, self.write].map(|it| if it == OnError::Ignore { it } else { OnError::Report });
        Self { read, write }
    }
}

/// Carries out a policy and tells the user, at a rate that no guest can raise.
#[derive(Default)]
pub struct Failures {
    /// Without it, errors are reported where they would stop the machine.
    pub pause: Option<Waker>,
    told_of: Vec<ErrorKind>,
    told_of_pause: Option<Instant>,
}

impl Failures {
    /// Returns the outcome that the device gets.
    pub fn handle(&mut self, image: &Path, error: io::Error, action: OnError) -> io::Result<()> {
        let (image, kind) = (image.display(), error.kind());
        // This is the guest's own doing, and would be the same at each try.
        let action = if kind == ErrorKind::InvalidInput { OnError::Report } else { action };
        let is_full = matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let stops = action == OnError::Stop || action == OnError::StopIfFull && is_full;
        if let Some(pause) = self.pause.as_ref().filter(|_| stops) {
            if self.told_of_pause.is_none_or(|then| then.elapsed() > QUIET) {
                self.told_of_pause = Some(Instant::now());
                tracing::warn!(
                    "disk image {image}: {error}; the machine is paused, and the monitor's `cont` tries again"
                );
            }
            pause();
            return Err(TRY_AGAIN.into());
        }
        if !self.told_of.contains(&kind) {
            self.told_of.push(kind);
            let effect =
                if action == OnError::Ignore { "an I/O error is ignored" } else { "the guest gets an I/O error" };
            tracing::warn!("disk image {image}: {effect}: {error}");
        }
        match action {
            OnError::Ignore => Ok(()),
            _ if kind == TRY_AGAIN => Err(io::Error::other(error)),
            _ => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustix::io::Errno;

    use super::*;

    #[test]
    fn each_policy_stops_reports_or_ignores() {
        use OnError::*;
        for (action, errno, wanted) in [
            (Report, Errno::NOSPC, Err(ErrorKind::StorageFull)),
            (Report, Errno::AGAIN, Err(ErrorKind::Other)),
            (Ignore, Errno::IO, Ok(())),
            (Stop, Errno::IO, Err(TRY_AGAIN)),
            (Stop, Errno::INVAL, Err(ErrorKind::InvalidInput)),
            (StopIfFull, Errno::NOSPC, Err(TRY_AGAIN)),
            (StopIfFull, Errno::DQUOT, Err(TRY_AGAIN)),
            (StopIfFull, Errno::FBIG, Err(ErrorKind::FileTooLarge)),
        ] {
            let (sender, pauses) = crossbeam_channel::unbounded();
            let mut failures =
                Failures { pause: Some(Arc::new(move || sender.send(()).unwrap())), ..Failures::default() };
            let outcome = failures.handle(Path::new("disk"), errno.into(), action).map_err(|error| error.kind());
            assert_eq!((outcome, pauses.len()), (wanted, usize::from(wanted == Err(TRY_AGAIN))), "{action:?} {errno}");
        }
    }
}
