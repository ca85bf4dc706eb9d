//! The user's wish to end the process, which overrides waiting for a reader of the guest's output.

use std::io;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// How long output may still be waited for after the wish.
const GRACE: Duration = Duration::from_millis(500);

static ASKED: OnceLock<Instant> = OnceLock::new();

/// Records the wish. The caller then stops the machine, which a stalled console can no longer hold up.
pub fn announce() {
    ASKED.get_or_init(Instant::now);
}

/// Whether it is time to give up on output that nobody takes.
pub fn is_overdue() -> bool {
    ASKED.get().is_some_and(|asked| asked.elapsed() > GRACE)
}

/// On SIGINT, SIGTERM or SIGHUP, announces the wish and calls `stop` on a thread of its own. Once per process.
pub fn on_signal(stop: impl Fn() + Send + 'static) -> io::Result<()> {
    let handler = move || {
        announce();
        stop();
    };
    ctrlc::set_handler(handler).map_err(io::Error::other)
}
