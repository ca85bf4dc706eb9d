//! Every flag and property. Parsing, `-help` and `docs/qemu-compatibility.md` all come from here.

mod devices;
mod host;

use std::ffi::OsStr;

use anyhow::Result;

use super::options::Options;
use super::syntax::{Properties, path};
use super::{gdb, globals, help, icount, machine, probes, replay, smp, switches};

pub struct Flag {
    /// Without a dash.
    pub names: &'static [&'static str],
    /// The form of the argument.
    pub usage: &'static str,
    /// For a refused flag, what to do in its place.
    pub help: &'static str,
    /// Each as `key=FORM`, with its help. `[key=]FORM` comes first, and may leave its key out. `a=, b=FORM` is two.
    pub properties: &'static [(&'static str, &'static str)],
    /// More properties, which the help lists under another flag.
    borrowed: &'static [(&'static str, &'static str)],
    pub action: Action,
    /// What `help` as its argument prints.
    pub listing: Option<fn() -> String>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Switch(fn(&mut Options)),
    Value(fn(&mut Options, &OsStr) -> Result<()>),
    /// It takes the properties that it honours. Any that it leaves are refused.
    List(fn(&mut Options, &mut Properties) -> Result<()>),
    /// A switch that stands for another flag with this value.
    Implied(fn(&mut Options, &OsStr) -> Result<()>, &'static str),
    Print(fn() -> String),
    Refuse,
}

use Action::{Implied, List, Print, Refuse, Switch, Value};

impl Flag {
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let forms = self.properties.iter().chain(self.borrowed).flat_map(|(forms, _)| forms.split(", "));
        forms.filter_map(|form| Some(form.trim_start_matches('[').split_once('=')?.0))
    }

    pub fn implied_key(&self) -> Option<&'static str> {
        self.keys().next().filter(|_| self.properties[0].0.starts_with('['))
    }

    const fn lists(self, listing: fn() -> String) -> Self {
        Self { listing: Some(listing), ..self }
    }

    const fn with(self, properties: &'static [(&'static str, &'static str)]) -> Self {
        Self { properties, ..self }
    }

    const fn also(self, borrowed: &'static [(&'static str, &'static str)]) -> Self {
        Self { borrowed, ..self }
    }
}

const fn flag(names: &'static [&'static str], usage: &'static str, action: Action, help: &'static str) -> Flag {
    Flag { names, usage, help, properties: &[], borrowed: &[], action, listing: None }
}

const fn refused(names: &'static [&'static str], advice: &'static str) -> Flag {
    flag(names, "", Refuse, advice)
}

pub fn flags() -> impl Iterator<Item = &'static Flag> {
    SECTIONS.iter().flat_map(|(_, flags)| *flags)
}

pub const SECTIONS: &[(&str, &[Flag])] = &[
    ("Machine", MACHINE),
    ("Boot", BOOT),
    ("Consoles and monitors", host::CONSOLE),
    ("Devices", devices::DEVICES),
    ("Disks", devices::DISKS),
    ("Network", devices::NETWORK),
    ("Shared folders", devices::SHARES),
    ("Repeating a run", REPEATING),
    ("Process", host::PROCESS),
    ("Log", host::LOG),
    ("Information", INFORMATION),
    ("Accepted, with no effect", host::NO_EFFECT),
    ("Refused", REFUSED),
];

