//! Reports of a guest's mistakes, bounded so that no guest can flood the log.

/// How often one place in the source reports.
pub const REPORTS_PER_SITE: u32 = 100;

/// Logs a guest's mistake under the target `guest_errors`, at most [`REPORTS_PER_SITE`] times.
#[macro_export]
macro_rules! guest_error {
    ($($message:tt)+) => {{
        use ::std::sync::atomic::{AtomicU32, Ordering::Relaxed};
        static REPORTS: AtomicU32 = AtomicU32::new(0);
        if REPORTS.load(Relaxed) < $crate::host::log::REPORTS_PER_SITE {
            REPORTS.fetch_add(1, Relaxed);
            ::tracing::info!(target: "guest_errors", $($message)+);
        }
    }};
}
