//! A breakpoint's condition, in gdb's agent bytecode. To evaluate it here saves a stop for each hit that fails it.

use super::arch::Number;
use super::packet;
use crate::bus::VirtAddr;
use crate::cpu::{Hart, Register};

/// The bytecode can jump backwards.
const MOST_OPERATIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition(Vec<u8>);

/// What a condition can look at.
trait Subject {
    fn register(&mut self, number: usize) -> Option<u64>;
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool;
}

impl Subject for Hart {
    fn register(&mut self, number: usize) -> Option<u64> {
        self.register(Number::register(number)?)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.space().read(VirtAddr(address), bytes) == bytes.len()
    }
}

impl Condition {
    /// Reads what follows the kind in a `Z` packet: `X`, a length, a comma and the code, any number of times.
    pub fn parse_list(list: &[u8]) -> Option<Vec<Self>> {
        let items = list.split(|byte| b"X;".contains(byte)).filter(|item| !item.is_empty());
        let parse = |item: &[u8]| {
            let (len, code) = item.split_at(item.iter().position(|&byte| byte == b',')?);
            packet::unhex(&code[1..]).filter(|code| packet::number(len) == Some(code.len() as u64)).map(Self)
        };
        items.map(parse).collect()
    }

    pub fn equality(register: Register, value: u64) -> Self {
        let number = Number::of(register) as u16;
        // reg, const64, equal and end
        Self([&[0x26][..], &number.to_be_bytes(), &[0x25], &value.to_be_bytes(), &[0x13, 0x27]].concat())
    }

    /// One that cannot be evaluated holds, so that gdb gets to try it.
    pub fn holds(&self, hart: &mut Hart) -> bool {
        self.evaluate(hart) != Some(0)
    }

    fn evaluate(&self, subject: &mut impl Subject) -> Option<u64> {
        let (mut stack, mut code) = (Vec::<u64>::with_capacity(8), &self.0[..]);
        for _ in 0..MOST_OPERATIONS {
            let mut take = |len| Some(code.split_off(..len)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)));
            let value = match take(1)? as u8 {
                op @ (0x02..=0x0b | 0x0f..=0x11 | 0x13..=0x15) => {
                    let (b, a) = (stack.pop()?, stack.pop()?);
                    binary(op, a, b)?
                }
                // log_not and bit_not
                0x0e => (stack.pop()? == 0).into(),
                0x12 => !stack.pop()?,
                // ext and zero_ext
                op @ (0x16 | 0x2a) => {
                    let unused = 64 - take(1).filter(|&bits| bits > 0)?.min(64);
                    let high = stack.pop()? << unused;
                    if op == 0x16 { (high as i64 >> unused) as u64 } else { high >> unused }
                }
                // ref8 to ref64
                op @ 0x17..=0x1a => {
                    let mut bytes = [0; 8];
                    subject.read(stack.pop()?, &mut bytes[..1 << (op - 0x17)]).then(|| u64::from_le_bytes(bytes))?
                }
                // if_goto and goto
                op @ (0x20 | 0x21) => {
                    let target = take(2)? as usize;
                    if op == 0x21 || stack.pop()? != 0 {
                        code = self.0.get(target..)?;
                    }
                    continue;
                }
                // const8 to const64
                op @ 0x22..=0x25 => take(1 << (op - 0x22))?,
                // reg, end, dup and pop
                0x26 => subject.register(take(2)? as usize)?,
                0x27 => return stack.pop(),
                0x28 => *stack.last()?,
                0x29 => {
                    stack.pop()?;
                    continue;
                }
                // swap and pick
                0x2b => stack.remove(stack.len().checked_sub(2)?),
                0x32 => *stack.iter().rev().nth(take(1)? as usize)?,
                // rot
                0x33 => {
                    stack.last_chunk_mut::<3>()?.rotate_right(1);
                    continue;
                }
                _ => return None,
            };
            stack.push(value);
        }
        None
    }
}

fn binary(op: u8, a: u64, b: u64) -> Option<u64> {
    let (signed_a, signed_b, distance) = (a as i64, b as i64, u32::try_from(b).ok());
    Some(match op {
        0x02 => a.wrapping_add(b),
        0x03 => a.wrapping_sub(b),
        0x04 => a.wrapping_mul(b),
        0x05 => signed_a.checked_div(signed_b)? as u64,
        0x06 => a.checked_div(b)?,
        0x07 => signed_a.checked_rem(signed_b)? as u64,
        0x08 => a.checked_rem(b)?,
        0x09 => a.checked_shl(distance?)?,
        0x0a => signed_a.checked_shr(distance?)? as u64,
        0x0b => a.checked_shr(distance?)?,
        0x0f => a & b,
        0x10 => a | b,
        0x11 => a ^ b,
        0x13 => (a == b).into(),
        0x14 => (signed_a < signed_b).into(),
        _ => (a < b).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each register holds its number, and each byte of the first page the low bits of its address.
    struct Counting;

    impl Subject for Counting {
        fn register(&mut self, number: usize) -> Option<u64> {
            Some(number as u64)
        }

        fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
            bytes.iter_mut().enumerate().for_each(|(at, byte)| *byte = (address as u8).wrapping_add(at as u8));
            address < 4096
        }
    }

    #[test]
    fn operations_follow_the_manual() {
        for (code, value) in [
            ("26000a 2203 03 27", Some(7)),
            ("22fe 18 1610 27", Some(-2_i64 as u64)),
            ("22f9 1608 2202 05 2a08 27", Some(0xfd)),
            ("22ff 1608 2201 14 22ff 1608 2201 15 0e 0f 27", Some(1)),
            ("2201 200008 2205 27 2206 27", Some(6)),
            ("2200 200008 2205 27 2206 27", Some(5)),
            ("2201 2205 2b 03 27", Some(4)),
            ("2201 2202 2203 33 3202 27", Some(3)),
            ("2201 2202 2203 33 29 27", Some(1)),
            ("231000 17 27", None),
            ("2201 2200 06 27", None),
            ("210000", None),
        ] {
            let code = packet::unhex(code.replace(' ', "").as_bytes()).unwrap();
            assert_eq!(Condition(code.clone()).evaluate(&mut Counting), value, "{code:x?}");
        }
        let equals = |value| Condition::equality(Register::X(4), value).evaluate(&mut Counting);
        assert_eq!([4, 4 << 56].map(equals), [Some(1), Some(0)]);
    }

    #[test]
    fn random_code_ends_and_lists_are_checked() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut code = || [0x22, 1, 0x28, 0x28].into_iter().chain((0..6).map(|_| random.u8(..0x35))).collect();
        assert!((0..20_000).filter_map(|_| Condition(code()).evaluate(&mut Counting)).count() > 100);
        assert_eq!(
            Condition::parse_list(b"X1,27X2,2827"),
            Some(vec![Condition(vec![0x27]), Condition(vec![0x28, 0x27])])
        );
        assert_eq!(Condition::parse_list(b"X2,27"), None);
    }
}