const MACHINE: &[Flag] = &[
    flag(&["machine", "M"], "virt[,…]", List(machine::machine), "The board.").lists(probes::machines).with(&[
        ("[type=]virt", "The only board, and the default."),
        ("accel=NAME[:NAME…]", "As `-accel`."),
        ("dumpdtb=FILE", "Write the device tree and exit."),
        ("aclint=on|off", "Describe the CLINT as an ACLINT, and add its device for S-mode interrupts."),
        ("firmware=, kernel=, initrd=, dtb=FILE, append=TEXT", "As `-bios` and the flags of these names."),
        ("acpi=off|auto, aia=none, usb=off", "No effect: the board has none of these."),
        ("graphics=, dump-guest-core=, mem-merge=, suppress-vmdesc=on|off", "No effect."),
    ]),
    flag(&["cpu"], "MODEL[,…]", Value(globals::cpu), "The harts' model and extensions.").lists(probes::cpus).with(&[
        ("[model=]NAME", "`rv64` (the default), `max`, `rv64i`, `sifive-u54` or `sifive-e51`."),
        ("EXTENSION=on|off", "Such as `c`, `zbb` or `svpbmt`. One that hartwell lacks can only be `off`."),
        ("s=on|off, u=on|off", "S-mode and U-mode."),
        ("mmu=on|off, pmp=on|off", "Paging, and physical memory protection."),
        (
            "sv39=on|off, sv48=on|off, sv57=on|off",
            "`on` makes a paging mode the deepest; `off` removes it and deeper ones.",
        ),
        ("priv_spec=v1.12.0|v1.13.0, vlen=N, elen=N, vext_spec=TEXT", "No effect."),
        ("cbom_blocksize=64, cbop_blocksize=64, cboz_blocksize=64", "No effect."),
    ]),
    flag(&["smp"], "N[,…]", List(smp::smp), "The number of harts. They run on as many host cores as there are.").with(
        &[
            ("[cpus=]N", "From 1 to 64. Default: `maxcpus`, or else the topology's product."),
            ("maxcpus=, sockets=, cores=, threads=N", "Must agree with each other. The guest sees one flat cluster."),
            ("drawers=1, books=1, dies=1, clusters=1, modules=1", "No effect."),
        ],
    ),
    flag(&["m"], "SIZE", List(machine::memory), "The size of RAM.").with(&[
        ("[size=]SIZE", "From 1M to 1T, in MiB without a suffix. Default 128M."),
        ("slots=N, maxmem=SIZE", "No effect."),
    ]),
    flag(&["accel"], "tcg[,…]", List(machine::accel), "How harts execute.").lists(probes::accelerators).with(&[
        ("[accel=]tcg", "`kvm`, `hvf` and the like are skipped if `tcg` is named too."),
        ("jit=on|off", "`off` leaves only the interpreter. Default `on`."),
        ("hot=N", "How often a block is interpreted before it is compiled. Default 10."),
        ("tb-size=MIB", "The limit on compiled code, from 1 to 1024. Default 256."),
        ("stats=on|off", "Print the compiler's counters at exit."),
        ("one-insn-per-tb=on|off", "As `-singlestep`."),
        ("thread=multi|single, split-wx=on|off", "No effect: only `-icount` runs the harts in turn."),
    ]),
    flag(&["nodefaults"], "", Switch(|o| o.console.no_defaults = true), "Connect no UART or monitor unless told to."),
    flag(&["rtc"], "PROPERTY[,…]", List(switches::rtc), "The real-time clock.").with(&[
        ("base=utc|localtime|DATE", "What it starts at. `DATE` is `2006-06-17` or `2006-06-17T16:01:21`."),
        ("clock=vm|host|rt", "With `vm`, the default, it stands still while the machine is paused."),
        ("driftfix=none|slew", "No effect."),
    ]),
];

const BOOT: &[Flag] = &[
    flag(&["bios"], "FILE|none|default", Value(machine::bios), "M-mode firmware. `default` is the built-in SBI."),
    flag(&["kernel"], "FILE", Value(|o, v| path(v).map(|path| o.kernel = Some(path))), "An ELF, raw or gzip kernel."),
    flag(&["initrd"], "FILE", Value(|o, v| path(v).map(|path| o.initrd = Some(path))), "The initial RAM disk."),
    flag(&["append"], "TEXT", Value(machine::append), "The kernel's command line."),
    flag(
        &["dtb"],
        "FILE",
        Value(|o, v| path(v).map(|path| o.launch.config.dtb = Some(path))),
        "A device tree in place of the generated one.",
    ),
    flag(&["no-reboot"], "", Switch(|o| o.launch.config.no_reboot = true), "Exit with status 0 when the guest resets."),
    flag(&["loadvm"], "FILE", Value(|o, v| path(v).map(|path| o.launch.loadvm = Some(path))), "Start from a snapshot."),
    flag(&["S"], "", Switch(|o| o.launch.config.start_paused = true), "Start paused."),
    flag(&["no-shutdown"], "", Switch(|o| o.launch.config.no_shutdown = true), "Pause when the guest powers off."),
    flag(&["action"], "EVENT=ACTION[,…]", List(switches::action), "What follows a reset or a power-off.").with(&[
        ("reboot=reset|shutdown", "`shutdown` is `-no-reboot`."),
        ("shutdown=poweroff|pause", "`pause` is `-no-shutdown`."),
        ("panic=, watchdog=ACTION", "No effect: no device reports either."),
    ]),
    flag(&["L"], "DIR", Value(|o, v| path(v).map(|path| o.firmware_folders.push(path))), "Look for `-bios` here too."),
];

