//! Where the members of C structures lie, whichever format described them.

use rustc_hash::FxHashMap;

/// How deep structures may nest, and how many names a type may have, before the rest is left out.
const DEPTH_LIMIT: u32 = 12;
/// The most types that are looked at for one structure. A malformed file can describe one that holds itself.
const WORK_LIMIT: u32 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: u64,
    pub size: u64,
}

/// What to take from a description that may have a hundred thousand types.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Tags of structures and unions.
    pub records: &'a [&'a str],
    /// Members of enumerations.
    pub constants: &'a [&'a str],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layouts {
    fields: FxHashMap<String, Field>,
    pub(super) constants: FxHashMap<String, u64>,
}

/// A type, with `Id` for the types that it refers to.
pub(super) enum Type<Id> {
    Scalar { size: u64 },
    Alias(Id),
    Array { element: Id, count: u64 },
    Record { size: u64, members: Vec<Member<Id>> },
}

/// A member that is not a bit field.
pub(super) struct Member<Id> {
    /// Empty for an anonymous structure or union.
    pub name: String,
    pub offset: u64,
    pub kind: Id,
}

impl Layouts {
    /// Looks up a path such as `task_struct.thread.sp`. A tag alone gives the whole structure.
    pub fn field(&self, path: &str) -> Option<Field> {
        self.fields.get(path).copied()
    }

    pub fn constant(&self, name: &str) -> Option<u64> {
        self.constants.get(name).copied()
    }

    /// Adds a structure and all that is nested in it, unless the tag is known.
    pub(super) fn add<Id>(&mut self, tag: &str, id: Id, describe: &dyn Fn(Id) -> Option<Type<Id>>) {
        if !self.fields.contains_key(tag) {
            let mut walk = Walk { fields: &mut self.fields, describe, work: WORK_LIMIT };
            if let Some(size) = walk.visit(id, Some((tag, 0)), 0) {
                self.fields.insert(tag.into(), Field { offset: 0, size });
            }
        }
    }

    pub(super) fn has_all(&self, wanted: Wanted) -> bool {
        wanted.records.iter().all(|&tag| self.fields.contains_key(tag))
            && wanted.constants.iter().all(|&name| self.constants.contains_key(name))
    }
}

struct Walk<'a, Id> {
    fields: &'a mut FxHashMap<String, Field>,
    describe: &'a dyn Fn(Id) -> Option<Type<Id>>,
    work: u32,
}

impl<Id> Walk<'_, Id> {
    /// Returns the size of a type. Given its path and offset, it also enters the members.
    fn visit(&mut self, id: Id, place: Option<(&str, u64)>, depth: u32) -> Option<u64> {
        self.work = self.work.checked_sub(1).filter(|_| depth < DEPTH_LIMIT)?;
        match (self.describe)(id)? {
            Type::Scalar { size } => Some(size),
            Type::Alias(id) => self.visit(id, place, depth + 1),
            Type::Array { element, count } => self.visit(element, None, depth + 1)?.checked_mul(count),
            Type::Record { size, members } => {
                let Some((outer, base)) = place else { return Some(size) };
                for Member { name, offset, kind } in members {
                    let offset = base.checked_add(offset)?;
                    let path = if name.is_empty() { outer.into() } else { format!("{outer}.{name}") };
                    if let Some(size) = self.visit(kind, Some((&path, offset)), depth + 1).filter(|_| !name.is_empty())
                    {
                        self.fields.insert(path, Field { offset, size });
                    }
                }
                Some(size)
            }
        }
    }
}
