//! The extensions that a hart can have, their names, and which ones need which.

use serde::{Deserialize, Serialize};

macro_rules! extensions {
    ($($variant:ident $name:literal $([$($need:ident)*])?)*) => {
        /// In the order that an ISA string lists them. Those from `G` on are options that it does not list.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Extension {
            $($variant,)*
        }

        impl Extension {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What a hart with this extension must also implement.
            pub const fn needs(self) -> &'static [Self] {
                match self {
                    $(Self::$variant => &[$($(Self::$need),*)?],)*
                }
            }
        }
    };
}

extensions! {
    I "i" M "m" A "a" F "f" [Zicsr] D "d" [F] C "c" B "b" [Zba Zbb Zbs]
    Zicbom "zicbom" Zicbop "zicbop" Zicboz "zicboz" Zicond "zicond" Zicntr "zicntr" [Zicsr] Zicsr "zicsr"
    Zifencei "zifencei" Zihintntl "zihintntl" Zihintpause "zihintpause" Zihpm "zihpm" [Zicsr]
    Zmmul "zmmul" Zaamo "zaamo" Zalrsc "zalrsc" Zawrs "zawrs" [Zalrsc] Zfa "zfa" [F]
    Zca "zca" Zcb "zcb" [Zca] Zcd "zcd" [Zca D]
    Zba "zba" Zbb "zbb" Zbc "zbc" Zbs "zbs"
    Sstc "sstc" [S] Svade "svade" [S] Svadu "svadu" [S] Svinval "svinval" [S] Svnapot "svnapot" [S]
    Svpbmt "svpbmt" [S] Svvptc "svvptc" [S]
    G "g" [I M A F D Zicsr Zifencei] S "s" [U] U "u" Pmp "pmp" Mmu "mmu"
    Sv39 "sv39" [S Mmu] Sv48 "sv48" [Sv39] Sv57 "sv57" [Sv48]
}

use Extension::*;

impl Extension {
    /// For page tables of three, four and five levels.
    pub const PAGING: [Self; 3] = [Sv39, Sv48, Sv57];
}

/// A set of extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<&'static str>", try_from = "Vec<String>")]
pub struct Extensions(u64);

impl From<Extensions> for Vec<&'static str> {
    fn from(extensions: Extensions) -> Self {
        extensions.iter().map(Extension::name).collect()
    }
}

impl TryFrom<Vec<String>> for Extensions {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        names.iter().try_fold(Self(0), |set, name| {
            let found = Extension::ALL.iter().find(|extension| extension.name() == name);
            found.map(|&extension| set.with(&[extension])).ok_or_else(|| format!("unknown extension '{name}'"))
        })
    }
}

impl Default for Extensions {
    fn default() -> Self {
        Self::RV64
    }
}

impl Extensions {
    pub const ALL: Self = Self::of(Extension::ALL);
    /// Those of the default model.
    pub const RV64: Self = Self::ALL.without(&[B, Zcb, Svade, Svinval, Svnapot, Svpbmt]);

    /// The bytes that one `cbo` instruction covers.
    pub const CACHE_BLOCK: u64 = 64;

    pub const fn of(extensions: &[Extension]) -> Self {
        match extensions {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    pub const fn with(self, extensions: &[Extension]) -> Self {
        Self(self.0 | Self::of(extensions).0)
    }

    pub const fn without(self, extensions: &[Extension]) -> Self {
        Self(self.0 & !Self::of(extensions).0)
    }

    /// Whether the hart implements an extension, under its own name or as part of a larger one.
    #[inline]
    pub const fn has(self, extension: Extension) -> bool {
        self.lists(extension) || self.has_whole_of(extension)
    }

    #[inline]
    pub const fn lists(self, extension: Extension) -> bool {
        self.0 & 1 << extension as u32 != 0
    }

    /// Whether the hart has a single-letter extension that `part` was split from.
    #[inline]
    pub const fn has_whole_of(self, part: Extension) -> bool {
        match part {
            Zmmul => self.lists(M),
            Zaamo | Zalrsc => self.lists(A),
            Zca => self.lists(C),
            Zcd => self.lists(C) && self.lists(D),
            _ => false,
        }
    }

    /// What the address of an instruction must be a multiple of.
    #[inline]
    pub const fn instruction_alignment(self) -> u64 {
        if self.has(Zca) { 2 } else { 4 }
    }

    pub fn iter(self) -> impl Iterator<Item = Extension> {
        Extension::ALL.iter().copied().filter(move |&extension| self.lists(extension))
    }

    /// The names that belong in an ISA string.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().filter(|&extension| extension < G).map(Extension::name)
    }

    /// As in `rv64imafdc_zicbom_zicboz`.
    pub fn isa_string(self) -> String {
        self.names().fold("rv64".into(), |text, name| text + if name.len() > 1 { "_" } else { "" } + name)
    }

    /// The single-letter extensions and the modes, as `misa` shows them.
    pub fn letters(self) -> u64 {
        let letters = self.without(&[G]).iter().map(Extension::name).filter(|name| name.len() == 1);
        letters.map(|name| 1 << (name.as_bytes()[0] - b'a')).sum()
    }

    /// The name of the deepest paging mode, as in a device tree's `mmu-type`.
    pub fn mmu_type(self) -> &'static str {
        Extension::PAGING.into_iter().rfind(|&mode| self.has(mode)).map_or("none", Extension::name)
    }
}
