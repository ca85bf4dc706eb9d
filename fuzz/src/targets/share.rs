//! 9P: an input is a byte for the security model, and then requests without their sizes and tags.

use std::fs;

use hartwell::share::SecurityModel::{self, MappedFile, MappedXattr, Passthrough};
use hartwell::share::{Buffer, Server, Session, ShareOptions};

use super::{Target, confine, join, messages};

const RLERROR: u8 = 7;
const SECRET: &[u8] = b"not for the guest";

pub const SHARE: Target = Target { name: "share", seeds, run };

fn run(input: &[u8]) -> bool {
    let input = confine(input);
    let Some((model, requests)) = input.split_first() else { return false };
    let home = tempfile::tempdir_in(".").unwrap();
    let (path, outside) = (home.path().join("shared"), home.path().join("outside"));
    fs::create_dir(&path).and_then(|()| fs::write(path.join("old"), "old")).unwrap();
    fs::write(&outside, SECRET).unwrap();
    let security_model = [SecurityModel::None, MappedFile, MappedXattr, Passthrough][usize::from(model & 3)];
    let mut session = Session::open(&ShareOptions { path, security_model, ..ShareOptions::default() }).unwrap();
    let mut is_sound = true;
    for (kind, fields) in messages(requests).filter_map(<[u8]>::split_first) {
        let mut request = [&(7 + fields.len() as u32).to_le_bytes()[..], &[*kind, 0, 0], fields].concat();
        let mut reply = [0; 1024];
        let serve = |request: Buffer| Buffer::of_bytes(&mut reply, |reply| session.serve(request, reply));
        let len = Buffer::of_bytes(&mut request, serve);
        assert!(!reply[..len].windows(SECRET.len()).any(|window| window == SECRET));
        is_sound &= reply[4] != RLERROR;
    }
    assert!(fs::read(outside).unwrap() == SECRET && fs::read_dir(&home).unwrap().count() == 2);
    is_sound
}

/// Words: the type, then numbers of 4 bytes or with their size after a colon, and names.
fn request(text: &str) -> Vec<u8> {
    let field = |(index, word): (usize, &str)| {
        let (number, size) = word.split_once(':').unwrap_or((word, if index == 0 { "1" } else { "4" }));
        match number.parse::<i64>() {
            Ok(number) => number.to_le_bytes()[..size.parse().unwrap()].to_vec(),
            Err(_) => join(&[word.into()]),
        }
    };
    text.split(' ').enumerate().flat_map(field).collect()
}

fn seeds() -> Vec<Vec<u8>> {
    let talks = [
        "110 0 1 1:2 old, 12 1 2, 116 1 0:8 99, 118 1 1:8 4 7, 50 1 0, 24 1 -1:8, 52 1 1:1 0 0:8 0:8 1 a, 122 1",
        "110 0 1 0:2, 14 1 new 2 420 -1, 26 1 57 384 0 0 9:8 1:8 0:8 1:8 0:8, 70 0 1 link, 20 1 0 moved, 120 1, 8 0",
        "72 0 dir 493 -1, 110 0 1 1:2 dir, 16 1 up .. -1, 110 1 2 1:2 up, 22 2, 74 0 old 1 new, 76 1 new 0",
        "110 0 1 2:2 .. ., 12 1 0, 40 1 0:8 200, 18 0 pipe 4516 0 0 -1, 108 0:2, 16 0 out a/.. -1",
    ];
    // These need a file system with extended attributes, so they ride in a flush until the fuzzer shortens that.
    let spare = ["110 0 3 1:2 old", "32 3 user.a 4:8 0", "118 3 0:8 4 7", "120 3", "30 0 4 user.a"].map(request);
    let seed = |model: u8, talk| {
        let requests = format!("100 8192 9P2000.L, 104 0 -1 a b -1, {talk}");
        let flush = [request("108 0:2"), join(&spare)].concat();
        [vec![model], join(&requests.split(", ").map(request).chain([flush]).collect::<Vec<_>>())].concat()
    };
    talks.into_iter().flat_map(|talk| [seed(0, talk), seed(1, talk)]).collect()
}
