//! How a guest turns its machine off or resets it.

use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerRequest {
    /// `status` becomes the emulator's exit status.
    Off {
        status: u8,
    },
    Reset,
}

/// Leads to the run control. Once a call returns, the calling hart executes no further instruction.
pub type PowerLine = Arc<dyn Fn(PowerRequest) + Send + Sync>;
