//! The table's sections for what faces the host: consoles, monitors, the process and the log.

use super::{Flag, List, Switch, Value, flag};
use crate::cli::devices::no_effect;
use crate::cli::syntax::{one_of, path};
use crate::cli::{console, log, probes, process, semihosting, switches};
use crate::monitor::Protocol;

pub const CONSOLE: &[Flag] = &[
    flag(
        &["nographic"],
        "",
        Switch(|o| o.console.nographic = true),
        "Put the UART and the monitor on the terminal. Ctrl-A x quits, and Ctrl-A c switches.",
    ),
    flag(&["display"], "none", Value(console::display), "Leave the UART to `-serial` or `-nographic`.")
        .lists(probes::displays),
    flag(
        &["serial"],
        "[mon:]DEV",
        Value(console::serial),
        "The UART's `DEV`: `stdio`, `null`, `none`, `pty`, `file:PATH`, `pipe:PATH`, `unix:PATH[,…]`, \
         `tcp:[HOST]:PORT[,…]`, `telnet:[HOST]:PORT[,…]`, `udp:[HOST]:PORT[@[HOST]:PORT]`, `/dev/NAME` or \
         `chardev:ID`. `mon:` adds the monitor.",
    ),
    flag(&["monitor"], "DEV", Value(|o, v| console::monitor(o, v, Protocol::Human)), "The human monitor, or `none`."),
    flag(&["qmp"], "DEV", Value(|o, v| console::monitor(o, v, Protocol::Qmp { pretty: false })), "A QMP monitor."),
    flag(
        &["qmp-pretty"],
        "DEV",
        Value(|o, v| console::monitor(o, v, Protocol::Qmp { pretty: true })),
        "A QMP monitor that indents its JSON.",
    ),
    flag(&["mon"], "ID[,…]", List(console::mon), "A monitor on a `-chardev`.").with(&[
        ("[chardev=]ID", "The device."),
        ("mode=readline|control", "The human monitor (default), or QMP."),
        ("pretty=on|off", "Indent QMP's JSON."),
        ("id=ID", "No effect."),
    ]),
    flag(&["chardev"], "BACKEND,id=ID[,…]", List(console::chardev), "A character device.").lists(probes::chardevs).with(&[
        (
            "[backend=]BACKEND, id=ID",
            "`null`, `stdio`, `file`, `pipe`, `pty`, `serial`, `socket`, `udp`, or `ringbuf` (also `memory`). `vc` is `null`.",
        ),
        ("mux=on|off", "Have the Ctrl-A keys, and allow several users."),
        ("logfile=FILE, logappend=on|off", "Copy the output to a file."),
        ("signal=on|off", "Stdio: with `on`, the default, Ctrl-C quits."),
        ("path=PATH", "The file, pipe, device or Unix socket. For a pty, a link to make."),
        ("append=on|off, input-path=FILE", "File: keep its contents; take input from another."),
        ("host=HOST, port=PORT", "Socket and UDP. No `HOST` means loopback."),
        ("ipv4=, ipv6=on|off", "Socket and UDP: which of the host's addresses count."),
        ("server=, wait=on|off", "Socket: listen, and unless `wait=off`, hold the guest until a client comes."),
        ("to=PORT", "Socket: listen on the first free port up to this."),
        ("reconnect=SECONDS, reconnect-ms=N", "Socket: as a client, keep trying at this interval."),
        ("telnet=on|off", "Socket: speak Telnet."),
        ("abstract=, tight=on|off", "Socket: `path` is in the abstract namespace, and is padded unless `tight`."),
        ("fd=N", "Socket: use an inherited one."),
        ("nodelay=, delay=on|off", "Socket: no effect. Output is batched, and never delayed further."),
        ("localaddr=HOST, localport=PORT", "UDP: our own address."),
        ("size=SIZE", "Ringbuf: a power of two. Default 64K."),
    ]),
    flag(&["echr"], "BYTE", Value(console::escape), "The escape key in place of Ctrl-A, such as `0x14` for Ctrl-T."),
    flag(&["semihosting"], "", Switch(|o| o.semihosting.enabled = true), "Let the guest use the host's files and shell."),
    flag(&["semihosting-config"], "PROPERTY[,…]", List(semihosting::configure), "The same, in detail.").with(&[
        ("enable=on|off", "Default `on`."),
        ("chardev=ID", "Its console. Default: standard error and input."),
        ("arg=TEXT", "A word of the command line. May repeat. Default: `-kernel` and `-append`."),
        ("userspace=on|off", "Answer calls from U-mode too."),
        ("target=native|auto", "No effect: hartwell answers, also when gdb is attached."),
    ]),
];

