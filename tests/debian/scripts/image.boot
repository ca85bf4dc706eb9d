# What the image holds before its first boot.
machine -m 1G -kernel ${GUEST}/kernel -initrd ${GUEST}/initrd -drive file=${GUEST}/image.qcow2
machine -append "root=LABEL=rootfs rw console=ttyS0 quiet init=/bin/sh"
fail-on "Kernel panic|Oops"
expect "^# $"
run "export PATH HOME"

test "packages are whole"
  run "dpkg --audit && apt-get -qq check && echo done" prints '\Adone$'
  run "cat /etc/debian_version" prints '\A13\.'
  run hello prints '\AHello, world!$'  # This package comes from --include.
  run "strace -e trace=exit_group true" prints '\Aexit_group\(0\)'
  run "modprobe -a 9p 9pnet_virtio virtio_pci virtio_console virtio_net virtio_rng nvme"

test "passwords are shadowed"
  run "pwck --quiet --read-only && grpck --read-only; cut -d : -f 2 /etc/passwd | uniq" prints '\Ax\n\z'

test "it has no identity yet"
  run "cat /etc/machine-id; find /etc/ssh -name 'ssh_host_*'" prints '\A\s*\z'

test "files have their owners and modes"
  run "find / -xdev '(' -nouser -o -nogroup ')'" prints '\A\z'
  run "stat -c '%U %a' / /tmp /usr/bin/su /home/debian" prints '\Aroot 755\nroot 1777\nroot 4755\ndebian 700\n\z'
