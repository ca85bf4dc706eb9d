//! Devices on pipes, files and sockets. What concerns the whole process (the terminal, signals) is in `tests/console.rs`.

use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use proptest::prelude::*;
use rustix::fs::{OFlags, fcntl_setfl};

use super::endpoint::Endpoint;
use super::input::{CHUNK, READ_AHEAD};
use super::line::Line;
use super::sink::Sink;
use super::*;

struct Rig {
    stream: Frontend,
    keyboard: PipeWriter,
    screen: PipeReader,
    wakes: Receiver<()>,
    line: Closing,
}

struct Closing(Arc<Line>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn mux(escape: u8) -> Mux {
    Mux { escape, quit: Arc::new(|| panic!("no test here quits")) }
}

fn wakes_of(frontend: &mut Frontend) -> Receiver<()> {
    let (sender, wakes) = crossbeam_channel::unbounded();
    frontend.connect(Arc::new(move || _ = sender.send(())));
    wakes
}

/// A device with one front end, and what takes that one's next event.
fn started(options: &CharOptions, role: Role) -> (Chardevs, Frontend, impl Fn(&mut Frontend) -> Event + use<>) {
    let chardevs = Chardevs::new(mux(DEFAULT_ESCAPE));
    let mut frontend = chardevs.attach(options, role).unwrap();
    let wakes = wakes_of(&mut frontend);
    chardevs.open().unwrap();
    chardevs.start();
    let next = move |frontend: &mut Frontend| loop {
        match frontend.event() {
            Some(event) => return event,
            None => wakes.recv_timeout(Duration::from_secs(20)).unwrap(),
        }
    };
    (chardevs, frontend, next)
}

impl Rig {
    fn new(escape: Option<u8>, flags: OFlags) -> Self {
        let ((source, keyboard), (screen, sink)) = (pipe().unwrap(), pipe().unwrap());
        fcntl_setfl(&source, flags).and(fcntl_setfl(&sink, flags)).unwrap();
        let line = Line::new(escape.map(mux)).unwrap();
        let mut stream = Frontend::new(line.clone(), Role::Uart);
        line.start(Endpoint::fixed("", Some(source.into()), Some(Sink::stream(sink))).first, None, false);
        Self { wakes: wakes_of(&mut stream), stream, keyboard, screen, line: Closing(line) }
    }

    /// Reads as a device does: after finding nothing, only when woken.
    fn next(&mut self) -> Input {
        loop {
            match self.stream.read() {
                Some(input) => return input,
                None => self.wakes.recv_timeout(Duration::from_secs(20)).unwrap(),
            }
        }
    }

    fn press(&mut self, keys: &[u8]) {
        self.keyboard.write_all(&[keys, b"."].concat()).unwrap();
        assert_eq!(self.next(), Input::Byte(b'.'));
    }
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[test]
fn input_beyond_the_read_ahead_waits_in_the_pipe() {
    let (mut rig, text) = (Rig::new(None, OFlags::NONBLOCK), pattern(READ_AHEAD + 16 * CHUNK));
    let (mut keyboard, (first, rest)) = (rig.keyboard.try_clone().unwrap(), text.split_at(READ_AHEAD));
    keyboard.write_all(first).unwrap();
    std::thread::scope(|scope| {
        let typist = scope.spawn(|| keyboard.write_all(rest).unwrap());
        std::thread::sleep(Duration::from_millis(50));
        assert!(!typist.is_finished());
        assert!(text.iter().all(|&byte| rig.next() == Input::Byte(byte)));
    });
}

#[test]
fn output_appears_without_a_flush_and_after_the_end_of_input() {
    let Rig { mut stream, keyboard, mut screen, wakes, line: _line } = Rig::new(None, OFlags::empty());
    drop(keyboard);
    for byte in *b"abc" {
        let mut seen = [0];
        stream.write(&[byte]);
        screen.read_exact(&mut seen).unwrap();
        assert_eq!(seen, [byte]);
    }
    assert!(wakes.is_empty() && stream.read().is_none());
}

#[test]
fn a_slow_reader_holds_the_device_back_and_loses_nothing() {
    for flags in [OFlags::empty(), OFlags::NONBLOCK] {
        let (Rig { mut stream, mut screen, wakes, line, .. }, text) = (Rig::new(None, flags), pattern(4 << 20));
        // A wake-up that is on its way lasts only as long as the line.
        let (mut pieces, _alive) = (text.chunks(1000), line.0.clone());
        assert!(pieces.any(|piece| !stream.write(piece)));
        std::thread::scope(|scope| {
            let heedless = scope.spawn(move || {
                pieces.for_each(|piece| _ = stream.write(piece));
                drop(line);
            });
            std::thread::sleep(Duration::from_millis(50));
            assert!(!heedless.is_finished());
            let mut seen = Vec::new();
            screen.read_to_end(&mut seen).unwrap();
            assert!(seen == text);
        });
        wakes.recv().unwrap();
    }
}

#[test]
fn a_reader_that_has_gone_is_no_error_but_a_full_disk_is() {
    let Rig { mut stream, screen, line: _line, .. } = Rig::new(None, OFlags::empty());
    drop(screen);
    (0..4).for_each(|_| _ = stream.write(&vec![0; 1 << 20]));
    stream.flush().unwrap();

    let (_chardevs, mut full, _) = started(&CharOptions::file("a", "/dev/full"), Role::Uart);
    full.write(b"x");
    assert_eq!(full.flush().unwrap_err().kind(), io::ErrorKind::StorageFull);
}

#[test]
fn a_file_is_replaced_or_appended_to() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (append, text, contents) in [(false, "one", "one"), (true, "two", "onetwo"), (false, "3", "3")] {
        let kind = CharKind::File { output: OutputFile { path: file.path().into(), append }, input: None };
        let (_chardevs, mut stream, _) = started(&CharOptions::new("a", kind), Role::Uart);
        stream.write(text.as_bytes());
        stream.flush().unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), contents);
    }
}

