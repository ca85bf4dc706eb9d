//! gdb's protocol has its own numbers for signals.

use gdbstub::common::Signal;

/// Linux's signals from 1 to 31. gdb has no SIGSTKFLT.
#[rustfmt::skip]
const CLASSIC: [Signal; 31] = [
    Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGILL, Signal::SIGTRAP, Signal::SIGABRT, Signal::SIGBUS,
    Signal::SIGFPE, Signal::SIGKILL, Signal::SIGUSR1, Signal::SIGSEGV, Signal::SIGUSR2, Signal::SIGPIPE,
    Signal::SIGALRM, Signal::SIGTERM, Signal::UNKNOWN, Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGSTOP,
    Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGURG, Signal::SIGXCPU, Signal::SIGXFSZ,
    Signal::SIGVTALRM, Signal::SIGPROF, Signal::SIGWINCH, Signal::SIGIO, Signal::SIGPWR, Signal::SIGSYS,
];

pub fn from_linux(number: u8) -> Signal {
    match number {
        1..=31 => CLASSIC[usize::from(number) - 1],
        32 => Signal::SIG32,
        33..=63 => Signal(Signal::SIG33.0 + number - 33),
        64 => Signal::SIG64,
        _ => Signal::UNKNOWN,
    }
}

pub fn to_linux(signal: Signal) -> Option<u8> {
    (1..=64).find(|&number| from_linux(number) == signal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_signal_has_a_number_of_its_own() {
        assert!((1..=64).all(|number| to_linux(from_linux(number)) == Some(number)));
        assert_eq!([7, 10, 17, 23, 63].map(|number| from_linux(number).0), [10, 30, 20, 16, Signal::SIG63.0]);
        assert_eq!(to_linux(Signal::SIGZERO), None);
    }
}
