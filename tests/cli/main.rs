//! The `hartwell` binary as a user meets it: flags, files, the terminal, signals and exit statuses.

mod bad_input;
mod chardevs;
mod console;
mod disks;
mod errors;
mod lab;
mod loading;
mod monitor;
mod power;
mod probes;
mod projects;
mod qmp;
mod semihosting;
mod snapshot_format;
mod snapshots;
mod switches;
