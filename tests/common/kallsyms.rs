//! Makes the compressed symbol table of a Linux kernel.

/// Every byte is its own token, except that 1 stands for `task`.
pub fn table(symbols: &[(u64, String)], is_old: bool) -> Vec<u8> {
    let (mut names, mut markers, mut tokens, mut index) = (vec![], vec![], vec![], vec![]);
    for (number, (_, name)) in symbols.iter().enumerate() {
        if number % 256 == 0 {
            markers.extend((names.len() as u32).to_le_bytes());
        }
        let packed = format!("D{}", name.replace("task", "\x01"));
        let length = packed.len();
        names.extend(if length < 128 { vec![length as u8] } else { vec![length as u8 | 128, (length >> 7) as u8] });
        names.extend(packed.bytes());
    }
    for token in 0..=255 {
        index.extend((tokens.len() as u16).to_le_bytes());
        tokens.extend(if token <= 1 { b"task\0".to_vec() } else { vec![token, 0] });
    }
    let base = symbols[0].0;
    let offsets = symbols.iter().flat_map(|(address, _)| ((address - base) as u32).to_le_bytes()).collect();
    let mut parts =
        [symbols.len().to_le_bytes().into(), names, markers, tokens, index, offsets, base.to_le_bytes().into()];
    parts.rotate_right(if is_old { 2 } else { 0 });
    parts.iter_mut().for_each(|part| part.resize(part.len().next_multiple_of(8), 0));
    parts.concat()
}
