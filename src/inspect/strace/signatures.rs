//! What each system call's arguments mean.

use syscalls::riscv64::Sysno;

use super::names::{self, Names};

#[derive(Clone, Copy)]
pub enum Kind {
    Int,
    Long,
    Hex,
    Pointer,
    Mode,
    /// A descriptor, or `AT_FDCWD`.
    Directory,
    Named(&'static Names),
    Text,
    Texts,
    /// Bytes, as many as the next argument says.
    Data,
    /// A `struct iovec` array, as long as the next argument says.
    Vectors,
    /// A `struct sockaddr`, as long as the next argument says.
    Address,
    Time,
    SignalSet,
    SignalAction,
    Status,
    IntPair,
    Stat,
    Limits,
    /// What the call fills in, if it succeeds. For `Data` and `Vectors`, its result is the number of bytes.
    Out(&'static Kind),
}

use Kind::*;

const SIGNAL: Kind = Named(&names::SIGNAL);
const CLOCK: Kind = Named(&names::CLOCK);
const AT: Kind = Named(&names::AT);
const DESCRIPTOR: Kind = Named(&names::DESCRIPTOR);
const PROTECTION: Kind = Named(&names::PROTECTION);
const MESSAGE: Kind = Named(&names::MESSAGE);

pub fn returns_address(call: Sysno) -> bool {
    matches!(call, Sysno::brk | Sysno::mmap | Sysno::mremap | Sysno::shmat)
}

/// Any other call is shown with six numbers.
pub fn arguments(call: Option<Sysno>) -> &'static [Kind] {
    use Sysno::*;
    let Some(call) = call else { return &[Hex; 6] };
    match call {
        getpid | getppid | gettid | getuid | geteuid | getgid | getegid | setsid | sched_yield | sync
        | rt_sigreturn | restart_syscall | munlockall => &[],
        close | dup | fchdir | fsync | fdatasync | syncfs | exit | exit_group | setuid | setgid | getpgid | getsid => {
            &[Int]
        }
        listen | shutdown | flock | setpgid | setreuid | setregid | getpriority | pidfd_open => &[Int, Int],
        setresuid | setresgid | setpriority | fchown | close_range | membarrier => &[Int, Int, Int],
        brk | set_tid_address | uname | sysinfo | times => &[Pointer],
        sigaltstack | gettimeofday | capget | capset => &[Pointer, Pointer],
        getresuid | getresgid => &[Pointer, Pointer, Pointer],

        read => &[Int, Out(&Data), Long],
        write => &[Int, Data, Long],
        pread64 => &[Int, Out(&Data), Long, Long],
        pwrite64 => &[Int, Data, Long, Long],
        readv => &[Int, Out(&Vectors), Int],
        writev => &[Int, Vectors, Int],
        preadv => &[Int, Out(&Vectors), Int, Long],
        pwritev => &[Int, Vectors, Int, Long],
        lseek => &[Int, Long, Named(&names::SEEK)],
        sendfile => &[Int, Int, Pointer, Long],
        copy_file_range | splice => &[Int, Pointer, Int, Pointer, Long, Hex],
        ftruncate => &[Int, Long],
        fallocate => &[Int, Hex, Long, Long],
        fadvise64 => &[Int, Long, Long, Int],
        getdents64 => &[Int, Pointer, Long],
        ioctl => &[Int, Named(&names::IOCTL), Hex],
        fcntl => &[Int, Named(&names::FCNTL), Hex],
        dup3 => &[Int, Int, DESCRIPTOR],
        pipe2 => &[Out(&IntPair), DESCRIPTOR],
        eventfd2 => &[Int, DESCRIPTOR],
        epoll_create1 | inotify_init1 => &[DESCRIPTOR],
        epoll_ctl => &[Int, Named(&names::EPOLL), Int, Pointer],
        epoll_pwait => &[Int, Pointer, Int, Int, SignalSet, Long],
        ppoll => &[Pointer, Int, Time, SignalSet, Long],
        pselect6 => &[Int, Pointer, Pointer, Pointer, Time, Pointer],

        openat => &[Directory, Text, Named(&names::OPEN), Mode],
        openat2 => &[Directory, Text, Pointer, Long],
        faccessat => &[Directory, Text, Named(&names::ACCESS)],
        faccessat2 => &[Directory, Text, Named(&names::ACCESS), AT],
        newfstatat => &[Directory, Text, Out(&Stat), AT],
        fstat => &[Int, Out(&Stat)],
        statx => &[Directory, Text, AT, Hex, Pointer],
        statfs => &[Text, Pointer],
        fstatfs | getrusage | getitimer | getgroups | setgroups => &[Int, Pointer],
        readlinkat => &[Directory, Text, Out(&Data), Long],
        getcwd => &[Out(&Text), Long],
        chdir | chroot => &[Text],
        truncate => &[Text, Long],
        mkdirat | fchmodat => &[Directory, Text, Mode],
        mknodat => &[Directory, Text, Mode, Hex],
        fchmod => &[Int, Mode],
        umask => &[Mode],
        fchownat => &[Directory, Text, Int, Int, AT],
        unlinkat => &[Directory, Text, AT],
        symlinkat => &[Text, Directory, Text],
        linkat | renameat2 => &[Directory, Text, Directory, Text, Hex],
        utimensat => &[Directory, Text, Pointer, AT],
        getxattr | lgetxattr => &[Text, Text, Out(&Data), Long],
        inotify_add_watch => &[Int, Text, Hex],
        mount => &[Text, Text, Text, Hex, Pointer],
        umount2 | memfd_create => &[Text, Hex],

        mmap => &[Pointer, Long, PROTECTION, Named(&names::MAP), Int, Hex],
        mprotect => &[Pointer, Long, PROTECTION],
        mremap => &[Pointer, Long, Long, Named(&names::REMAP), Pointer],
        madvise => &[Pointer, Long, Named(&names::ADVICE)],
        munmap | mlock | munlock | set_robust_list | clone3 => &[Pointer, Long],
        msync | mincore => &[Pointer, Long, Hex],
        riscv_flush_icache => &[Pointer, Pointer, Hex],
        riscv_hwprobe => &[Pointer, Long, Long, Pointer, Hex],

        clone => &[Named(&names::CLONE), Pointer, Pointer, Pointer, Pointer],
        unshare => &[Named(&names::CLONE)],
        execve => &[Text, Texts, Pointer],
        execveat => &[Directory, Text, Texts, Pointer, AT],
        wait4 => &[Int, Out(&Status), Named(&names::WAIT), Pointer],
        waitid => &[Int, Int, Pointer, Named(&names::WAIT), Pointer],
        futex => &[Pointer, Named(&names::FUTEX), Int, Pointer, Pointer, Hex],
        rseq => &[Pointer, Long, Hex, Hex],
        prctl => &[Int, Hex, Hex, Hex, Hex],
        prlimit64 => &[Int, Named(&names::RESOURCE), Limits, Out(&Limits)],
        getrlimit => &[Named(&names::RESOURCE), Out(&Limits)],
        setrlimit => &[Named(&names::RESOURCE), Limits],
        sched_getaffinity | sched_setaffinity => &[Int, Long, Pointer],
        getrandom => &[Out(&Data), Long, Named(&names::RANDOM)],

        kill | tkill => &[Int, SIGNAL],
        tgkill => &[Int, Int, SIGNAL],
        pidfd_send_signal => &[Int, SIGNAL, Pointer, Hex],
        rt_sigaction => &[SIGNAL, SignalAction, Out(&SignalAction), Long],
        rt_sigprocmask => &[Named(&names::SIGNAL_HOW), SignalSet, Out(&SignalSet), Long],
        rt_sigsuspend => &[SignalSet, Long],
        rt_sigpending => &[Out(&SignalSet), Long],
        rt_sigtimedwait => &[SignalSet, Pointer, Time, Long],
        signalfd4 => &[Int, SignalSet, Long, DESCRIPTOR],

        nanosleep => &[Time, Pointer],
        clock_nanosleep => &[CLOCK, Hex, Time, Pointer],
        clock_gettime | clock_getres => &[CLOCK, Out(&Time)],
        clock_settime => &[CLOCK, Time],
        timerfd_create => &[CLOCK, DESCRIPTOR],
        timerfd_settime | timer_settime => &[Int, Hex, Pointer, Pointer],
        setitimer | accept | getsockname | getpeername => &[Int, Pointer, Pointer],

        socket => &[Named(&names::FAMILY), Named(&names::SOCKET), Int],
        socketpair => &[Named(&names::FAMILY), Named(&names::SOCKET), Int, Out(&IntPair)],
        bind | connect => &[Int, Address, Int],
        accept4 => &[Int, Pointer, Pointer, Named(&names::SOCKET)],
        sendto => &[Int, Data, Long, MESSAGE, Address, Int],
        recvfrom => &[Int, Out(&Data), Long, MESSAGE, Pointer, Pointer],
        sendmsg | recvmsg => &[Int, Pointer, MESSAGE],
        setsockopt => &[Int, Int, Int, Data, Int],
        getsockopt => &[Int, Int, Int, Pointer, Pointer],
        _ => &[Hex; 6],
    }
}
