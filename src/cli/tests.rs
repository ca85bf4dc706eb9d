mod devices;

use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::block::{Cache, DiskOptions, ErrorPolicy, Format, OnError};
use crate::chardev::{CharKind, CharOptions};
use crate::devices::virtio::MmioVersion;
use crate::machine::{Config, Engine, Firmware, Kernel, VirtioKind};
use crate::net::NetKind;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn launch_of(words: impl IntoIterator<Item: Into<OsString>>) -> Result<Launch> {
    match parse(&words.into_iter().map(Into::into).collect::<Vec<_>>())? {
        Invocation::Launch(launch) => Ok(*launch),
        Invocation::Print(text) => anyhow::bail!("printed {text}"),
    }
}

fn launch(line: &str) -> Launch {
    launch_of(line.split_whitespace()).unwrap()
}

fn config(line: &str) -> Config {
    launch(line).config
}

fn plain_disk(path: &str) -> DiskOptions {
    let on_error = ErrorPolicy { read: OnError::Report, write: OnError::StopIfFull };
    DiskOptions { path: path.into(), on_error, ..DiskOptions::default() }
}

fn disks(line: &str) -> Vec<DiskOptions> {
    let disk = |kind| if let VirtioKind::Block { disk, .. } = kind { Some(disk) } else { None };
    config(line).devices.into_iter().filter_map(|device| disk(device.kind)).collect()
}

#[test]
fn debians_documented_line() {
    let Launch { config, warnings, .. } = launch(
        "-machine virt -cpu rv64 -m 1G -device virtio-blk-device,drive=hd -drive file=image.qcow2,if=none,id=hd
         -device virtio-net-device,netdev=net -netdev user,id=net,hostfwd=tcp::2222-:22
         -bios fw_jump.elf -kernel uboot.elf -object rng-random,filename=/dev/urandom,id=rng
         -device virtio-rng-device,rng=rng -nographic -append root=LABEL=rootfs,,x",
    );
    assert_eq!((config.memory, config.harts, warnings), (1 << 30, 1, vec![]));
    assert_eq!(config.firmware, Firmware::File("fw_jump.elf".into()));
    let bootargs = Some(b"root=LABEL=rootfs,,x".to_vec());
    assert_eq!(config.kernel, Some(Kernel { path: "uboot.elf".into(), initrd: None, bootargs }));
    let [.., Some(rng), Some(VirtioKind::Net { network, mac, .. }), Some(VirtioKind::Block { disk, .. })] =
        config.slots().unwrap()
    else {
        panic!("{config:?}")
    };
    let NetKind::User(user) = &network.kind else { panic!("{network:?}") };
    assert_eq!(disk, &plain_disk("image.qcow2"));
    assert_eq!((mac.to_string(), &user.hostfwd), ("52:54:00:12:34:56".into(), &vec!["tcp::2222-:22".parse().unwrap()]));
    assert_eq!(rng, &VirtioKind::Rng { source: Some("/dev/urandom".into()) });
}

#[test]
fn spellings_of_one_machine() {
    let plain = config("-m 1024 -smp 2 -no-reboot -global virtio-mmio.force-legacy=false");
    assert_eq!((plain.memory, plain.harts, plain.no_reboot), (1 << 30, 2, true));
    assert_eq!(plain.mmio_version, MmioVersion::Modern);
    let other = "--M type=virt,acpi=off -m 64M --m size=1g -smp cpus=2 --no-reboot -bios x -bios default -vga none
                 -global driver=virtio-mmio,property=force-legacy,value=no";
    assert_eq!(config(other), plain);
    assert_eq!([config("-m 0").memory, config("-m 1025K").memory], [128 << 20, 1032 << 10]);
    assert_eq!(launch_of(["-append", ""]).unwrap().config.kernel, None);
}

#[test]
fn the_engine_and_the_log() {
    let launch = launch("-accel kvm -accel tcg,jit=off,stats,tb-size=32 -perfmap -d unimp -D log");
    assert_eq!(launch.config.engine, Engine { jit: false, code_limit: 32 << 20, hot: 10, stats: true, perf_map: true });
    assert_eq!(launch.warnings, ["-accel kvm is not available; using tcg"]);
    assert_eq!(launch.log, Log { targets: vec!["guest_errors"], file: Some("log".into()) });
}

