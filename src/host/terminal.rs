//! Raw mode for the terminal on standard input, undone on every way out: return, `exit`, panic or fatal signal.
//!
//! A process in the background leaves the terminal alone, since touching it would stop the process.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use libc::{SIGABRT, SIGALRM, SIGBUS, SIGCONT, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGSYS, SIGTERM};
use libc::{SIGTRAP, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use rustix::stdio::stdin;
use rustix::termios::{self, ControlModes, InputModes, LocalModes, OptionalActions, OutputModes};
use rustix::termios::{SpecialCodeIndex, Termios};

const FATAL_SIGNALS: [c_int; 16] = [
    SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGUSR1, SIGSEGV, SIGUSR2, SIGALRM, SIGTERM,
    SIGXCPU, SIGXFSZ, SIGSYS,
];

/// The modes before the first change. Signal handlers read this and the statics below, so none has a lock.
static ORIGINAL: OnceLock<Termios> = OnceLock::new();
static RAW_WANTED: AtomicBool = AtomicBool::new(false);
static SIGNAL_KEYS: AtomicBool = AtomicBool::new(false);
/// What each of `FATAL_SIGNALS` did before.
static EARLIER_ACTIONS: OnceLock<[libc::sigaction; FATAL_SIGNALS.len()]> = OnceLock::new();

/// Keeps the terminal raw while it lives. One exists at a time.
#[derive(Debug)]
pub struct RawMode(());

impl RawMode {
    /// Returns `None` if standard input is no terminal. Without `signal_keys`, Ctrl-C is a byte like any other.
    pub fn enter(signal_keys: bool) -> Option<Self> {
        static HOOKS: Once = Once::new();
        termios::isatty(stdin()).then(|| {
            HOOKS.call_once(install_hooks);
            SIGNAL_KEYS.store(signal_keys, SeqCst);
            RAW_WANTED.store(true, SeqCst);
            take_over();
            Self(())
        })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

/// Returns when standard input can be read without SIGTTIN, which would stop the process.
pub fn wait_for_foreground() {
    let mut waited = false;
    while in_background() {
        std::thread::sleep(Duration::from_millis(200));
        waited = true;
    }
    if waited || ORIGINAL.get().is_none() {
        take_over();
    }
}

fn in_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

fn take_over() {
    if RAW_WANTED.load(SeqCst)
        && !in_background()
        && let Ok(modes) = termios::tcgetattr(stdin())
    {
        ORIGINAL.get_or_init(|| modes);
        make_raw();
    }
}

fn make_raw() {
    if RAW_WANTED.load(SeqCst) {
        set_modes(|original| raw(original, SIGNAL_KEYS.load(SeqCst)));
    }
}

extern "C" fn restore() {
    if RAW_WANTED.swap(false, SeqCst) {
        set_modes(|original| original);
    }
}

fn set_modes(from_original: impl FnOnce(Termios) -> Termios) {
    if let Some(original) = ORIGINAL.get().filter(|_| !in_background()) {
        // This fails only if the terminal has gone.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &from_original(original.clone()));
    }
}

/// Output processing stays on, as in QEMU: many small kernels end their lines with a bare line feed.
fn raw(mut modes: Termios, signal_keys: bool) -> Termios {
    modes.input_modes -= InputModes::IGNBRK | InputModes::BRKINT | InputModes::PARMRK | InputModes::ISTRIP;
    modes.input_modes -= InputModes::INLCR | InputModes::IGNCR | InputModes::ICRNL | InputModes::IXON;
    modes.output_modes |= OutputModes::OPOST;
    modes.local_modes -= LocalModes::ECHO | LocalModes::ECHONL | LocalModes::ICANON | LocalModes::IEXTEN;
    if !signal_keys {
        modes.local_modes -= LocalModes::ISIG;
    }
    modes.control_modes -= ControlModes::CSIZE | ControlModes::PARENB;
    modes.control_modes |= ControlModes::CS8;
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    modes.special_codes[SpecialCodeIndex::VTIME] = 0;
    modes
}

fn install_hooks() {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report_panic(panic);
    }));
    // SAFETY: `restore` may run at any time.
    unsafe { libc::atexit(restore) };

    let earlier = EARLIER_ACTIONS.get_or_init(|| FATAL_SIGNALS.map(action_of));
    for (signal, action) in FATAL_SIGNALS.into_iter().zip(earlier) {
        // A signal that is ignored or handled does not end us, but Rust's handler for stack overflows does.
        if action.sa_sigaction == libc::SIG_DFL || matches!(signal, SIGSEGV | SIGBUS) {
            handle(signal, on_fatal_signal);
        }
    }
    handle(SIGCONT, on_continue);
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, null_mut(), &mut action);
        action
    }
}

fn handle(signal: c_int, handler: extern "C" fn(c_int, &libc::siginfo_t, *mut c_void)) {
    let mut action = action_of(signal);
    action.sa_sigaction = handler as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
    // SAFETY: both handlers have the signature that `SA_SIGINFO` asks for, and neither locks nor allocates.
    unsafe { libc::sigaction(signal, &action, null_mut()) };
}

extern "C" fn on_fatal_signal(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    restore();
    let earlier = FATAL_SIGNALS.iter().zip(EARLIER_ACTIONS.get().into_iter().flatten()).find(|(s, _)| **s == signal);
    // SAFETY: these calls are async-signal-safe, and an earlier action is one that the kernel gave us.
    unsafe {
        match earlier {
            // A real fault comes again on return, this time to the earlier handler.
            Some((&(SIGSEGV | SIGBUS), action)) if info.si_code > 0 => _ = libc::sigaction(signal, action, null_mut()),
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}

/// The shell sets its own modes while we are stopped.
extern "C" fn on_continue(_: c_int, _: &libc::siginfo_t, _: *mut c_void) {
    make_raw();
}
