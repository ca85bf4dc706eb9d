//! As much of Telnet (RFC 854) as gives a client a raw, 8-bit line with no local echo.

use super::Input;

const IAC: u8 = 255;
const WILL: u8 = 251;
const DO: u8 = 253;
const DONT: u8 = 254;
const BEGIN_SUBNEGOTIATION: u8 = 250;
const END_SUBNEGOTIATION: u8 = 240;
const BREAK: u8 = 243;

const BINARY: u8 = 0;
const ECHO: u8 = 1;
const SUPPRESS_GO_AHEAD: u8 = 3;

pub const GREETING: [u8; 12] = [IAC, WILL, ECHO, IAC, WILL, SUPPRESS_GO_AHEAD, IAC, WILL, BINARY, IAC, DO, BINARY];

pub fn escape(bytes: &[u8]) -> Vec<u8> {
    bytes.split(|&byte| byte == IAC).collect::<Vec<_>>().join(&[IAC, IAC][..])
}

/// Takes the commands out of a stream. None is answered.
#[derive(Clone, Copy, Default)]
pub enum Decoder {
    #[default]
    Data,
    Command,
    Option,
    Parameters,
    CommandInParameters,
}

impl Decoder {
    pub fn decode(&mut self, byte: u8) -> Option<Input> {
        let input;
        (*self, input) = match (*self, byte) {
            (Self::Data, IAC) => (Self::Command, None),
            (Self::Data, _) | (Self::Command, IAC) => (Self::Data, Some(Input::Byte(byte))),
            (Self::Command, BREAK) => (Self::Data, Some(Input::Break)),
            (Self::Command, WILL..=DONT) => (Self::Option, None),
            (Self::Command, BEGIN_SUBNEGOTIATION) => (Self::Parameters, None),
            (Self::Command | Self::Option, _) | (Self::CommandInParameters, END_SUBNEGOTIATION) => (Self::Data, None),
            (Self::Parameters, IAC) => (Self::CommandInParameters, None),
            (Self::Parameters | Self::CommandInParameters, _) => (Self::Parameters, None),
        };
        input
    }
}