pub const PROCESS: &[Flag] = &[
    flag(&["daemonize"], "", Switch(|o| o.launch.process.daemonize = true), "Go into the background once started."),
    flag(
        &["pidfile"],
        "FILE",
        Value(|o, v| path(v).map(|path| o.launch.process.pidfile = Some(path))),
        "Keep the process id here, locked, until exit.",
    ),
    flag(&["name"], "NAME[,…]", List(process::name), "The machine's name.").with(&[
        ("[guest=]NAME", "For the monitor."),
        ("process=NAME", "For `ps` and `top`."),
        ("debug-threads=on|off", "No effect: threads always have names."),
    ]),
    flag(&["uuid"], "UUID", Value(process::uuid), "The machine's UUID, for the monitor."),
];

pub const LOG: &[Flag] = &[
    flag(
        &["d"],
        "ITEM[,…]",
        Value(log::items),
        "Log `int`, `guest_errors`, `unimp`, `cpu_reset`, `in_asm`, `exec`, `cpu` and more: see `-d help`.",
    )
    .lists(probes::log_items),
    flag(
        &["D"],
        "FILE",
        Value(|o, v| path(v).map(|path| o.launch.log.file = Some(path))),
        "Write the log of `-d` and `-strace` here, not to standard error.",
    ),
    flag(
        &["dfilter"],
        "RANGE[,…]",
        Value(log::filter),
        "Log only the code in `START+SIZE`, `END-SIZE` or `START..END`.",
    ),
    flag(
        &["singlestep", "one-insn-per-tb"],
        "",
        Switch(|o| o.launch.config.trace.one_by_one = true),
        "Log `exec` and `cpu` for each instruction.",
    ),
];

pub const NO_EFFECT: &[Flag] = &[
    flag(&["vga"], "none", Value(|_, v| one_of(&["none"])(v).map(drop)), "There is no display."),
    flag(&["audio"], "none", Value(|_, v| one_of(&["none"])(v).map(drop)), "There is no sound."),
    flag(
        &["parallel"],
        "none|null",
        Value(|_, v| one_of(&["none", "null"])(v).map(drop)),
        "There is no parallel port.",
    ),
    flag(&["k"], "LANGUAGE", Value(|_, _| Ok(())), "There is no keyboard."),
    flag(&["watchdog-action"], "ACTION", Value(|_, v| switches::watchdog_action(v)), "There is no watchdog."),
    flag(&["boot"], "ORDER[,…]", List(switches::boot), "The firmware chooses what to boot.").with(&[(
        "[order=]DRIVES, once=DRIVES, menu=, strict=on|off, splash=FILE, splash-time=, reboot-timeout=MS",
        "No effect.",
    )]),
    flag(&["no-user-config"], "", Switch(|_| ()), "No configuration file is read."),
    flag(&["mem-prealloc"], "", Switch(|_| ()), "The host provides RAM as the guest touches it."),
    flag(&["overcommit"], "PROPERTY[,…]", List(switches::overcommit), "RAM is never locked.")
        .with(&[("mem-lock=off, cpu-pm=on|off", "No effect.")]),
    flag(&["sandbox"], "off", Value(|_, v| one_of(&["off"])(v).map(drop)), "There is no seccomp filter."),
    flag(
        &["msg"],
        "PROPERTY[,…]",
        List(|_, list| no_effect(list, &["timestamp", "guest-name"], &[])),
        "Messages have one form.",
    )
    .with(&[("timestamp=, guest-name=on|off", "No effect.")]),
];
