//! Streams over pipes. What concerns the whole process (the terminal, signals, quitting) is in `tests/console.rs`.

use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use proptest::prelude::*;
use rustix::fs::{OFlags, fcntl_setfl};

use super::input::{CHUNK, READ_AHEAD};
use super::*;

struct Rig {
    stream: Stream,
    keyboard: PipeWriter,
    screen: PipeReader,
    wakes: Receiver<()>,
}

impl Rig {
    fn new(escape: Option<u8>, flags: OFlags) -> Self {
        let ((source, keyboard), (screen, sink)) = (pipe().unwrap(), pipe().unwrap());
        fcntl_setfl(&source, flags).and(fcntl_setfl(&sink, flags)).unwrap();
        let mux = escape.map(|escape| Mux { escape, quit: Arc::new(|| panic!("no test here quits")) });
        let mut stream = Stream::new(Some(source.into()), sink.into(), mux).unwrap();
        let (sender, wakes) = crossbeam_channel::unbounded();
        stream.connect(Arc::new(move || _ = sender.send(())));
        Self { stream, keyboard, screen, wakes }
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
    let Rig { mut stream, keyboard, mut screen, wakes } = Rig::new(None, OFlags::empty());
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
        let (Rig { mut stream, mut screen, wakes, .. }, text) = (Rig::new(None, flags), pattern(4 << 20));
        let mut pieces = text.chunks(1000);
        assert!(pieces.any(|piece| !stream.write(piece)));
        std::thread::scope(|scope| {
            let heedless = scope.spawn(move || pieces.for_each(|piece| _ = stream.write(piece)));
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
    let Rig { mut stream, screen, .. } = Rig::new(None, OFlags::empty());
    drop(screen);
    (0..4).for_each(|_| _ = stream.write(&vec![0; 1 << 20]));
    stream.flush().unwrap();

    let mut full = Stream::file("/dev/full".as_ref(), true).unwrap();
    full.write(b"x");
    assert_eq!(full.flush().unwrap_err().kind(), io::ErrorKind::StorageFull);
}

#[test]
fn a_file_is_replaced_or_appended_to() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (append, text, contents) in [(false, "one", "one"), (true, "two", "onetwo"), (false, "3", "3")] {
        let mut stream = Stream::file(file.path(), append).unwrap();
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
    rig.press(b"\x01h");
    drop(rig.stream);
    let seen = io::read_to_string(rig.screen).unwrap();
    assert!(seen.starts_with("ab\n[00:00:00.") && seen.contains("] c\nd\r\nC-a h    print this help"), "{seen}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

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
