# Each of these must fail.
machine -m 1G -smp 2 -kernel ${GUEST}/kernel -initrd ${GUEST}/initrd
machine -append "root=LABEL=rootfs console=ttyS0"
machine -drive file=${GUEST}/image.qcow2,if=none,id=hd -device virtio-blk-device,drive=hd
fail-on "Kernel panic|Oops"
login root root

test echo
  run "true needle" prints needle
test status
  run "ls /missing"
test put
  put empty /missing/file
test get
  get /missing never
test password
  send exit
  login root wrong
test panic
  run "echo c >/proc/sysrq-trigger"
