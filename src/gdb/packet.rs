//! The framing of gdb's remote protocol. It is done here, not by `gdbstub`, for which any bad byte is fatal.

/// The longest packet that a client may send, and about the longest reply.
pub const PACKET_SIZE: usize = 0x20000;

#[derive(Debug, PartialEq, Eq)]
pub enum Incoming {
    /// Without its frame.
    Packet(Vec<u8>),
    /// A packet that is too long or fails its checksum.
    Garbled,
    /// The client wants the last reply again.
    Nack,
    Interrupt,
}

/// Finds packets in a stream of bytes, and skips what lies between them.
#[derive(Default)]
pub struct Deframer {
    /// What has come since `$`, up to one byte more than a packet may have.
    body: Option<Vec<u8>>,
    /// What has come since `#`.
    checksum: Option<Vec<u8>>,
}

impl Deframer {
    pub fn push(&mut self, byte: u8) -> Option<Incoming> {
        match (byte, &mut self.body, &mut self.checksum) {
            (b'$', ..) => *self = Self { body: Some(Vec::new()), checksum: None },
            (b'-', None, _) => return Some(Incoming::Nack),
            (3, None, _) => return Some(Incoming::Interrupt),
            (_, None, _) => {}
            (b'#', Some(_), None) => self.checksum = Some(Vec::new()),
            (_, Some(body), None) => body.extend((body.len() <= PACKET_SIZE).then_some(byte)),
            (_, Some(_), Some(digits)) if digits.is_empty() => digits.push(byte),
            (_, Some(body), Some(digits)) => {
                let sound = body.len() <= PACKET_SIZE && number(&[digits[0], byte]) == Some(checksum(body).into());
                return std::mem::take(self)
                    .body
                    .map(|body| if sound { Incoming::Packet(body) } else { Incoming::Garbled });
            }
        }
        None
    }
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

pub fn frame(body: &[u8]) -> Vec<u8> {
    [b"$", body, b"#", &hex(&[checksum(body)])].concat()
}

pub fn hex(bytes: &[u8]) -> Vec<u8> {
    // Unlike a table, this becomes vector code.
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    Vec::from_iter(bytes.iter().map(|&byte| [digit(byte >> 4), digit(byte & 15)])).into_flattened()
}

pub fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    digits.chunks(2).map(|pair| number(pair).filter(|_| pair.len() == 2).map(|byte| byte as u8)).collect()
}

pub fn number(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Exactly `N` numbers with commas between them.
pub fn numbers<const N: usize>(list: &[u8]) -> Option<[u64; N]> {
    list.split(|&byte| byte == b',').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Makes any bytes fit for a packet.
pub fn escape(bytes: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(bytes.len() + bytes.len() / 32);
    for &byte in bytes {
        if matches!(byte, b'#' | b'$' | b'}' | b'*') { escaped.extend([b'}', byte ^ 0x20]) } else { escaped.push(byte) }
    }
    escaped
}

/// Where the first run of four equal bytes starts. Blocks without one are passed over by vector code.
fn find_run(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 64;
    let has_run = |block: &[u8; BLOCK + 3]| {
        let differences =
            |at: usize| (block[at] ^ block[at + 1]) | (block[at] ^ block[at + 2]) | (block[at] ^ block[at + 3]);
        (0..BLOCK).map(differences).fold(u8::MAX, u8::min) == 0
    };
    let mut start = 0;
    while bytes[start..].first_chunk().is_some_and(|block| !has_run(block)) {
        start += BLOCK;
    }
    Some(start + bytes[start..].array_windows().position(|four: &[u8; 4]| *four == [four[0]; 4])?)
}

/// Run-length encodes a reply. gdb takes far longer to read a character than this takes to save one.
pub fn compress(mut body: &[u8]) -> Vec<u8> {
    /// A count is the number of repeats plus 29, and has to be printable.
    const LONGEST: usize = 98;
    let mut packed = Vec::with_capacity(body.len());
    while let Some(start) = find_run(body) {
        let len = match body[start..].iter().take(LONGEST).take_while(|&&byte| byte == body[start]).count() {
            // These counts would be `#` and `$`.
            7 | 8 => 6,
            len => len,
        };
        packed.extend(&body[..=start]);
        packed.extend([b'*', len as u8 + 28]);
        body = &body[start + len..];
    }
    packed.extend(body);
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deframe(stream: &[u8]) -> Vec<Incoming> {
        let mut deframer = Deframer::default();
        stream.iter().filter_map(|&byte| deframer.push(byte)).collect()
    }

    #[test]
    fn a_sound_packet_is_found_after_any_noise() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..1000 {
            let mut bytes = || (0..random.usize(..20)).map(|_| b"$#}*-+\x030a"[random.usize(..9)]).collect::<Vec<_>>();
            let (noise, body) = (bytes(), escape(&bytes()));
            assert_eq!(deframe(&[noise, frame(&body)].concat()).pop(), Some(Incoming::Packet(body)));
        }
    }

    #[test]
    fn bad_packets_are_garbled() {
        assert_eq!(deframe(b"+$g#00-\x03"), [Incoming::Garbled, Incoming::Nack, Incoming::Interrupt]);
        assert_eq!(deframe(&frame(&vec![0; PACKET_SIZE + 9])), [Incoming::Garbled]);
    }

    #[test]
    fn compression_loses_nothing() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..300 {
            let body: Vec<u8> = (0..9).flat_map(|_| vec![random.u8(b'0'..b'3'); random.usize(..6).pow(3)]).collect();
            let (packed, mut unpacked) = (compress(&body), Vec::new());
            assert!(packed.iter().all(|byte| (b' '..=b'~').contains(byte) && !b"#$".contains(byte)));
            let mut bytes = packed.into_iter();
            while let Some(byte) = bytes.next() {
                match byte {
                    b'*' => {
                        unpacked.extend(vec![unpacked[unpacked.len() - 1]; usize::from(bytes.next().unwrap() - 29)])
                    }
                    _ => unpacked.push(byte),
                }
            }
            assert_eq!(unpacked, body);
        }
        assert_eq!(compress(&[b'0'; 99]), b"0*~0");
        for start in 0..200 {
            let body: Vec<u8> =
                (0..204).map(|at| if (start..start + 4).contains(&at) { 2 } else { at as u8 & 1 }).collect();
            assert_eq!(find_run(&body), Some(start));
        }
    }
}
