//! What the image holds.

use crate::guest::Guest;

#[test]
fn packages_are_whole_and_the_image_has_no_identity_yet() {
    let mut guest = Guest::shell(&[]);
    assert_eq!(guest.run("dpkg --audit && apt-get -qq check"), "");
    assert_eq!(guest.run("pwck --quiet --read-only && grpck --read-only; cut -d : -f 2 /etc/passwd | uniq"), "x");
    assert!(guest.run("cat /etc/debian_version").starts_with("13."));
    assert_eq!(guest.run("hello"), "Hello, world!", "this package comes from --include");
    assert!(guest.run("strace -e trace=exit_group true").starts_with("exit_group(0)"));
    guest.run("modprobe -a 9p 9pnet_virtio virtio_pci virtio_console virtio_net virtio_rng nvme");

    assert_eq!(guest.run("cat /etc/machine-id; find /etc/ssh -name 'ssh_host_*'"), "");
    assert_eq!(guest.run("find / -xdev '(' -nouser -o -nogroup ')'"), "");
    let modes = guest.run("stat -c '%U %a' / /tmp /usr/bin/su /home/debian");
    assert_eq!(modes, "root 755\nroot 1777\nroot 4755\ndebian 700");
}
