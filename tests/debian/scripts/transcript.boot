# Two harts race for the console, the disk and random bytes.
machine -m 1G -smp 2 -kernel ${GUEST}/kernel -initrd ${GUEST}/initrd
machine -append "root=LABEL=rootfs console=ttyS0"
machine -drive file=${GUEST}/image.qcow2,if=none,id=hd -device virtio-blk-device,drive=hd
fail-on "Kernel panic|Oops"
login root root

test "race"
  run "find /usr/sbin -type f | xargs -P 2 -n 20 md5sum | md5sum; date +%s.%N; od -N 16 /dev/urandom; cat /proc/interrupts"
