# Runs in the guest for `hartwell exec`: starts one program, and relays its streams, signals and status.
# The snapshot is taken while this waits for its first frame. wire.rs lists the frames.
use strict;
use warnings;

# Linux's numbers on riscv64.
use constant {
    SYS_UMOUNT => 39, SYS_MOUNT => 40, SYS_SETHOSTNAME => 161, SYS_SETTIMEOFDAY => 170, SYS_SYNCFS => 267,
    SYS_PIDFD_OPEN => 434, MS_RDONLY => 1, MS_BIND => 0x1000, MNT_DETACH => 2,
    O_RDWR => 2, O_NOCTTY => 0x100, O_NONBLOCK => 0x800, F_SETFL => 4, FIONREAD => 0x541b,
    TCGETS => 0x5401, TCSETS => 0x5402, TIOCSWINSZ => 0x5414, TIOCGPTN => 0x80045430, TIOCSPTLCK => 0x40045431,
    SIOCSIFFLAGS => 0x8914, RNDADDENTROPY => 0x40085203, RNDRESEEDCRNG => 0x5207,
};
# The most bytes in a frame of output, and the most such frames that the host has yet to write.
use constant { CHUNK => 65536, WINDOW => 4 };
# Where the program's folder is, until the program itself has its place.
use constant STAGE => '/run/program';

my $port;

sub pause { select undef, undef, undef, 0.001 }

sub send_frame {
    my $frame = pack 'a V/a', @_;
    substr $frame, 0, syswrite($port, $frame) // 0, '' while length $frame;
}

# The port reads as ended for a moment when a snapshot is resumed.
sub receive_bytes {
    my ($len, $bytes) = (@_, '');
    sysread($port, $bytes, $len - length $bytes, length $bytes) or pause while length $bytes < $len;
    return $bytes;
}

sub receive_frame {
    my ($kind, $len) = unpack 'a V', receive_bytes 5;
    return ($kind, receive_bytes $len);
}

sub make_folders {
    my ($path) = @_;
    mkdir substr $path, 0, $-[0] while $path =~ m{(?<=.)(?:/|\z)}gs;
}

sub mount {
    my ($source, $target, $type, $flags, $options) = @_;
    make_folders $target unless $flags & MS_BIND;
    syscall(SYS_MOUNT, $source, $target, $type, $flags, $options) == 0 or die "cannot mount $target: $!\n";
}

sub mount_share {
    my ($tag, $target, $flags, $cache) = @_;
    mount $tag, $target, '9p', $flags, "trans=virtio,msize=512000,access=any,cache=$cache";
}

sub unmount { syscall SYS_UMOUNT, my $path = shift, MNT_DETACH }

sub prepare {
    unmount '/mnt';
    mount 'tmpfs', '/dev/shm', 'tmpfs', 0, 0;
    my %links = (fd => '', stdin => '/0', stdout => '/1', stderr => '/2');
    symlink "/proc/self/fd$links{$_}", "/dev/$_" for keys %links;
    socket my $socket, 2, 2, 0 or die "socket: $!\n";
    ioctl $socket, SIOCSIFFLAGS, my $up = pack 'a16 S x22', 'lo', 1 or die "lo: $!\n";
    syscall SYS_SETHOSTNAME, my $name = 'debian', 6;
    until ($port) {
        opendir my $devices, '/dev' or die "/dev: $!\n";
        my ($device) = grep { /^vport\d+p1$/ } readdir $devices;
        $device && sysopen $port, "/dev/$device", O_RDWR or undef $port, pause;
    }
}

# Returns the agent's end and the program's. A terminal passes bytes on unchanged, as a pipe does.
sub output_channel {
    my ($size) = @_;
    my ($ours, $theirs);
    if (length $size) {
        sysopen $ours, '/dev/ptmx', O_RDWR | O_NOCTTY or die "/dev/ptmx: $!\n";
        my ($number, $modes) = (pack('I', 0), '');
        ioctl $ours, $_, $number or die "/dev/ptmx: $!\n" for TIOCSPTLCK, TIOCGPTN;
        sysopen $theirs, '/dev/pts/' . unpack('I', $number), O_RDWR | O_NOCTTY or die "/dev/pts: $!\n";
        ioctl $theirs, TCGETS, $modes;
        substr $modes, 4, 4, pack 'I', 0;
        ioctl $theirs, TCSETS, $modes;
        ioctl $theirs, TIOCSWINSZ, $size;
    } else {
        pipe $ours, $theirs or die "pipe: $!\n";
    }
    fcntl $ours, F_SETFL, O_NONBLOCK;
    return ($ours, $theirs);
}

my (@shares, @arguments, %environment, %outputs, %ends, %window);

