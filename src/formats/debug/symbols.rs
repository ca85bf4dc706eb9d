//! Names for addresses, and addresses for names.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    /// Zero if unknown. The symbol then reaches to the next one.
    pub size: u64,
    pub global: bool,
}

#[derive(Clone)]
struct Entry {
    name: Range<usize>,
    address: u64,
    size: u64,
    global: bool,
}

/// A symbol table. A kernel's has some 200,000 names, so they share one allocation.
#[derive(Clone, Default)]
pub struct Symbols {
    names: String,
    /// By address, and at one address the best name last.
    entries: Vec<Entry>,
}

impl<'a> FromIterator<Symbol<'a>> for Symbols {
    fn from_iter<I: IntoIterator<Item = Symbol<'a>>>(symbols: I) -> Self {
        let mut table = Self::default();
        for Symbol { name, address, size, global } in symbols {
            // Assemblers leave local labels and marks for the kind of contents.
            if !name.is_empty() && !name.starts_with('$') && !name.starts_with(".L") {
                let start = table.names.len();
                table.names.push_str(name);
                table.entries.push(Entry { name: start..table.names.len(), address, size, global });
            }
        }
        // Linker scripts mark sections with names that start with underscores, where a function starts too.
        let is_plain = |entry: &Entry| !table.names[entry.name.clone()].starts_with('_');
        table.entries.sort_by_key(|entry| (entry.address, entry.size != 0, is_plain(entry), entry.global));
        table
    }
}

impl Symbols {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The symbol that holds an address, and the distance from its start.
    pub fn name(&self, address: u64) -> Option<(&str, u64)> {
        let after = self.entries.partition_point(|entry| entry.address <= address);
        let entry = &self.entries[after.checked_sub(1)?];
        let offset = address - entry.address;
        let inside = if entry.size == 0 { offset == 0 || after < self.entries.len() } else { offset < entry.size };
        inside.then(|| (&self.names[entry.name.clone()], offset))
    }

    /// The address of a name, of a global one if there are several. This searches the whole table.
    pub fn address(&self, name: &str) -> Option<u64> {
        let named = |entry: &&Entry| entry.name.len() == name.len() && &self.names[entry.name.clone()] == name;
        self.entries.iter().filter(named).min_by_key(|entry| !entry.global).map(|entry| entry.address)
    }

    /// The table of the same program, loaded `distance` higher.
    pub fn moved(mut self, distance: u64) -> Self {
        self.entries.iter_mut().for_each(|entry| entry.address = entry.address.wrapping_add(distance));
        self.entries.sort_by_key(|entry| entry.address);
        self
    }
}
