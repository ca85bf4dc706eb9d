//! Firmware and kernel files.
