//! One thread for work that only makes the emulator faster, and that nothing waits for.

use std::sync::LazyLock;

use crossbeam_channel::Sender;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
    // Without the thread, jobs are dropped.
    let _ = super::spawn("background", move || queue.into_iter().for_each(|job| job()));
    jobs
});

pub fn run(job: impl FnOnce() + Send + 'static) {
    let _ = JOBS.send(Box::new(job));
}
