//! Other projects' command lines. Each builds its machine, and runs a guest that prints and turns it off.

use crate::lab::Lab;

/// The parts that many lines share. `fw` stands in for firmware, and jumps to the kernel at 0x80200000.
const WORDS: &[(&str, &str)] = &[
    ("B", "-bios fw"),
    ("K", "-kernel k"),
    ("N", "-nographic"),
    ("BLK", "-drive file=raw,format=raw,if=none,id=x0 -device virtio-blk-device,drive=x0"),
    ("BLK0", "-drive file=raw,format=raw,if=none,id=x0 -device virtio-blk-device,drive=x0,bus=virtio-mmio-bus.0"),
    ("BLK!", "-drive file=raw,format=raw,id=hd0 -device virtio-blk-device,drive=hd0"),
    ("QCOW2", "-drive file=qcow2,if=none,id=hd -device virtio-blk-device,drive=hd"),
    ("NET", "-netdev user,id=net,hostfwd=tcp::0-:22 -device virtio-net-device,netdev=net"),
    ("RNG", "-object rng-random,filename=/dev/urandom,id=rng -device virtio-rng-device,rng=rng"),
    ("LOAD", "-device loader,file=k,addr=0x80200000"),
    ("MON", "-serial mon:stdio"),
    ("STDIO", "-display none -serial stdio"),
    ("MUX", "-chardev stdio,id=con,mux=on -serial chardev:con -mon chardev=con,mode=readline"),
];

/// The guest prints through the UART, or by semihosting if the line takes the UART away.
fn run(line: &'static str) {
    let call = "li a0, 3; lla a1, 1f; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7";
    let print = if line.contains("-serial none") { call } else { "print 'y'" };
    let lab = Lab::with_kernel(&format!(".option norvc; bnez a0, .; {print}; finish; 1: .byte 'y'"));
    lab.raw("fw", "li t0, 0x80200000; jr t0");
    lab.sh("truncate -s 1M raw; qemu-img create -f qcow2 qcow2 1M; mkdir folder; echo data >data");
    let expand = |word: &'static str| WORDS.iter().find(|(short, _)| *short == word).map_or(word, |&(_, long)| long);
    let outcome =
        lab.run(&format!("-machine virt {}", line.split_whitespace().map(expand).collect::<Vec<_>>().join(" ")));
    outcome.is(0, "y");
    assert!(outcome.stderr.lines().all(|line| line.contains("-accel kvm is not available")), "{outcome:?}");
}

macro_rules! projects {
    ($($name:ident: $line:literal,)*) => {$(
        #[test]
        fn $name() {
            run($line);
        }
    )*};
}

projects! {
    xv6: "-bios none K -m 128M -smp 3 N -global virtio-mmio.force-legacy=false BLK0",
    rcore_tutorial: "N B LOAD BLK0",
    hoddarla: "B N LOAD -device loader,file=data,addr=0x80201000,force-raw=on",
    opensbi: "-m 256M N B K BLK! -append root=/dev/vda",
    u_boot: "N -bios k",
    u_boot_test_hooks: "-m 1G B N LOAD RNG -netdev user,id=net0,tftp=folder -device virtio-net-device,netdev=net0",
    linux_kunit: "-nodefaults -m 1024 K -append kunit.enable=1 -no-reboot N -accel kvm -accel hvf -accel tcg
        -serial stdio -cpu rv64 -bios opensbi-riscv64-generic-fw_dynamic.bin",
    linux_nolibc: "-no-reboot K STDIO",
    kvm_unit_tests: "-nodefaults N MON -accel tcg -cpu max K -smp 1",
    clang_built_linux: "-bios default -nodefaults -display none K -initrd data MON",
    syzkaller: "-m 2048 -smp 2 -chardev socket,id=SOCKSYZ,server=on,wait=off,host=localhost,port=0
        -mon chardev=SOCKSYZ,mode=control STDIO -no-reboot -name VM-0 -device virtio-rng-pci
        -device virtio-net-pci,netdev=net0 -netdev user,id=net0,restrict=on,hostfwd=tcp:127.0.0.1:0-:22 BLK -snapshot K",
    virtme_ng: "-name virtme-ng -bios default -parallel none -net none -echr 1 -vga none -display none K MUX
        -fsdev local,id=virtfs0,path=folder,security_model=none,readonly=on,multidevs=remap
        -device virtio-9p-device,fsdev=virtfs0,mount_tag=/dev/root",
    tuxrun: "-cpu rv64 N K -drive file=raw,format=raw,if=virtio",
    buildroot: "B K BLK! NET N",
    buildroot_no_mmu: "-bios none -cpu rv64,mmu=off K BLK! NET N",
    debian_dqib: "-cpu rv64 -m 1G QCOW2 NET B K RNG N",
    fedora_42: "B N LOAD BLK NET RNG",
    fedora_2020: "-bios none -smp 4 K N BLK! NET RNG",
    freebsd_ci: "-no-reboot N B K -device virtio-blk,drive=hd0
        -blockdev driver=raw,node-name=hd0,file.driver=file,file.filename=raw",
    openbsd: "B K N BLK! -netdev user,id=net0,ipv6=off -device virtio-net-device,netdev=net0",
    netbsd: "K N QCOW2 NET RNG",
    zephyr: "N -bios none -m 256 -cpu rv64i,i=on,m=on,a=on,c=on,zicsr=on,zifencei=on,pmp=on,u=on -net none
        -pidfile qemu.pid MUX -icount shift=6,align=off,sleep=off -rtc clock=vm K",
    nuttx: "-semihosting -M virt,aclint=on -cpu rv64 -smp 8 -bios none K N",
    rt_thread: "N K BLK0 -netdev user,id=tap0 -device virtio-net-device,netdev=tap0,bus=virtio-mmio-bus.1
        -device virtio-serial-device -chardev socket,host=127.0.0.1,port=0,server=on,wait=off,telnet=on,id=console0
        -device virtserialport,chardev=console0",
    sel4: "-cpu rv64 N -serial mon:stdio -m size=3072M -bios none K",
    rust_riscv_rt: "N -bios none -serial stdio -monitor none -semihosting-config enable=on,target=native K",
    rust_remote_test: "N -m 1024 -bios none K BLK! -netdev user,id=net0,hostfwd=tcp::0-:12345
        -device virtio-net-device,netdev=net0,mac=00:00:00:00:00:00",
    picolibc: "-chardev stdio,mux=on,id=stdio0 -semihosting-config enable=on,chardev=stdio0,arg=program -monitor none
        -serial none -M virt,accel=tcg -cpu rv64,mmu=false,pmp=false,s=false,u=false,h=false K N -bios none",
    hermit: "-cpu rv64 B K STDIO",
    arceos: "-bios default K N -device virtio-blk-pci,drive=disk0 -drive id=disk0,if=none,format=raw,file=raw NET",
    json_arguments: r#"K N -blockdev {"driver":"raw","node-name":"a","file":{"driver":"file","filename":"raw"}}
        -device {"driver":"virtio-blk-pci","drive":"a","bootindex":1} -object {"qom-type":"rng-builtin","id":"r"}
        -device {"driver":"virtio-rng-pci","rng":"r"} -device {"driver":"virtio-net-pci","netdev":"n","csum":false}
        -netdev {"type":"user","id":"n","hostfwd":[{"str":"tcp::0-:22"}]}"#,
}
