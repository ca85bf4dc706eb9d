//! A pseudo-terminal. It has a peer while some process has its other end open.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};

use super::endpoint::{Connection, Endpoint, Stop, make_raw};
use super::sink::Sink;
use crate::host::temporary::Temporary;

/// Linux has no event for the opening of the other end, so it is looked for this often.
const INTERVAL: Duration = Duration::from_millis(20);
const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

pub fn open(id: &str, link: Option<&Path>) -> Result<Endpoint> {
    let master = Arc::new(openpt(FLAGS).context("the host has no pseudo-terminal to give")?);
    unlockpt(&master)?;
    make_raw(&ioctl_tiocgptpeer(&master, FLAGS)?)?;
    rustix::io::ioctl_fionbio(&master, true)?;
    let path = ptsname(&master, [])?.into_string()?;
    if let Some(link) = link {
        std::os::unix::fs::symlink(&path, link).with_context(|| link.display().to_string())?;
    }
    // Scripts look for these words on standard output, which need not be open.
    let _ = writeln!(io::stdout(), "char device redirected to {path} (label {id})");

    let cleanup = (LastWords(master.clone()), link.map(|link| Temporary(link.into())));
    // The sink is there before the peer is noticed, so that it gets all that is written after it opens.
    let first = Connection { source: None, sink: Some(Sink::Pty(master.clone())) };
    let next = move |stop: &Stop| {
        // A writer may have come and gone between two looks.
        while status(&master) == PollFlags::HUP {
            stop.sleep(INTERVAL)?;
        }
        Some(Connection { source: Some(master.clone()), sink: Some(Sink::Pty(master.clone())) })
    };
    Ok(Endpoint {
        name: format!("pty:{path}"),
        first: Some(first),
        next: Some(Box::new(next)),
        raw_mode: None,
        cleanup: Some(Box::new(cleanup)),
    })
}

pub fn has_peer(master: &OwnedFd) -> bool {
    !status(master).contains(PollFlags::HUP)
}

fn status(end: &OwnedFd) -> PollFlags {
    let mut ready = [PollFd::new(end, PollFlags::IN)];
    poll(&mut ready, Some(&Timespec::default())).map_or(PollFlags::empty(), |_| ready[0].revents())
}

/// Closing the master discards what the peer has not read, so this gives it half a second.
struct LastWords(Arc<OwnedFd>);

impl Drop for LastWords {
    fn drop(&mut self) {
        if has_peer(&self.0)
            && let Ok(other_end) = ioctl_tiocgptpeer(&self.0, FLAGS)
        {
            (0..25)
                .take_while(|_| status(&other_end).contains(PollFlags::IN))
                .for_each(|_| std::thread::sleep(INTERVAL));
        }
    }
}