#[test]
fn where_the_uart_and_the_monitor_go() {
    let name = |options: &CharOptions| match &options.kind {
        CharKind::Stdio { signals } => if *signals { "stdio" } else { "raw" }.into(),
        CharKind::File { output, .. } => output.path.display().to_string(),
        other => format!("{other:?}").to_lowercase(),
    };
    for (line, places) in [
        ("", "raw raw"),
        ("-display none -nographic", "raw raw"),
        ("-nodefaults -serial mon:stdio -serial null", "raw raw"),
        ("-nographic -monitor none", "stdio"),
        ("-nographic -serial stdio", "stdio"),
        ("-nographic -qmp file:q", "stdio q"),
        ("-monitor stdio", "null stdio"),
        ("-display none", "null"),
        ("-daemonize", "null"),
        ("-nographic -nodefaults", "null"),
        ("-nographic -serial none", "null stdio"),
        ("-nographic -serial file:a,b", "a,b stdio"),
        ("-serial null -serial mon:stdio", "null raw"),
    ] {
        let Launch { config, monitors, .. } = launch(line);
        let all = [&config.serial].into_iter().chain(monitors.iter().map(|monitor| &monitor.chardev));
        assert_eq!(all.map(name).collect::<Vec<String>>().join(" "), places, "{line}");
    }
}

#[test]
fn topologies() {
    for (line, harts) in [
        ("sockets=2,cores=3", 6),
        ("4,cores=2", 4),
        ("2,maxcpus=8,threads=2", 2),
        ("maxcpus=3", 3),
        ("4 -smp cores=2", 4),
    ] {
        assert_eq!(config(&format!("-smp {line}")).harts, harts, "{line}");
    }
}

#[test]
fn a_global_property_is_a_default_for_its_kind() {
    let line = "-device virtio-serial -device virtio-serial-device -device virtio-serial-pci,max_ports=2
        -global virtio-serial-pci.max_ports=9 -cpu rv64,zba=on -global riscv-cpu.zbb=off -global virtio-blk-device.serial=x";
    let Launch { config, warnings, .. } = launch(line);
    let ports = |kind: &VirtioKind| if let VirtioKind::Serial(bus) = kind { bus.max_ports } else { 0 };
    assert_eq!(config.devices.iter().map(|device| ports(&device.kind)).collect::<Vec<_>>(), [9, 31, 2]);
    assert_eq!(config.extensions, self::config("-cpu rv64,zbb=off").extensions);
    assert_eq!(warnings, ["-global virtio-blk-device.serial: there is no such device"]);
}

#[test]
fn ports_find_their_bus_and_number() {
    let line = "-device virtio-serial,id=a -device virtserialport -device virtconsole -device virtio-serial
        -device virtconsole -device virtserialport,bus=a.0,nr=1";
    let numbers = |kind: &VirtioKind| match kind {
        VirtioKind::Serial(bus) => bus.ports.iter().map(|port| port.identity.number).collect(),
        _ => Vec::new(),
    };
    assert_eq!(
        config(line).devices.iter().map(|device| numbers(&device.kind)).collect::<Vec<_>>(),
        [vec![1, 2, 0], vec![0]]
    );
}

#[test]
fn drives() {
    let attach = "-device virtio-blk-device,drive=a -device virtio-blk-device,drive=b";
    let first =
        "file=x,,y,id=a,format=raw,readonly,cache=unsafe,discard=unmap,file.locking=off,rerror=stop,werror=ignore";
    let disks = disks(&format!("-drive {first} -drive file=z,id=b,snapshot=off {attach} -snapshot"));
    let expected = DiskOptions {
        path: "x,y".into(),
        format: Some(Format::Raw),
        read_only: true,
        snapshot: true,
        discard: true,
        cache: Cache::Unsafe,
        no_locking: true,
        shared: false,
        on_error: ErrorPolicy { read: OnError::Stop, write: OnError::Ignore },
    };
    assert_eq!(disks, [expected, plain_disk("z")]);
    assert!(launch("-drive file=x,if=none,id=a").warnings[0].contains("-device virtio-blk-device,drive=a"));
}

#[test]
fn default_macs_avoid_the_chosen_ones() {
    let card = |id, mac| format!("-netdev user,id={id} -device virtio-net-device,netdev={id}{mac} ");
    let line = card("a", "") + &card("b", ",mac=00:00:00:00:00:00") + &card("c", ",mac=52:54:00:12:34:56");
    let last_byte = |kind| if let VirtioKind::Net { mac, .. } = kind { mac.0[5] } else { 0 };
    assert_eq!(
        config(&line).devices.into_iter().map(|card| last_byte(card.kind)).collect::<Vec<_>>(),
        [0x57, 0x58, 0x56]
    );
}

