//! Why something inside the guest cannot be seen or done.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no Linux kernel in the guest's memory")]
    NoKernel,
    #[error("the guest's kernel has no symbol table (CONFIG_KALLSYMS_ALL); pass -vmlinux FILE, with debug info")]
    NoSymbols,
    #[error(
        "the guest's kernel does not describe its types (CONFIG_DEBUG_INFO_BTF); pass -vmlinux FILE, with debug info"
    )]
    NoTypes,
    #[error("-vmlinux {path}: {cause}")]
    Vmlinux { path: String, cause: String },
    #[error("the guest's kernel has no `{0}`; hartwell does not know this version or configuration of Linux")]
    Missing(String),
    #[error("the guest's kernel points to {0:#x}, which is not mapped; its data is damaged or being changed")]
    Dangling(u64),
    #[error("the guest kernel's {0} is damaged or being changed")]
    Damaged(&'static str),
    #[error("the guest's kernel has too much to list; its data may be damaged")]
    TooMuch,
    #[error("the guest has no process {0}")]
    NoProcess(u32),
    #[error("the program is not running")]
    NotStarted,
    #[error("the process has no thread {0}")]
    NoThread(u32),
    #[error("this is a kernel thread or a process that has ended")]
    NoMemory,
    #[error("cannot access memory at {0:#x}")]
    Unmapped(u64),
    #[error("the page at {0:#x} is not in the guest's memory")]
    Absent(u64),
    #[error("the guest's kernel does not respond")]
    Unresponsive,
    #[error("that would change the guest, which a recording or a replay does not allow")]
    Recorded,
    /// With Linux's error number.
    #[error("the guest cannot read the file (error {0})")]
    File(u32),
    #[error("cannot find the thread-local variable: {0}")]
    ThreadLocal(&'static str),
}
