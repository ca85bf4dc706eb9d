# What `run`, `put` and `get` do with a real shell. The opening is that of docs/examples/debian.boot, to share its boot.
machine -m 1G -smp 2 -kernel ${GUEST}/kernel -initrd ${GUEST}/initrd
machine -append "root=LABEL=rootfs console=ttyS0"
machine -drive file=${GUEST}/image.qcow2,if=none,id=hd -device virtio-blk-device,drive=hd
fail-on "Kernel panic|Oops"
login root root

test "commands share a shell, and have a status"
  run "cd /tmp; A=5 # a comment"
  run "echo $PWD $A" prints '\A/tmp 5\n\z'
  run "(exit 42)" status 42
  run "if (" status 2
  run "sleep 1 &"
  run "printf abc" prints '^abc$'

test "a command is only text"
  run "printf %s \"${TEXT}\" >/tmp/quoted"
  get /tmp/quoted quoted

test "the echo of a command does not fail on"
  run "dmesg | grep -c Oops" prints ^0$ status 1

test "other shells"
  send "exec busybox ash"
  run "echo ${LONG} | wc -c" prints ^6001$
  put data "/tmp/it's a $file"
  get "/tmp/it's a $file" from-ash
  send "exec dash"
  run "if (" status 2
  run "echo ${LONG} | wc -c" prints ^6001$

test "files keep their contents and mode"
  put data /tmp/
  put empty /tmp/-empty
  run "stat -c '%a %s' /tmp/data /tmp/-empty" prints '^751 300000\n640 0$'
  run "chmod 4710 /tmp/data"
  get /tmp/data back
  run "cd /tmp"
  get -empty ./

test "the kernel prints into a copy"
  put data /tmp/data
  run "dmesg -n 8; (sleep 0.05; echo an interruption of the copy >/dev/kmsg) &"
  get /tmp/data interrupted

test "idle time is skipped"
  timeout 11m
  run "sleep 600"
