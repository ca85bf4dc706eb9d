//! The table's sections for devices and their back ends.

use super::{Flag, List, Switch, Value, flag};
use crate::cli::{devices, drives};

pub const DEVICES: &[Flag] = &[
    flag(&["device"], "DRIVER[,…]", List(devices::device), "A virtio device, on an MMIO slot or on PCI.").with(&[
        (
            "[driver=]DRIVER",
            "`virtio-blk`, `virtio-net` or `virtio-rng`. Add `-device` for MMIO. For PCI add nothing, `-pci`, \
             `-pci-transitional` or `-pci-non-transitional`.",
        ),
        ("bus=BUS", "MMIO: `virtio-mmio-bus.N`, from 0 to 7, by default the highest that is free. PCI: `pcie.0`."),
        ("addr=SLOT[.FUNCTION]", "PCI: in hexadecimal. Default: the lowest free slot."),
        ("disable-legacy=, disable-modern=on|off", "PCI: leave out one of the two interfaces."),
        ("drive=ID", "Block: its `-drive` or `-blockdev`."),
        ("serial=TEXT", "Block: its serial number."),
        ("write-cache=on|off|auto", "Block: `off` makes each write durable, unless the guest turns the cache on."),
        ("share-rw=on|off", "Block: `on` neither takes nor respects image locks."),
        ("netdev=ID", "Net: its `-netdev`."),
        ("mac=ADDRESS", "Net: by default these count up from 52:54:00:12:34:56."),
        ("csum=, host_tso4=, guest_csum=, guest_tso4=, mrg_rxbuf=, status=on|off", "Net: offer this feature."),
        ("rng=ID", "Rng: its `-object`. Default: the host kernel's generator."),
        ("id=ID, bootindex=N, packed=off, iommu_platform=off", "No effect."),
        ("multifunction=, ioeventfd=on|off, vectors=, rombar=N, romfile=FILE", "PCI: no effect."),
        ("scsi=off, num-queues=, queue-size=N, iothread=ID, werror=, rerror=report", "Block: no effect."),
        ("logical_block_size=512, physical_block_size=SIZE", "Block: no effect."),
        ("rx_queue_size=, tx_queue_size=N, mq=, ctrl_vq=, gso=on|off", "Net: no effect."),
        ("host_tso6=, guest_tso6=, host_ecn=, guest_ecn=, host_ufo=, guest_ufo=on|off", "Net: no effect."),
        ("max-bytes=, period=N", "Rng: no effect."),
    ]),
    flag(&["object"], "TYPE,id=ID[,…]", List(devices::object), "Something for a `-device` to use.").with(&[
        ("[qom-type=]TYPE, id=ID", "`rng-random` or `rng-builtin`, and its name for `rng=`. `iothread` has no effect."),
        ("filename=FILE", "What `rng-random` reads. Default: the host kernel's generator."),
    ]),
    flag(&["global"], "DRIVER.PROPERTY=VALUE", List(devices::global), "A setting for all devices of a kind.").with(&[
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
        ("index=, bus=, unit=N, werror=, rerror=report", "No effect."),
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

pub const NETWORK: &[Flag] =
    &[flag(&["netdev"], "user,id=ID[,…]", List(devices::netdev), "A network for a `-device`.").with(&[
        ("[type=]user, id=ID", "User networking, and its name for `netdev=`."),
        ("hostfwd=[tcp|udp]:[HOST]:PORT-[GUEST]:PORT", "Forward a host port. No `HOST` means loopback. May repeat."),
        ("restrict=on|off", "Let nothing out but answers to `hostfwd`."),
        ("net=ADDRESS[/MASK]", "Default 10.0.2.0/24."),
        ("host=, dns=, dhcpstart=ADDRESS", "The gateway, name server and first lease. Default .2, .3 and .15."),
        ("resolver=ADDRESS:PORT", "Where DNS queries go. Default: as in `/etc/resolv.conf`."),
        ("hostname=, domainname=, dnssearch=NAME", "What DHCP tells the guest. `dnssearch` may repeat."),
        ("tftp=DIR", "Serve this folder over TFTP, read-only."),
        ("tftp-server-name=NAME, bootfile=FILE", "What DHCP tells the guest to boot."),
        ("ipv4=on, ipv6=off", "No effect: the network has IPv4 only."),
    ])];
