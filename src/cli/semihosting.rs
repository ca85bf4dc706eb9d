//! `-semihosting` and `-semihosting-config`.

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::console::Console;
use super::options::Options;
use super::syntax::{Properties, one_of, text};
use crate::machine::{Kernel, SemihostingOptions};

#[derive(Default)]
pub struct Semihosting {
    pub enabled: bool,
    userspace: bool,
    chardev: Option<String>,
    arguments: Vec<Vec<u8>>,
}

pub fn configure(options: &mut Options, list: &mut Properties) -> Result<()> {
    let semihosting = &mut options.semihosting;
    list.take("target", one_of(&["native", "auto"]))?;
    semihosting.enabled = list.switch("enable")?.unwrap_or(true);
    semihosting.userspace = list.switch("userspace")?.unwrap_or(semihosting.userspace);
    semihosting.chardev = list.take("chardev", text)?.or(semihosting.chardev.take());
    semihosting.arguments.extend(list.all("arg", |word| Ok(word.as_bytes().to_vec()))?);
    Ok(())
}

impl Semihosting {
    pub fn finish(mut self, console: &Console, kernel: Option<&Kernel>) -> Result<Option<SemihostingOptions>> {
        if let Some(Kernel { path, bootargs, .. }) = kernel.filter(|_| self.arguments.is_empty()) {
            let words =
                bootargs.iter().flat_map(|line| line.split(|&byte| byte == b' ')).filter(|word| !word.is_empty());
            self.arguments = [path.as_os_str().as_bytes()].into_iter().chain(words).map(Vec::from).collect();
        }
        let console = self.chardev.map(|id| console.find("-semihosting-config", &id)).transpose()?;
        let command_line = self.arguments.join(&b' ');
        Ok(self.enabled.then_some(SemihostingOptions { console, userspace: self.userspace, command_line }))
    }
}
