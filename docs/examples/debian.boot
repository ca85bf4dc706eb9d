# debian.boot
machine -m 1G -smp 2 -kernel ${GUEST}/kernel -initrd ${GUEST}/initrd
machine -append "root=LABEL=rootfs console=ttyS0"
machine -drive file=${GUEST}/image.qcow2,if=none,id=hd -device virtio-blk-device,drive=hd
fail-on "Kernel panic|Oops"
login root root

test "is a RISC-V machine"
  run "uname -m" prints riscv64

test "Go program catches Ctrl-C"
  put signals /root/signals
  send ./signals
  expect ready
  key ctrl-c
  expect "got interrupt"

test "powers off"
  send poweroff
  exits 0
