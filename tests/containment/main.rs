//! Nothing that a guest or a damaged file does can crash the emulator, wedge it, or take the host's resources.

mod broken;
#[path = "../cli/lab.rs"]
#[allow(dead_code, reason = "this uses a part of it")]
mod lab;
mod seeded;
mod stalls;
#[path = "../../fuzz/src/targets/mod.rs"]
mod targets;

use lab::Process;
use rustix::process::Signal;

/// A user's two ways to end a machine. Each must work at once, and give status 0.
const ENDINGS: [fn(&mut Process); 2] = [|machine| machine.signal(Signal::TERM), |machine| machine.send("\x01x")];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
