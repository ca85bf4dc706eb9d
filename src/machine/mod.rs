//! The virt machine.