#[test]
fn refusals_name_the_cause_and_the_cure() {
    for (line, message) in [
        ("-kernal x", "unknown flag -kernal; did you mean -kernel?"),
        ("-m=1G", "did you mean -m 1G?"),
        ("-frobnicate", "-help lists"),
        ("a.img b.img", "'b.img' is not a flag"),
        ("-kernel", "-kernel needs an argument"),
        ("-m lots", "-m lots: size: 'lots' is not a size"),
        ("-m 2T", "from 1M to 1T"),
        ("-m 1G,banks=2", "property 'banks' is not supported"),
        ("-smp 0", "1 to 64"),
        ("-smp 65", "1 to 64"),
        ("-M spike", "'spike' is not supported; use virt"),
        ("-M virt,acpi=on", "acpi=on is not supported"),
        ("-smp 4,cores=3", "multiply to 3"),
        ("-smp 4,maxcpus=2", "less than"),
        ("-rtc base=2023-02-29", "localtime"),
        ("-dfilter 5..4", "START+SIZE"),
        ("-echr 256", "one byte"),
        ("-uuid 1234", "8-4-4-4-12"),
        ("-sandbox on", "use off"),
        ("-semihosting-config target=gdb", "use native or auto"),
        ("-device virtconsole", "add -device virtio-serial-device"),
        ("-device virtio-serial -device virtserialport,nr=0", "free nr="),
        ("-device virtio-serial,max_ports=512", "1 to 511"),
        ("-device loader,addr=1", "give file="),
        ("-cpu rv64,v=true", "'v' is not supported"),
        ("-accel kvm", "use -accel tcg"),
        ("-accel tcg,tb-size=1025", "tb-size"),
        ("-accel tcg,jit=maybe", "neither on nor off"),
        ("-initrd x", "-initrd needs -kernel"),
        ("-append x", "-append needs -kernel"),
        ("-d guest_error", "did you mean guest_errors?"),
        ("-serial msmouse", "-serial msmouse: this back end is not supported"),
        ("-serial stdoi", "did you mean stdio?"),
        ("-serial tcp:4444", "[HOST]:PORT"),
        ("-serial tcp::1,websocket=on", "'websocket' does not apply"),
        ("-monitor chardev:a", "no -chardev with id=a"),
        ("-chardev socket,id=a,port=65536", "not a port"),
        ("-chardev null,id=a -chardev pty,id=a", "used twice"),
        ("-drive fiel=x,id=a", "unknown property 'fiel'; did you mean file?"),
        ("-drive file=x,id=a,format=vmdk", "qemu-img convert"),
        ("-drive file=x,id=a -drive file=y,id=a", "id 'a' is used twice"),
        ("-device virtio-blk-device,drive=a", "no -drive or -blockdev with id=a"),
        ("-drive file=x,id=a -device virtio-blk-device,drive=a -device virtio-blk-device,drive=a", "two devices"),
        ("-device e1000,romfile=x", "'e1000' is not supported"),
        ("-device virtio-rng-device,mac=52:54:00:00:00:01", "'mac' does not apply"),
        ("-device virtio-rng-device,bus=pcie.0", "no bus 'pcie.0'"),
        ("-device virtio-rng-device,bus=virtio-mmio-bus.8", "0 to 7"),
        (r#"-device {"driver":"virtio-rng-device""#, "JSON is malformed"),
        ("-netdev vde,id=a", "use user or tap"),
        ("-netdev user", "id= is missing"),
        ("-netdev user,id=a,hostfwd=22", "hostfwd: "),
        ("-global riscv-cpu.smepmp=on", "'smepmp' is not supported"),
    ] {
        let error = format!("{:#}", launch_of(line.split(' ')).expect_err(line));
        assert!(error.contains(message), "{line}: {error}");
    }
}

#[test]
fn no_name_is_in_the_table_twice() {
    let mut names: Vec<_> = table::flags().flat_map(|flag| flag.names).collect();
    names.sort();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

/// Each flag that takes properties, with arguments that work, and a flag that completes the line.
const LISTS: &[(&str, &str, &str)] = &[
    ("machine", "virt", ""),
    ("cpu", "rv64", ""),
    ("smp", "1", ""),
    ("m", "1G", ""),
    ("accel", "tcg", ""),
    ("name", "x", ""),
    ("rtc", "base=utc", ""),
    ("icount", "shift=0", ""),
    ("gdb", "tcp::1", ""),
    ("action", "panic=none", ""),
    ("boot", "c", ""),
    ("overcommit", "cpu-pm=on", ""),
    ("msg", "timestamp=on", ""),
    ("semihosting-config", "enable=on", ""),
    ("mon", "a", "-chardev null,id=a"),
    ("chardev", "stdio,id=a", ""),
    ("chardev", "file,id=a,path=x", ""),
    ("chardev", "socket,id=a,path=x", ""),
    ("chardev", "socket,id=a,port=1", ""),
    ("chardev", "udp,id=a,port=1", ""),
    ("chardev", "ringbuf,id=a", ""),
    ("device", "virtio-serial", ""),
    ("device", "virtconsole", "-device virtio-serial"),
    ("device", "loader,file=x", ""),
    ("device", "loader,addr=1,data=1,data-len=1", ""),
    ("device", "virtio-rng-device", ""),
    ("device", "virtio-blk-device,drive=a", "-drive file=x,id=a"),
    ("device", "virtio-net-device,netdev=a", "-netdev user,id=a"),
    ("device", "virtio-rng-pci", ""),
    ("blockdev", "file,filename=x,node-name=a", ""),
    ("blockdev", "raw,file=b,node-name=a", ""),
    ("drive", "file=x,id=a,if=none", ""),
    ("netdev", "user,id=a", ""),
    ("netdev", "tap,id=a", ""),
    ("profile", "x", ""),
    ("nic", "user", ""),
    ("nic", "tap", ""),
    ("net", "user", ""),
    ("net", "tap", ""),
    ("net", "nic", ""),
    ("fsdev", "local,id=a,path=x,security_model=mapped", ""),
    ("virtfs", "local,mount_tag=a,path=x,security_model=mapped", ""),
    ("device", "virtio-9p,fsdev=a,mount_tag=a", "-fsdev local,id=a,path=x,security_model=none"),
    ("object", "filter-dump,id=a,netdev=a,file=x", "-netdev user,id=a"),
    ("object", "rng-random,id=a", ""),
    ("global", "driver=virtio-mmio,property=force-legacy,value=on", ""),
];

#[test]
fn a_flag_without_an_argument_leaves_the_next_word_alone() {
    let takes_none = |flag: &&table::Flag| matches!(flag.action, table::Action::Switch(_) | table::Action::Implied(..));
    for flag in table::flags().filter(takes_none) {
        let error = launch_of([format!("-{}", flag.names[0]).as_str(), "-frobnicate"]).unwrap_err();
        assert!(format!("{error:#}").contains("-help lists"), "-{}: {error:#}", flag.names[0]);
    }
}

#[test]
fn every_documented_property_is_read() {
    for flag in table::flags() {
        for key in flag.keys().filter(|&key| key != "DRIVER.PROPERTY") {
            let is_read = LISTS.iter().filter(|(name, ..)| flag.names.contains(name)).any(|(name, base, rest)| {
                let outcome = launch_of(format!("-{name} {base},{key}=? {rest}").split_whitespace());
                outcome.err().is_none_or(|error| !format!("{error:#}").contains("does not apply"))
            });
            assert!(is_read, "-{} {key}", flag.names[0]);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_unknown_property_is_ignored((name, base, rest) in prop::sample::select(LISTS), key in "[a-z]{0,6}[0-3]") {
        let error = launch_of(format!("-{name} {base},{key}=on {rest}").split_whitespace()).unwrap_err();
        prop_assert!(error.root_cause().to_string().contains(&format!("'{key}'")), "{error:#}");
    }

    #[test]
    fn paths_keep_their_bytes(name in prop::collection::vec(prop_oneof![Just(b','), 1..=u8::MAX], 1..12)) {
        let escaped = name.split(|&byte| byte == b',').collect::<Vec<_>>().join(&b",,"[..]);
        let drive = [b"id=a,file=", &escaped[..]].concat();
        let words: [&[u8]; 6] = [b"-kernel", &name, b"-drive", &drive, b"-device", b"virtio-blk-device,drive=a"];
        let config = launch_of(words.map(|word| OsString::from_vec(word.to_vec()))).unwrap().config;
        let VirtioKind::Block { disk, .. } = &config.devices[0].kind else { panic!("{config:?}") };
        prop_assert_eq!(disk.path.as_os_str().as_encoded_bytes(), &name[..]);
        prop_assert_eq!(config.kernel.unwrap().path.into_os_string().into_vec(), name);
    }

    #[test]
    fn any_line_is_valid_or_refused_by_its_flag(line in prop::collection::vec((
        prop::sample::select(table::flags().map(|flag| flag.names[0]).collect::<Vec<_>>()),
        "(virt|tcg|user|id|file|size|cpus|none|on|no|[0-9]{1,20}|0x|[,=.:Gé]){0,6}",
    ), 0..3)) {
        let words: Vec<_> = line.iter().flat_map(|(name, value)| [format!("-{name}"), value.clone()]).collect();
        match launch_of(&words) {
            Ok(launch) => prop_assert!(launch.config.validate().is_ok()),
            Err(error) => prop_assert!(words.iter().any(|word| error.to_string().contains(word))
                || error.to_string().starts_with("printed"), "{error:#}"),
        }
    }
}
