//! The user's wish to end the process, which overrides waiting for a reader of the guest's output.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long output may still be waited for after the wish.
const GRACE: Duration = Duration::from_millis(500);
/// How long the work has to stop before a further signal ends it at once. `timeout` sends each signal twice.
const PATIENCE: Duration = Duration::from_secs(2);

static ASKED: OnceLock<Instant> = OnceLock::new();
static BY_SIGNAL: AtomicBool = AtomicBool::new(false);

/// Records the wish. The caller then stops the machine, which a stalled console can no longer hold up.
pub fn announce() {
    ASKED.get_or_init(Instant::now);
}

pub fn is_announced() -> bool {
    ASKED.get().is_some()
}

pub fn is_by_signal() -> bool {
    BY_SIGNAL.load(SeqCst)
}

/// Whether it is time to give up on output that nobody takes.
pub fn is_overdue() -> bool {
    ASKED.get().is_some_and(|asked| asked.elapsed() > GRACE)
}

/// On SIGINT, SIGTERM or SIGHUP, announces the wish and calls `stop` on a thread of its own. Once per process.
pub fn on_signal(stop: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut first = None::<Instant>;
    let handler = move || match first {
        None => {
            first = Some(Instant::now());
            BY_SIGNAL.store(true, SeqCst);
            announce();
            stop();
        }
        Some(since) if since.elapsed() < PATIENCE => {}
        // The end may be waiting for a pipe, or for a disk that never answers. `exit` restores the terminal.
        Some(_) => std::process::exit(1),
    };
    // A write past `ulimit -f`, which a guest can cause, then fails like any other and does not end the process.
    signal_hook::flag::register(libc::SIGXFSZ, std::sync::Arc::new(AtomicBool::new(false)))?;
    ctrlc::set_handler(handler).map_err(io::Error::other)
}
