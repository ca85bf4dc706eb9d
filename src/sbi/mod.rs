//! The built-in SBI.
