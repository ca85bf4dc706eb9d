//! The hash by which a replay notices that it has left its recording. What it covers is part of the file format.

use crate::bus::CHUNK_SIZE;
use crate::machine::processor::Processor;

/// RAM is too large to hash whole, so each stretch of 2^this instructions covers the next chunk of it.
const CHUNK_SHIFT: u32 = 22;

/// Of the harts' registers at position `done`, and of any chunk of RAM that has become due since `began`.
pub fn hash(processors: &[Processor], done: u64, began: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for state in processors.iter().map(|processor| &processor.hart.core.state) {
        let others = [state.pc, state.steps, state.mstatus, state.satp, state.stimecmp, state.mie, state.fflags.into()];
        let traps = [state.supervisor, state.machine].map(|trap| [trap.epc, trap.cause, trap.tval]);
        let words = state.x.iter().chain(&state.f).chain(&others).chain(traps.as_flattened());
        hasher.update(&Vec::from_iter(words.flat_map(|word| word.to_le_bytes())));
    }
    if done >> CHUNK_SHIFT != began >> CHUNK_SHIFT {
        let ram = &processors[0].hart.platform().ram;
        let chunk = (began >> CHUNK_SHIFT) as usize % (ram.size() as usize).div_ceil(CHUNK_SIZE);
        let (address, len) = ram.chunk(chunk);
        let mut bytes = vec![0; len];
        // To read RAM that the guest has not used would cost the host memory.
        if ram.is_in_use(chunk) {
            ram.read(address, &mut bytes).expect("the chunk is in RAM");
        }
        hasher.update(&bytes);
    }
    hasher.finalize()
}