const REPEATING: &[Flag] = &[
    flag(&["icount"], "shift=N[,…]", List(icount::icount), "Deterministic mode: the same inputs give the same run.")
        .with(&[
            ("[shift=]N|auto", "An instruction takes 2^N ns, with N from 0 to 10. `auto` is 0."),
            ("sleep=on|off", "`on` lets idle time pass at the host's pace. Default `off`, which skips it."),
            ("align=off, rr=off", "No effect."),
        ]),
    flag(
        &["seed"],
        "N",
        Value(icount::seed),
        "Decide the guest's random bytes and, with `-icount`, how harts interleave.",
    ),
    flag(
        &["record"],
        "FILE",
        Value(replay::record),
        "Record the run for `hartwell replay`. It holds all that is typed.",
    ),
    flag(&["checkpoints"], "SIZE", Value(replay::checkpoints), "A replay's memory for going backwards. Default 1G."),
    flag(&["profile"], "FILE[,…]", List(replay::profile), "Sample the guest's stacks.").with(&[
        ("[file=]FILE", "Written at exit, for the Firefox Profiler."),
        ("symbols=FILE", "An ELF file that names firmware, a kernel or a program. It may be repeated."),
    ]),
];

const INFORMATION: &[Flag] = &[
    flag(&["gdb"], "BACKEND[,…]", Value(gdb::server), "Serve gdb on `tcp::PORT`, or on another back end of `-serial`.")
        .with(&[
            ("process=NAME", "Run until the Linux guest executes this program, and debug only that process."),
            ("again=on|off", "Wait for the program again each time that gdb leaves."),
        ]),
    flag(&["s"], "", Implied(gdb::server, "tcp::1234"), "Short for `-gdb tcp::1234`."),
    flag(
        &["strace"],
        "NAME",
        Value(machine::strace),
        "Log the system calls and signals of the Linux program of this name.",
    ),
    flag(
        &["vmlinux"],
        "FILE",
        Value(|o, v| path(v).map(|path| o.launch.vmlinux = Some(path))),
        "The guest's kernel with debug info, if it has no kallsyms or BTF.",
    ),
    flag(&["perfmap"], "", Switch(|o| o.launch.config.engine.perf_map = true), "Map compiled code for Linux's `perf`."),
    flag(&["version"], "", Print(help::version), "Print the version."),
    flag(&["help", "h"], "", Print(help::help), "List the flags."),
];

/// Flags of QEMU's that users are likely to try. Each is better told what to do than taken for a typo.
const REFUSED: &[Flag] = &[
    refused(&["vnc", "spice", "full-screen", "usb", "usbdevice"], "the board has no display or USB; use `-nographic`"),
    refused(&["pflash"], "the board has no flash; use `-bios`"),
    refused(
        &["fw_cfg", "smbios", "acpitable"],
        "the guest learns of the board from its device tree; use `-append` or `-dtb`",
    ),
    refused(&["numa", "mem-path"], "RAM is one node of private memory; use `-m`"),
    refused(&["readconfig", "set"], "give the settings as flags"),
    refused(&["trace", "plugin"], "use `-d`"),
    refused(&["sd", "mtdblock"], "use `-drive`"),
    refused(&["enable-kvm"], "use `-accel tcg`"),
];
