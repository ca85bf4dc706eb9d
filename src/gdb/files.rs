//! What gdb reads of the guest's system: its list of processes, and files, so that gdb needs no copy of the libraries.

use anyhow::{Result, bail};
use gdbstub::target::ext::host_io::*;

use super::debugger::Debugger;
use super::process::Process;
use super::target::support;
use crate::inspect::{Error, File, Linux};
use crate::machine::Stopped;

const MOST_OPEN_FILES: usize = 4096;

/// The table behind `info os KIND`. Without a kind, it lists the kinds.
pub fn os_data(linux: &Linux, machine: &Stopped, kind: &[u8]) -> Result<String> {
    let (kind, rows) = match kind {
        b"" => {
            let columns = [("Type", "processes"), ("Description", "The guest's processes"), ("Title", "Processes")];
            ("types", row(&columns))
        }
        b"processes" => {
            let rows = linux.kernel(machine)?.processes()?.into_iter().map(|process| {
                let (pid, user) = (process.pid.to_string(), process.uid.to_string());
                row(&[("pid", &pid), ("user", &user), ("command", &process.command)])
            });
            ("processes", rows.collect())
        }
        _ => bail!("only the processes can be listed"),
    };
    Ok(format!(r#"<osdata type="{kind}">{rows}</osdata>"#))
}

fn row(columns: &[(&str, &str)]) -> String {
    let column = |(name, text): &(&str, &str)| {
        let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "?");
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!(r#"<column name="{name}">{text}</column>"#)
    };
    format!("<item>{}</item>", columns.iter().map(column).collect::<String>())
}

impl Debugger {
    /// Without a process there are no files.
    fn with_files<T>(
        &mut self,
        work: impl FnOnce(&mut Process, &mut Stopped) -> Result<T, HostIoErrno>,
    ) -> HostIoResult<T, Self> {
        let outcome = self.with_process(|process, machine| Ok(work(process, machine)));
        outcome.unwrap_or(Err(HostIoErrno::ENOENT)).map_err(HostIoError::Errno)
    }
}

impl Process {
    fn file(&self, descriptor: u32) -> Result<&File, HostIoErrno> {
        self.files.get(descriptor as usize).and_then(Option::as_ref).ok_or(HostIoErrno::EBADF)
    }
}

fn errno(error: Error) -> HostIoErrno {
    match error {
        Error::File(2) => HostIoErrno::ENOENT,
        Error::File(13) => HostIoErrno::EACCES,
        Error::File(20) => HostIoErrno::ENOTDIR,
        Error::File(22) => HostIoErrno::EINVAL,
        Error::File(36) => HostIoErrno::ENAMETOOLONG,
        _ => HostIoErrno::EIO,
    }
}

impl HostIo for Debugger {
    support! {
        support_open: HostIoOpenOps<'_, Self>,
        support_close: HostIoCloseOps<'_, Self>,
        support_pread: HostIoPreadOps<'_, Self>,
        support_fstat: HostIoFstatOps<'_, Self>,
    }
}

impl HostIoOpen for Debugger {
    fn open(&mut self, path: &[u8], flags: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        if flags.intersects(HostIoOpenFlags::O_WRONLY | HostIoOpenFlags::O_RDWR | HostIoOpenFlags::O_CREAT) {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        self.with_files(|Process { tracer, files, .. }, machine| {
            let file = tracer.open(machine, &String::from_utf8_lossy(path)).map_err(errno)?;
            files.extend((files.len() < MOST_OPEN_FILES && files.iter().all(Option::is_some)).then_some(None));
            let descriptor = files.iter().position(Option::is_none).ok_or(HostIoErrno::EMFILE)?;
            files[descriptor] = Some(file);
            Ok(descriptor as u32)
        })
    }
}

impl HostIoClose for Debugger {
    fn close(&mut self, descriptor: u32) -> HostIoResult<(), Self> {
        // gdb closes a process's files after its end, and complains of any failure.
        let _ = self.with_process(|process, _| Ok(process.files.get_mut(descriptor as usize).map(Option::take)));
        Ok(())
    }
}

impl HostIoPread for Debugger {
    fn pread(&mut self, descriptor: u32, count: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        // Escapes can double the reply.
        let len = count.min(buffer.len() / 2);
        self.with_files(|process, machine| {
            process.tracer.read_file(machine, process.file(descriptor)?, offset, &mut buffer[..len]).map_err(errno)
        })
    }
}

impl HostIoFstat for Debugger {
    fn fstat(&mut self, descriptor: u32) -> HostIoResult<HostIoStat, Self> {
        let size = self.with_files(|process, _| Ok(process.file(descriptor)?.size))?;
        Ok(HostIoStat {
            st_dev: 0,
            st_ino: 0,
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_nlink: 1,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_size: size,
            st_blksize: 4096,
            st_blocks: size.div_ceil(512),
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}
