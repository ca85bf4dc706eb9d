//! The files of `images/debian`, embedded so that an installed binary needs no checkout.

use std::path::Path;
use std::{fs, io};

pub const README: &str = include_str!("../../images/debian/readme.txt");
pub const BASE: &str = include_str!("../../images/debian/base.txt");
pub const PACKAGES: &str = include_str!("../../images/debian/packages.txt");

const FILES: [(&str, &str); 4] = [
    ("fetch", include_str!("../../images/debian/fetch")),
    ("install", include_str!("../../images/debian/install")),
    ("configure", include_str!("../../images/debian/configure")),
    ("firmware.txt", include_str!("../../firmware/packages.txt")),
];

/// Makes a folder with the scripts and what they read.
pub fn write(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text.replace("\r\n", "\n")))
}

/// The names in a list of packages.
pub fn names(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}
