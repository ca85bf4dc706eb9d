//! The table's sections for devices and their back ends.

use super::{Flag, List, Switch, Value, flag};
use crate::cli::{devices, drives, globals, networks, probes, shares};

pub const DEVICES: &[Flag] = &[
    flag(&["device"], "DRIVER[,…]", List(devices::device), "A device.").lists(probes::devices).with(&[
        (
            "[driver=]DRIVER",
            "`virtio-blk`, `virtio-net`, `virtio-serial`, `virtio-9p` or `virtio-rng`. Add `-device` for MMIO. For PCI add nothing, `-pci`, \
             `-pci-transitional` or `-pci-non-transitional`. Also `virtconsole`, `virtserialport` and `loader`.",
        ),
        ("bus=BUS", "MMIO: `virtio-mmio-bus.N`, from 0 to 7, by default the highest that is free. PCI: `pcie.0`. Port: `ID.0`, by its `virtio-serial`'s id."),
        ("addr=SLOT[.FUNCTION]", "PCI: in hexadecimal. Default: the lowest free slot. Loader: the address."),
        ("disable-legacy=, disable-modern=on|off", "PCI: leave out one of the two interfaces."),
        ("drive=ID", "Block: its `-drive` or `-blockdev`."),
        ("serial=TEXT", "Block: its serial number."),
        ("write-cache=on|off|auto", "Block: `off` makes each write durable, unless the guest turns the cache on."),
        ("share-rw=on|off", "Block: `on` lets others with this setting write to its raw image."),
        ("netdev=ID", "Net: its `-netdev`."),
        ("mac=ADDRESS", "Net: by default these count up from 52:54:00:12:34:56."),
        ("csum=, host_tso4=, guest_csum=, guest_tso4=, mrg_rxbuf=, status=on|off", "Net: offer this feature."),
        ("fsdev=ID, mount_tag=TAG", "9p: its `-fsdev`, and the name by which the guest mounts it."),
        ("werror=, rerror=ACTION", "Block: override those of its drive."),
        ("rng=ID", "Rng: its `-object`. Default: the host kernel's generator."),
        ("max_ports=N", "Serial: from 1 to 511. Default 31."),
        ("chardev=ID, name=NAME, nr=N", "Port: its `-chardev`, and its name and number for the guest."),
        ("file=FILE, force-raw=on|off", "Loader: an ELF, uImage or Intel HEX file, or raw bytes for `addr`."),
        ("data=N, data-len=1…8, data-be=on|off", "Loader: a value for `addr`."),
        ("cpu-num=N", "Loader: start this hart at the file's entry point, or at `addr`."),
        ("id=ID, bootindex=N, packed=off, iommu_platform=off", "No effect."),
        ("multifunction=, ioeventfd=on|off, vectors=, rombar=N, romfile=FILE", "PCI: no effect."),
        ("scsi=off, num-queues=, queue-size=N, iothread=ID", "Block: no effect."),
        ("logical_block_size=512, physical_block_size=SIZE", "Block: no effect."),
        ("rx_queue_size=, tx_queue_size=N, mq=, ctrl_vq=, gso=on|off", "Net: no effect."),
        ("host_tso6=, guest_tso6=, host_ecn=, guest_ecn=, host_ufo=, guest_ufo=on|off", "Net: no effect."),
        ("max-bytes=, period=N", "Rng: no effect."),
    ]),
    flag(&["object"], "TYPE,id=ID[,…]", List(devices::object), "Random bytes, or a packet capture.").with(&[
        ("[qom-type=]TYPE, id=ID", "`rng-random`, `rng-builtin` or `filter-dump`. `iothread` has no effect."),
        ("filename=FILE", "What `rng-random` reads. Default: the host kernel's generator."),
        ("netdev=ID, file=FILE", "What `filter-dump` captures, and its pcap file."),
        ("maxlen=BYTES", "How much of each frame it keeps. Default 65536."),
        ("queue=all|rx|tx", "`rx` captures only what the guest sends, and `tx` only what it is sent."),
    ]),
    flag(&["global"], "DRIVER.PROPERTY=VALUE", List(globals::global), "A default for all devices of a kind.").with(&[
        ("DRIVER.PROPERTY=VALUE", "A property of `-device`, or with `riscv-cpu`, of `-cpu`."),
        ("virtio-mmio.force-legacy=on|off", "`off` selects virtio-mmio version 2. Default: version 1."),
        ("driver=DRIVER, property=PROPERTY, value=VALUE", "The same in long form."),
    ]),
];

const INLINE_FILE: (&str, &str) = ("file.filename=FILE, file.driver=file", "The image, in place of `file=`.");
const READ_ONLY: (&str, &str) = ("read-only=, file.read-only=on|off", "Show the guest a read-only disk.");
const DISCARD: (&str, &str) =
    ("discard=, file.discard=ignore|unmap", "`unmap` gives discarded space back to the host.");
const LOCKING: (&str, &str) = ("locking=, file.locking=auto|on|off", "`off` neither takes nor respects image locks.");
const NO_FLUSH: (&str, &str) = ("cache.no-flush=, file.cache.no-flush=on|off", "`on` ignores the guest's flushes.");
const HINTS: (&str, &str) = ("aio=MODE, cache.direct=, auto-read-only=, detect-zeroes=on|off", "No effect.");
const FILE_HINTS: (&str, &str) =
    ("file.aio=MODE, file.cache.direct=, file.auto-read-only=on|off, file.node-name=NAME", "No effect.");

