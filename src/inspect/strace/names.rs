//! The names of the numbers in riscv64 Linux's system call interface.

/// How a number is spelt: a choice among values, and then any flags.
pub struct Names {
    pub prefix: &'static str,
    /// The bits that hold the choice.
    pub mask: u64,
    /// Names for values that count up from zero, parted by spaces. `N=` sets the count, in hexadecimal.
    pub values: &'static str,
    /// The same for bit numbers.
    pub bits: &'static str,
}

fn numbered(list: &str) -> impl Iterator<Item = (u64, &str)> {
    list.split_whitespace().scan(0, |next, word| {
        let (number, name) =
            word.split_once('=').map_or((Ok(*next), word), |(n, name)| (u64::from_str_radix(n, 16), name));
        *next = number.ok()? + 1;
        Some((*next - 1, name))
    })
}

impl Names {
    /// A name with `!` before it takes no prefix.
    fn full(&self, name: &str) -> String {
        name.strip_prefix('!').map_or_else(|| format!("{}{name}", self.prefix), String::from)
    }

    pub fn spell(&self, number: u64) -> String {
        let (mut words, mut rest) = (Vec::new(), number);
        let choice = numbered(self.values).find(|&(value, _)| value == number & self.mask);
        if let Some((_, name)) = choice.filter(|_| self.mask != 0 || number == 0) {
            words.push(self.full(name));
            rest &= !self.mask;
        }
        for (bit, name) in numbered(self.bits).filter(|(bit, _)| number >> bit & 1 != 0) {
            words.push(self.full(name));
            rest &= !(1 << bit);
        }
        if rest != 0 || words.is_empty() {
            words.push(if rest < 256 && self.bits.is_empty() || rest == 0 {
                rest.to_string()
            } else {
                format!("{rest:#x}")
            });
        }
        words.join("|")
    }
}

const fn choice(prefix: &'static str, values: &'static str) -> Names {
    Names { prefix, mask: u64::MAX, values, bits: "" }
}

const fn flags(prefix: &'static str, none: &'static str, bits: &'static str) -> Names {
    Names { prefix, mask: 0, values: none, bits }
}

const SIGNALS: &str = "1=HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
    TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub const SIGNAL: Names = choice("SIG", SIGNALS);
pub const SIGNAL_IN_SET: Names = choice("", SIGNALS);
pub const SIGNAL_HOW: Names = choice("SIG_", "BLOCK UNBLOCK SETMASK");
pub const SIGNAL_HANDLER: Names = choice("SIG_", "DFL IGN");
pub const SIGNAL_FLAGS: Names = flags("SA_", "", "NOCLDSTOP NOCLDWAIT SIGINFO 1b=ONSTACK RESTART 1e=NODEFER RESETHAND");
pub const SIGNAL_ORIGIN: Names = choice("SI_", "USER 80=KERNEL fffffffa=TKILL SIGIO ASYNCIO MESGQ TIMER QUEUE");
pub const SEGV_CODE: Names = choice("SEGV_", "1=MAPERR ACCERR");
pub const BUS_CODE: Names = choice("BUS_", "1=ADRALN ADRERR OBJERR");
pub const ILL_CODE: Names = choice("ILL_", "1=ILLOPC ILLOPN ILLADR ILLTRP");
pub const TRAP_CODE: Names = choice("TRAP_", "1=BRKPT TRACE");
pub const CHILD_CODE: Names = choice("CLD_", "1=EXITED KILLED DUMPED TRAPPED STOPPED CONTINUED");

const OPEN_BITS: &str = "6=CREAT EXCL NOCTTY TRUNC APPEND NONBLOCK DSYNC ASYNC DIRECT LARGEFILE DIRECTORY NOFOLLOW \
    NOATIME CLOEXEC SYNC PATH TMPFILE";

