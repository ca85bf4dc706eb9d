//! The `hartwell` binary as a user meets it: flags, files, the terminal, signals and exit statuses.

mod console;
mod errors;
mod lab;
mod loading;
mod power;
mod probes;