my %set_up = (
    t => sub { syscall SYS_SETTIMEOFDAY, my $time = shift, 0 },
    r => sub {
        open my $random, '>', '/dev/urandom' or die "/dev/urandom: $!\n";
        ioctl $random, RNDADDENTROPY, my $seed = pack 'I I/a', 8 * length $_[0], $_[0] or die "/dev/urandom: $!\n";
        ioctl $random, RNDRESEEDCRNG, 0 or die "/dev/urandom: $!\n";
    },
    m => sub { mount_share 'share' . @shares, $_[0], 0, 'mmap'; push @shares, $_[0] },
    p => sub {
        my ($folder, $name) = $_[0] =~ m{(.*)/(.*)}s;
        mount_share 'program', STAGE, MS_RDONLY, 'loose';
        make_folders $folder;
        -e $_[0] or open my $place, '>', $_[0] or die "cannot make $_[0]: $!\n";
        mount STAGE . "/$name", $_[0], 0, MS_BIND, 0;
        unmount STAGE;
    },
    l => sub {
        my ($name, $target) = split /\0/, $_[0];
        # The target comes first, since the name may lead there already.
        make_folders $_ for $target, $name =~ s{[^/]*\z}{}r;
        symlink $target, $name;
    },
    d => sub { chdir $_[0] or die "cannot enter $_[0]: $!\n" },
    a => sub { push @arguments, $_[0] },
    e => sub { my ($name, $value) = split /\0/, $_[0], 2; $environment{$name} = $value },
    o => sub { my ($fd, $size) = unpack 'a a*', $_[0]; ($outputs{$fd}, $ends{$fd}) = output_channel $size },
);

# Returns the process and its input.
sub start {
    my ($program) = @_;
    pipe my $stdin, my $input or die "pipe: $!\n";
    my $pid = fork // die "fork: $!\n";
    if (!$pid) {
        setpgrp;
        open STDIN, '<&', $stdin;
        open STDOUT, '>&', $ends{1};
        open STDERR, '>&', $ends{2} // $ends{1};
        %ENV = %environment;
        no warnings 'exec';
        exec {$program} @arguments;
        my $status = $! == 2 ? 127 : 126;
        print STDERR "hartwell: the guest cannot run $arguments[0]: $!\n";
        exit $status;
    }
    setpgrp $pid, $pid;
    %ends = ();
    fcntl $input, F_SETFL, O_NONBLOCK;
    return ($pid, $input);
}

# Returns how many bytes it passed on.
sub pass_output {
    my ($fd) = @_;
    my $len = sysread $outputs{$fd}, my $bytes, CHUNK;
    send_frame $fd, $bytes if $len;
    delete $outputs{$fd} if defined $len ? !$len : $! != 11;
    return $len;
}

sub set_of { my $set = ''; vec($set, $_, 1) = 1 for @_; $set }

# Relays until the process has ended.
sub relay {
    my ($pid, $input) = @_;
    my ($ended, $typed) = (syscall(SYS_PIDFD_OPEN, $pid + 0, 0), '');
    local $SIG{PIPE} = 'IGNORE';
    $window{$_} = WINDOW for keys %outputs;
    while (1) {
        my @open = grep { $window{$_} } sort keys %outputs;
        my $readable = set_of $ended, map { fileno $_ } $port, @outputs{@open};
        my $writable = set_of length $typed ? fileno $input : ();
        select($readable, $writable, undef, undef) > 0 or next;
        vec $readable, fileno $outputs{$_}, 1 and pass_output $_ and $window{$_}-- for @open;
        return if vec $readable, $ended, 1;
        if (length $typed) {
            my $len = syswrite $input, $typed;
            # Once nobody reads the input, no more is asked for.
            substr $typed, 0, $len // ($! == 11 ? 0 : length $typed), '';
            send_frame '0', '' if $len && !length $typed;
        }
        next unless vec $readable, fileno $port, 1;
        my ($kind, $body) = receive_frame;
        if ($kind eq '0') { length($typed = $body) or close $input }
        elsif ($kind eq 'w') { $window{$body}++ }
        elsif ($kind eq 'c') { delete $outputs{$body} }
        elsif ($kind eq 's') { kill $body, -$pid or kill $body, $pid; send_frame 's', '' }
    }
}

sub finish {
    my ($pid) = @_;
    waitpid $pid, 0;
    my $status = $? & 127 ? 128 + ($? & 127) : $? >> 8;
    # The program's children may write for ever. A terminal holds up to a chunk more than it admits.
    for my $fd (sort keys %outputs) {
        ioctl $outputs{$fd}, FIONREAD, my $count = pack 'I', 0;
        my $left = CHUNK + unpack 'I', $count;
        while ($left > 0) { $left -= pass_output($fd) || last }
    }
    for my $share (@shares) {
        open my $folder, '<', $share or next;
        syscall(SYS_SYNCFS, fileno $folder) == 0 or die "cannot write to $share: $!\n";
    }
    send_frame 'q', chr $status;
}

prepare;
send_frame 'h', '';
eval {
    my ($kind, $body);
    $set_up{$kind}->($body) while ($kind, $body) = receive_frame and $kind ne 'x';
    my ($pid, $input) = start $body;
    relay $pid, $input;
    finish $pid;
    1;
} or send_frame '!', $@;
sleep;
