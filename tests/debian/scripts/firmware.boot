# OpenSBI and U-Boot start the kernel on the disk, and every service comes up.
machine -m 1G -smp 2 -bios ${GUEST}/fw_jump.elf -kernel ${GUEST}/uboot.elf
machine -drive file=${GUEST}/image.qcow2,if=none,id=hd -device virtio-blk-device,drive=hd
machine -netdev user,id=net,restrict=on -device virtio-net-device,netdev=net -device virtio-rng-device
fail-on "Kernel panic|Oops|Unhandled exception"
expect "OpenSBI v"
expect "U-Boot 20"
login root root
run "systemctl is-system-running --wait" prints ^running$
run nproc prints ^2$
send poweroff
exits 0
