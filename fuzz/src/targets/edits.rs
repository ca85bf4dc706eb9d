//! An input as a list of changes to a sound file, for files that are too large, or too well checked, to mutate whole.

use hartwell::state::{self, Value};

const SIZE: usize = 13;

#[derive(Clone, Copy)]
pub struct Edit {
    /// Picks the place, modulo the number of places.
    pub at: usize,
    how: u8,
    operand: u64,
}

pub fn list(input: &[u8]) -> impl Iterator<Item = Edit> {
    input.as_chunks::<SIZE>().0.iter().take(16).map(|&[a, b, c, d, how, ref operand @ ..]| Edit {
        at: u32::from_le_bytes([a, b, c, d]) as usize,
        how,
        operand: u64::from_le_bytes(*operand),
    })
}

/// Lists of edits that change nothing.
pub fn seeds() -> Vec<Vec<u8>> {
    [1, 2, 5].map(|count| vec![0; count * SIZE]).into()
}

impl Edit {
    fn number(self, old: u64) -> u64 {
        let (small, bit) = (self.operand & 0xff, 1 << (self.operand % 64));
        let moved = old.wrapping_add_signed((small as i8).into());
        [moved, self.operand, small, !small, bit, old ^ bit, bit - 1, self.operand >> 32][usize::from(self.how % 8)]
    }

    /// Changes 1, 2, 4 or 8 bytes, in either order, near some that are not zero.
    pub fn change_bytes(self, bytes: &mut [u8]) {
        const BLOCK: usize = 32;
        let pages = bytes.chunks_mut(4096).filter(|page| !state::is_zeros(page));
        let mut used: Vec<_> =
            pages.flat_map(|page| page.chunks_mut(BLOCK)).filter(|it| !state::is_zeros(it)).collect();
        let (index, size) = ((self.at / BLOCK).checked_rem(used.len()), 1 << (self.how >> 3 & 3));
        let Some(field) = index.and_then(|it| used[it].chunks_mut(size).nth(self.at % BLOCK / size)) else { return };
        let reorder = |field: &mut [u8]| (self.how & 32 != 0).then(|| field.reverse());
        reorder(field);
        field.copy_from_slice(&self.number(hartwell::tape::word(field)).to_le_bytes()[..field.len()]);
        reorder(field);
    }

    /// Changes a number, a flag or the length of a list. No text becomes a path that it was not.
    pub fn change_tree(self, root: &mut Value) {
        let mut count = 0;
        walk(root, &mut |_| count += 1);
        let mut left = self.at % count + 1;
        walk(root, &mut |value| {
            left = left.wrapping_sub(1);
            if left == 0 && (self.how, self.operand) != (0, 0) {
                self.change_node(value);
            }
        });
    }

    fn change_node(self, value: &mut Value) {
        let len = |old: usize| self.number(old as u64) as usize % (2 * old + 20);
        match value {
            _ if self.how == u8::MAX => *value = Value::Null,
            Value::Integer(old) => *value = self.number(i128::from(*old) as u64).into(),
            Value::Bool(flag) => *flag ^= true,
            Value::Text(text) => text.push('x'),
            Value::Bytes(bytes) => bytes.resize(len(bytes.len()), 0xff),
            Value::Array(items) => items.resize(len(items.len()), items.last().cloned().unwrap_or(0.into())),
            Value::Map(fields) if !fields.is_empty() => _ = fields.remove(self.operand as usize % fields.len()),
            _ => *value = self.number(0).into(),
        }
    }
}

/// Visits each value before those in it.
pub fn walk(value: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    visit(value);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        Value::Map(fields) => fields.iter_mut().for_each(|(_, field)| walk(field, visit)),
        Value::Tag(_, inner) => walk(inner, visit),
        _ => {}
    }
}