pub const DISKS: &[Flag] = &[
    flag(&["drive"], "file=FILE[,…]", List(drives::drive), "A disk image.").with(&[
        ("file=FILE", "The image."),
        ("id=, node-name=ID", "Its name for a `-device`'s `drive=`."),
        ("if=virtio|none", "With `virtio`, the default, it is a PCI disk unless a `-device` uses it."),
        ("format=, driver=raw|qcow2", "Default: told from the contents."),
        ("readonly=on|off, media=disk|cdrom", "`on` and `cdrom` show the guest a read-only disk."),
        ("snapshot=on|off", "Override `-snapshot` for this drive."),
        ("cache=MODE", "`writeback` (default), `none`, `writethrough`, `directsync` or `unsafe`."),
        INLINE_FILE,
        READ_ONLY,
        DISCARD,
        LOCKING,
        NO_FLUSH,
        (
            "werror=, rerror=ACTION",
            "On a host error: `report`, `ignore`, `stop` or `enospc`. Defaults `enospc`, `report`.",
        ),
        ("index=, bus=, unit=N", "No effect."),
        HINTS,
        FILE_HINTS,
    ]),
    flag(&["hda", "hdb", "hdc", "hdd"], "FILE", Value(drives::disk), "A PCI disk. A `FILE` with no flag is one too."),
    flag(&["cdrom"], "FILE", Value(drives::cdrom), "A read-only PCI disk."),
    flag(&["blockdev"], "DRIVER,node-name=NAME[,…]", List(drives::blockdev), "A disk image for a `-device`.").with(&[
        ("[driver=]DRIVER", "A format, `raw` or `qcow2`, or else `file` or `host_device`."),
        ("node-name=NAME", "Its name for `drive=`, or for a format's `file=`."),
        ("filename=FILE", "For `file` and `host_device`: the image."),
        ("file=NAME", "For a format: the node that has the image."),
        INLINE_FILE,
        READ_ONLY,
        DISCARD,
        LOCKING,
        NO_FLUSH,
        HINTS,
        FILE_HINTS,
    ]),
    flag(&["snapshot"], "", Switch(|o| o.devices.drives.snapshot = true), "Discard each `-drive`'s writes at exit."),
];

const NETDEV: &[(&str, &str)] = &[
    ("[type=]user|tap, id=ID", "The kind of network, and its name for `netdev=`."),
    ("hostfwd=[tcp|udp]:[HOST]:PORT-[GUEST]:PORT", "Forward a host port. No `HOST` means loopback. May repeat."),
    ("restrict=on|off", "Let nothing out but answers to `hostfwd`."),
    ("net=ADDRESS[/MASK]", "Default 10.0.2.0/24."),
    ("host=, dns=, dhcpstart=ADDRESS", "The gateway, name server and first lease. Default .2, .3 and .15."),
    ("resolver=ADDRESS:PORT", "Where DNS queries go. Default: as in `/etc/resolv.conf`."),
    ("hostname=, domainname=, dnssearch=NAME", "What DHCP tells the guest. `dnssearch` may repeat."),
    ("tftp=DIR", "Serve this folder over TFTP, read-only."),
    ("tftp-server-name=NAME, bootfile=FILE", "What DHCP tells the guest to boot."),
    ("ipv4=on, ipv6=off", "No effect: the network has IPv4 only."),
    ("ifname=NAME", "Tap: the host's interface. Default: a new one."),
    ("fd=N", "Tap: an interface that is open already, or a datagram socket."),
    ("script=, downscript=FILE|no", "Tap: run at start and exit. Default: `/etc/qemu-ifup` and `-ifdown`, if present."),
    ("vnet_hdr=on|off", "Tap: `off` turns the offloads off."),
    ("vhost=, vhostforce=on|off, sndbuf=SIZE", "Tap: no effect."),
];

pub const NETWORK: &[Flag] = &[
    flag(&["netdev"], "user|tap,id=ID[,…]", List(networks::netdev), "A network for a `-device`.").with(NETDEV),
    flag(&["nic"], "user|tap|none[,…]", List(networks::nic), "A card and its network, with `-netdev`'s properties.")
        .with(&[("[type=]user|tap|none", "Default `user`."), MODEL, ("mac=ADDRESS", "The card's address.")])
        .also(NETDEV),
    flag(
        &["net"],
        "nic|user|tap|none[,…]",
        List(networks::net),
        "One card, or one network with `-netdev`'s properties.",
    )
    .with(&[
        ("[type=]nic|user|tap|none", "The card and the network are joined."),
        MODEL,
        ("macaddr=ADDRESS, netdev=ID", "The card's address, and a `-netdev` to use."),
        ("name=NAME, vlan=0", "No effect."),
    ])
    .also(NETDEV),
];

const MODEL: (&str, &str) = ("model=DRIVER", "A virtio-net driver. Default `virtio-net-pci`, also called `virtio`.");

const FSDEV: &[(&str, &str)] = &[
    ("[fsdriver=]local, id=ID", "The only driver, and the folder's name for `fsdev=`."),
    ("path=DIR", "The folder."),
    ("security_model=MODEL", "`none`, `passthrough`, `mapped-xattr` (or `mapped`) or `mapped-file`."),
    ("readonly=on|off", "Refuse every change."),
    ("fmode=, dmode=MODE", "In a mapped model, the host's mode for new files and folders."),
    ("multidevs=remap|warn, writeout=immediate", "No effect."),
];

pub const SHARES: &[Flag] = &[
    flag(&["fsdev"], "local,id=ID,path=DIR,…", List(shares::fsdev), "A folder for a `-device`.").with(FSDEV),
    flag(
        &["virtfs"],
        "local,path=DIR,…",
        List(shares::virtfs),
        "A folder and its PCI device, with `-fsdev`'s properties.",
    )
    .with(&[("[fsdriver=]local, mount_tag=TAG", "The only driver, and the name by which the guest mounts it.")])
    .also(FSDEV),
];
