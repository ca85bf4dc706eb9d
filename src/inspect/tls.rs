//! The addresses of thread-local variables, found without the C library's `libthread_db`.

use object::LittleEndian as LE;
use object::elf::{FileHeader64, PT_TLS, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::{Error, Result};

/// How much of glibc's `struct link_map` is searched.
const LINK_MAP_WORDS: u64 = 192;

/// Fills a buffer from the process's memory.
pub type Read<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> Result<()>;

fn word(read: Read, base: u64, index: u64) -> Result<u64> {
    let mut bytes = [0; 8];
    read(base.wrapping_add(index.wrapping_mul(8)), &mut bytes).map(|()| u64::from_le_bytes(bytes))
}

/// Where a thread has its variables of the object that the dynamic linker describes at `link_map`.
/// That is zero in a static program.
pub fn block(read: Read, tp: u64, link_map: u64) -> Result<u64> {
    if tp == 0 {
        return Err(Error::ThreadLocal("the thread has not set up its storage yet"));
    }
    // The executable has no predecessor on the list, and the ABI puts its block right at `tp`.
    if link_map == 0 || word(read, link_map, 4)? == 0 {
        return Ok(tp);
    }
    let module = module_number(read, link_map)?;
    // The vector of blocks has two words for each module, and its length in the entry before the first.
    let vector = word(read, tp.wrapping_sub(16), 0)?;
    if module <= word(read, vector.wrapping_sub(16), 0)?
        && let block = word(read, vector, module.wrapping_mul(2))?
        && ![0, u64::MAX].contains(&block)
    {
        return Ok(block);
    }
    Err(Error::ThreadLocal("the thread has not used this library's variables yet"))
}

/// The number is in the private part of the `link_map`, whose layout varies. But it always comes two words after a
/// copy of the library's TLS header, which can be recognised.
fn module_number(read: Read, link_map: u64) -> Result<u64> {
    let base = word(read, link_map, 0)?;
    let mut start = [0; 4096];
    read(base, &mut start)?;
    let headers = FileHeader64::<LE>::parse(&start[..]).and_then(|header| header.program_headers(LE, &start[..]));
    let tls: Option<&ProgramHeader64<LE>> = headers.unwrap_or_default().iter().find(|it| it.p_type(LE) == PT_TLS);
    let tls = tls.ok_or(Error::ThreadLocal("the library has none"))?;
    let (address, align) = (tls.p_vaddr(LE), tls.p_align(LE));
    let copy = [tls.p_filesz(LE), tls.p_memsz(LE), align, address & align.wrapping_sub(1)];
    let words: Vec<_> = (0..LINK_MAP_WORDS).map_while(|index| word(read, link_map, index).ok()).collect();
    let found = words.windows(6).find(|words| words[..4] == copy).map(|words| words[5]);
    found.ok_or(Error::ThreadLocal("those of libraries can be found only with glibc"))
}
