//! `-device loader`: a file or a value for RAM, or a place for a hart to start.

use std::ffi::OsStr;

use anyhow::{Context, Result, ensure};

use super::options::Options;
use super::syntax::{Properties, number, path};
use crate::machine::Loader;

pub fn loader(options: &mut Options, list: &mut Properties) -> Result<()> {
    let word = |value: &OsStr| number(value).map(|number| number as u64);
    let (address, hart) = (list.take("addr", word)?, list.take("cpu-num", number)?);
    let loader = if let Some(path) = list.take("file", path)? {
        Loader::File { path, address, is_raw: list.switch("force-raw")?.unwrap_or(false), hart }
    } else if let Some(data) = list.take("data", word)? {
        let len = list.require("data-len", number)?;
        ensure!((1..=8).contains(&len), "data-len must be from 1 to 8");
        let mut bytes = data.to_le_bytes()[..len].to_vec();
        if list.switch("data-be")? == Some(true) {
            bytes.reverse();
        }
        Loader::Data { address: address.context("addr= is missing")?, bytes }
    } else {
        let (address, hart) = address.zip(hart).context("give file=, or addr= with data= or cpu-num=")?;
        Loader::Start { address, hart }
    };
    options.launch.config.loaders.push(loader);
    Ok(())
}
