//! The extensions that a hart can have, and their names.

use serde::{Deserialize, Serialize};

macro_rules! extensions {
    ($($variant:ident $name:literal)*) => {
        /// In the order that an ISA string lists them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        }
    };
}

extensions! {
    I "i" M "m" A "a" F "f" D "d" C "c"
    Zicbom "zicbom" Zicbop "zicbop" Zicboz "zicboz" Zicntr "zicntr" Zicond "zicond" Zicsr "zicsr"
    Zifencei "zifencei" Zihintpause "zihintpause" Zihpm "zihpm" Zawrs "zawrs" Zfa "zfa"
    Zba "zba" Zbb "zbb" Zbc "zbc" Zbs "zbs"
    Sstc "sstc" Svadu "svadu" Svvptc "svvptc"
}

/// A set of extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extensions(u64);

impl Default for Extensions {
    fn default() -> Self {
        Self(Extension::ALL.iter().fold(0, |set, &extension| set | 1 << extension as u32))
    }
}

impl Extensions {
    /// The bytes that one `cbo` instruction covers.
    pub const CACHE_BLOCK: u64 = 64;

    pub const fn has(self, extension: Extension) -> bool {
        self.0 & 1 << extension as u32 != 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Extension::ALL.iter().filter(move |&&extension| self.has(extension)).map(|extension| extension.name())
    }

    /// As in `rv64imafdc_zicbom_zicboz`.
    pub fn isa_string(self) -> String {
        self.names().fold("rv64".into(), |text, name| text + if name.len() > 1 { "_" } else { "" } + name)
    }

    /// The single-letter extensions, as `misa` shows them.
    pub fn letters(self) -> u64 {
        self.names().filter(|name| name.len() == 1).map(|name| 1 << (name.as_bytes()[0] - b'a')).sum()
    }
}
