//! The flags of deterministic mode.

use std::ffi::OsStr;

use anyhow::{Context, Result, bail};

use super::options::Options;
use super::syntax::{Properties, number, text};
use crate::machine::Icount;

pub fn icount(options: &mut Options, list: &mut Properties) -> Result<()> {
    let icount = options.launch.config.icount.get_or_insert_default();
    let shift = |value: &OsStr| match value.to_str() {
        Some("auto") => Ok(Icount::default().shift),
        _ => Ok(number(value)?.try_into().unwrap_or(u8::MAX)),
    };
    icount.shift = list.take("shift", shift)?.unwrap_or(icount.shift);
    icount.sleep = list.switch("sleep")?.unwrap_or(icount.sleep);
    super::devices::only_off(list, &["align"])?;
    if list.take("rr", text)?.is_some_and(|mode| mode != "off") {
        bail!("use `-record FILE`, and then `hartwell replay FILE`");
    }
    Ok(())
}

pub fn seed(options: &mut Options, value: &OsStr) -> Result<()> {
    options.launch.config.seed = Some(number(value).context("a seed is a whole number below 2^64")? as u64);
    Ok(())
}