#[test]
fn escape_keys_break_stamp_and_help() {
    let mut rig = Rig::new(Some(DEFAULT_ESCAPE), OFlags::empty());
    rig.keyboard.write_all(b"\x01b\x01\x01\x01z\x03").unwrap();
    assert_eq!([(); 3].map(|()| rig.next()), [Input::Break, Input::Byte(1), Input::Byte(3)]);
    rig.stream.write(b"a");
    rig.press(b"\x01t");
    rig.stream.write(b"b\nc");
    rig.press(b"\x01t");
    rig.stream.write(b"\nd");
    rig.press(b"\x01h\x01s");
    drop(rig.line);
    let seen = io::read_to_string(rig.screen).unwrap();
    assert!(seen.starts_with("ab\n[00:00:00.") && seen.contains("] c\nd\r\nC-a h    print this help"), "{seen}");
    assert!(seen.contains("hartwell: this key does nothing"), "{seen}");
}

#[test]
fn the_escape_key_moves_the_input_between_front_ends() {
    let mut rig = Rig::new(Some(DEFAULT_ESCAPE), OFlags::empty());
    let mut monitor = Frontend::new(rig.line.0.clone(), Role::Monitor);
    rig.press(b"\x01cm\x01c");
    assert_eq!([(); 3].map(|()| monitor.event()), [Some(Event::Focused), Some(Event::Input(Input::Byte(b'm'))), None]);
}

#[test]
fn a_client_reconnects_and_each_peer_is_a_session() {
    let folder = tempfile::tempdir().unwrap();
    let (path, side) = (folder.path().join("s"), Side::Client { reconnect: Some(Duration::from_millis(1)) });
    let kind = CharKind::Socket(SocketOptions { address: SocketAddress::Unix(path.clone()), side, telnet: false });
    let (_chardevs, mut monitor, next) = started(&CharOptions::new("a", kind), Role::Monitor);
    monitor.write(b"for nobody");
    let listener = UnixListener::bind(path).unwrap();
    for _ in 0..2 {
        let (mut peer, _): (UnixStream, _) = listener.accept().unwrap();
        peer.write_all(b"?").and_then(|()| peer.shutdown(std::net::Shutdown::Write)).unwrap();
        assert_eq!(
            [(); 3].map(|()| next(&mut monitor)),
            [Event::Opened, Event::Focused, Event::Input(Input::Byte(b'?'))]
        );
        monitor.write(b"answer");
        assert_eq!(next(&mut monitor), Event::Closed);
        assert_eq!(io::read_to_string(peer).unwrap(), "answer");
    }
}

#[test]
fn a_ring_keeps_the_last_bytes() {
    let (chardevs, mut frontend, _) = started(&CharOptions::new("a", CharKind::Ring(4)), Role::Uart);
    frontend.write(b"abcdef");
    assert_eq!([3, 3, 3].map(|limit| chardevs.read_ring("a", limit).unwrap()), [&b"cde"[..], b"f", b""]);
}

proptest! {
    #![proptest_config(crate::host::seeded(32))]

    #[test]
    fn any_bytes_pass_over_telnet_among_commands(text in proptest::collection::vec(prop_oneof![240..=255u8, any::<u8>()], 0..50)) {
        let commands = [&telnet::GREETING[..], b"\xff\xfa\x1f\xff\xff\xf0\xff\xf0\xff\xf1"].concat();
        let (wire, mut decoder) = ([&commands[..], &telnet::escape(&text), &commands].concat(), telnet::Decoder::default());
        prop_assert!(wire.into_iter().filter_map(|byte| decoder.decode(byte)).eq(text.into_iter().map(Input::Byte)));
    }

    #[test]
    fn any_bytes_pass_if_their_escapes_are_doubled(
        text in proptest::collection::vec(prop_oneof![0..4u8, Just(b'x'), any::<u8>()], 0..100),
        escape in 0..4u8,
        piece in 1..9usize,
    ) {
        let mut rig = Rig::new(Some(escape), OFlags::empty());
        let typed: Vec<u8> = text.iter().flat_map(|&byte| vec![byte; 1 + usize::from(byte == escape)]).collect();
        typed.chunks(piece).for_each(|piece| rig.keyboard.write_all(piece).unwrap());
        prop_assert!(text.iter().all(|&byte| rig.next() == Input::Byte(byte)));
    }
}
