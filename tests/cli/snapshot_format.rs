//! A snapshot that is put together here from `docs/snapshot-format.md`, with none of hartwell's code.
//!
//! `snapshot-v1.json` is its manifest. It stands for the files that users have, so it must never be changed.

use serde_json::{Value, json};

use crate::lab::Lab;

/// The saved hart is at the second instruction, with `A` in `s1`. The UART holds a `B`, and RAM a `C`.
const GUEST: &str =
    ".option norvc; j .; put s1; get a0; put a0; li t0, 0x80013000; lb a0, (t0); put a0; finish 0x35555";

fn crc32(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| if crc & 1 == 0 { crc >> 1 } else { crc >> 1 ^ 0xedb8_8320 };
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}

fn cbor(value: &Value) -> Vec<u8> {
    let head = |major: u8, number: u64| [&[major << 5 | 27][..], &number.to_be_bytes()].concat();
    let with = |major, len: usize, body: Vec<u8>| [head(major, len as u64), body].concat();
    match value {
        Value::Null => vec![0xf6],
        Value::Bool(truth) => vec![0xf4 + u8::from(*truth)],
        Value::Number(number) => head(0, number.as_u64().unwrap()),
        Value::String(text) => with(3, text.len(), text.bytes().collect()),
        Value::Array(items) => with(4, items.len(), items.iter().flat_map(cbor).collect()),
        // JSON has no byte strings.
        Value::Object(map) if let (1, Some(Value::Array(bytes))) = (map.len(), map.get("bytes")) => {
            with(2, bytes.len(), bytes.iter().map(|byte| byte.as_u64().unwrap() as u8).collect())
        }
        Value::Object(map) => {
            with(5, map.len(), map.iter().flat_map(|(key, value)| [cbor(&json!(key)), cbor(value)].concat()).collect())
        }
    }
}

fn put(file: &mut Vec<u8>, bytes: &[u8]) -> Value {
    let piece = json!({"offset": file.len(), "len": bytes.len(), "crc": crc32(bytes)});
    file.extend(bytes);
    piece
}

fn build(code: &[u8], version: u32) -> Vec<u8> {
    let (mut file, mut index) = (vec![0; 44], Vec::new());
    for (chunk, pages, start) in [(0_u32, 1_u32, code), (1, 1 << 3, b"C")] {
        let mut page = start.to_vec();
        page.resize(4096, 0);
        index.extend([chunk, pages, crc32(&page)].map(u32::to_le_bytes).concat());
        index.extend((file.len() as u64).to_le_bytes());
        file.extend(page);
    }
    let text = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/snapshot-v1.json")).unwrap();
    let mut manifest: Value = serde_json::from_slice(&text).unwrap();
    manifest["ram"] = put(&mut file, &index);
    manifest["a field of a later release"] = json!(1);
    let manifest = cbor(&manifest);
    let mut header = b"hartwell snap\r\n\x1a".to_vec();
    header.extend([version, crc32(&manifest)].map(u32::to_le_bytes).concat());
    header.extend([file.len() as u64, manifest.len() as u64].map(u64::to_le_bytes).concat());
    header.extend(crc32(&header).to_le_bytes());
    [&header, &file[44..], &manifest].concat()
}

#[test]
fn a_file_of_the_first_format_resumes() {
    let lab = Lab::new();
    lab.raw("code", GUEST);
    lab.write("k", "what a reset would load");
    lab.write("disk", [7; 512]);
    lab.write("s", build(&lab.read("code"), 1));
    lab.run("resume s").is(3, "ABC");
    lab.write("s", build(&lab.read("code"), 2));
    lab.run("resume s").is_refusal(&["snapshot s", "version 2", "later release"]);
}
