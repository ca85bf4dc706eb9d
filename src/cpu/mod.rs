//! Harts.