pub const OPEN: Names = Names { prefix: "O_", mask: 3, values: "RDONLY WRONLY RDWR", bits: OPEN_BITS };
pub const DESCRIPTOR: Names = flags("O_", "", OPEN_BITS);
pub const AT: Names = flags("AT_", "", "8=SYMLINK_NOFOLLOW REMOVEDIR SYMLINK_FOLLOW NO_AUTOMOUNT EMPTY_PATH");
pub const ACCESS: Names = flags("", "F_OK", "X_OK W_OK R_OK");
pub const SEEK: Names = choice("SEEK_", "SET CUR END DATA HOLE");
pub const FILE_TYPE: Names = choice("S_IF", "1=IFO CHR 4=DIR 6=BLK 8=REG a=LNK c=SOCK");
pub const FCNTL: Names = choice(
    "F_",
    "DUPFD GETFD SETFD GETFL SETFL GETLK SETLK SETLKW SETOWN GETOWN 406=DUPFD_CLOEXEC SETPIPE_SZ GETPIPE_SZ",
);
pub const IOCTL: Names = choice(
    "",
    "5401=TCGETS TCSETS TCSETSW TCSETSF 540b=TCFLSH 540e=TIOCSCTTY TIOCGPGRP TIOCSPGRP 5413=TIOCGWINSZ TIOCSWINSZ \
     541b=FIONREAD 5421=FIONBIO 5450=FIONCLEX FIOCLEX 802c542a=TCGETS2",
);
pub const EPOLL: Names = choice("EPOLL_CTL_", "1=ADD DEL MOD");

pub const PROTECTION: Names = flags("PROT_", "NONE", "READ WRITE EXEC");
pub const MAP: Names = Names {
    prefix: "MAP_",
    mask: 3,
    values: "1=SHARED PRIVATE SHARED_VALIDATE",
    bits: "4=FIXED ANONYMOUS 8=GROWSDOWN b=DENYWRITE EXECUTABLE LOCKED NORESERVE POPULATE NONBLOCK STACK HUGETLB SYNC \
           FIXED_NOREPLACE",
};
pub const REMAP: Names = flags("MREMAP_", "", "MAYMOVE FIXED DONTUNMAP");
pub const ADVICE: Names = choice(
    "MADV_",
    "NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED 8=FREE REMOVE DONTFORK DOFORK MERGEABLE UNMERGEABLE HUGEPAGE \
     NOHUGEPAGE DONTDUMP DODUMP WIPEONFORK KEEPONFORK COLD PAGEOUT POPULATE_READ POPULATE_WRITE",
);

pub const CLONE: Names = Names {
    prefix: "CLONE_",
    mask: 0xff,
    values: "11=!SIGCHLD",
    bits: "8=VM FS FILES SIGHAND PIDFD PTRACE VFORK PARENT THREAD NEWNS SYSVSEM SETTLS PARENT_SETTID CHILD_CLEARTID \
           DETACHED UNTRACED CHILD_SETTID NEWCGROUP NEWUTS NEWIPC NEWUSER NEWPID NEWNET IO",
};
pub const WAIT: Names = flags("W", "", "NOHANG UNTRACED EXITED CONTINUED 18=NOWAIT 1e=!__WALL");
pub const FUTEX: Names = Names {
    prefix: "FUTEX_",
    mask: 0x7f,
    values: "WAIT WAKE FD REQUEUE CMP_REQUEUE WAKE_OP LOCK_PI UNLOCK_PI TRYLOCK_PI WAIT_BITSET WAKE_BITSET",
    bits: "7=PRIVATE_FLAG CLOCK_REALTIME",
};
pub const RESOURCE: Names = choice(
    "RLIMIT_",
    "CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME",
);
pub const CLOCK: Names = choice(
    "CLOCK_",
    "REALTIME MONOTONIC PROCESS_CPUTIME_ID THREAD_CPUTIME_ID MONOTONIC_RAW REALTIME_COARSE MONOTONIC_COARSE BOOTTIME",
);
pub const RANDOM: Names = flags("GRND_", "", "NONBLOCK RANDOM INSECURE");

pub const FAMILY: Names = choice("AF_", "UNSPEC UNIX INET a=INET6 10=NETLINK PACKET 28=VSOCK");
pub const SOCKET: Names =
    Names { prefix: "SOCK_", mask: 15, values: "1=STREAM DGRAM RAW RDM SEQPACKET", bits: "b=NONBLOCK 13=CLOEXEC" };
pub const MESSAGE: Names = flags("MSG_", "", "OOB PEEK DONTROUTE CTRUNC 5=TRUNC DONTWAIT EOR WAITALL e=NOSIGNAL MORE");
