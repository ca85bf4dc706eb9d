//! Decoding, compressed expansion and disassembly, against the cross binutils.

use std::process::Command;

use super::Extension::*;
use super::*;

/// What binutils 2.40 knows of our extensions. The rest are checked against examples.
const KNOWN: Extensions = Extensions::ALL.without(&[Zcb, Zfa, Zicond]);
const MARCH: &str = "-march=rv64gc_zba_zbb_zbc_zbs_zicbom_zicboz_zihintpause_zawrs_svinval";

/// What objdump makes of each instruction, with its address.
fn objdump(instructions: &[u32]) -> Vec<(u64, String)> {
    let folder = tempfile::tempdir().unwrap();
    let source: String = instructions.iter().map(|&bits| format!(".insn {}, {bits:#x}\n", length(bits))).collect();
    std::fs::write(folder.path().join("in.s"), source).unwrap();
    let run = |tool: &str, arguments: &[&str]| {
        let output = Command::new(tool).args(arguments).current_dir(&folder).output().expect(tool);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run("riscv64-linux-gnu-as", &[MARCH, "-mpriv-spec=1.12", "in.s"]);
    let listing = run("riscv64-linux-gnu-objdump", &["-dz", "-Mno-aliases", "--no-show-raw-insn", "a.out"]);
    let lines = listing.lines().filter_map(|line| line.split_once(":\t")).map(|(address, text)| {
        // The target of a jump is the only number in hexadecimal without `0x`.
        let text = text.split(" #").next().unwrap().replace('\t', " ");
        let text = text.split_once(" <").map_or(text.clone(), |(jump, _)| {
            let (start, target) = jump.split_at(jump.rfind([' ', ',']).unwrap() + 1);
            format!("{start}0x{target}")
        });
        (u64::from_str_radix(address.trim(), 16).unwrap(), text)
    });
    let lines: Vec<_> = lines.collect();
    assert_eq!(lines.len(), instructions.len());
    lines
}

/// The words of an instruction, with its numbers in one base. Anything undecoded has no words.
fn words(text: &str) -> Vec<String> {
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let words = text.split([' ', ',']).map(|word| number(word).map_or(word.into(), |number| number.to_string()));
    words.filter(|word| !word.is_empty() && !text.starts_with('.')).collect()
}

/// Asserts that `agree` holds of each instruction's bits, our words and objdump's.
fn compare(instructions: &[u32], agree: impl Fn(u32, &[String], &[String]) -> bool) {
    let decoder = Decoder::new(KNOWN);
    let differences = instructions.iter().zip(objdump(instructions)).filter_map(|(&bits, (pc, theirs))| {
        let ours = disassemble(&decoder, bits, pc);
        (!agree(bits, &words(&ours), &words(&theirs))).then(|| format!("{bits:#x}: ours {ours}, objdump's {theirs}"))
    });
    let differences: Vec<_> = differences.collect();
    assert!(differences.is_empty(), "{} differ: {:#?}", differences.len(), &differences[..differences.len().min(40)]);
}

/// Whether objdump decodes the same 32-bit instruction, but for the places where it is stricter or knows more.
fn same_word(bits: u32, ours: &[String], theirs: &[String]) -> bool {
    let (fields, mnemonic) = (fields::Fields(bits), ours.first().map_or("", String::as_str));
    match mnemonic {
        _ if ours == theirs => true,
        // A hart must ignore the fields of a fence that are reserved.
        "fence" | "fence.tso" | "fence.i" if theirs.is_empty() => bits & 0xf00f_8f80 != 0 || mnemonic == "fence.i",
        "fence" if fields.bits(27, 24) == 0 || fields.bits(23, 20) == 0 => theirs[0] == "fence",
        // These never round. objdump wants a mode of zero, and leaves it out.
        "fcvt.d.s" | "fcvt.d.w" | "fcvt.d.wu" => {
            theirs.is_empty() == (fields.bits(14, 12) != 0) && ours.starts_with(theirs)
        }
        _ if ours.last().is_some_and(|rm| rm.starts_with("reserved")) => ours.starts_with(&theirs[..theirs.len() - 1]),
        _ if mnemonic.starts_with("csrr") && CsrName::of(fields.bits(31, 20) as u16).is_none() => {
            [0, 1, 3].iter().all(|&word| ours.get(word) == theirs.get(word))
        }
        // Instructions of older privileged specifications, and of debug mode.
        "" => ["uret", "hret", "dret", "sfence.vm"].contains(&theirs[0].as_str()),
        _ => false,
    }
}

#[test]
fn every_row_reads_its_operands_as_objdump_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut instructions = Vec::new();
    for row in rows(KNOWN) {
        let operands = [0, !0].into_iter().chain((0..32).map(|bit| 1 << bit)).chain((0..100).map(|_| random.u32(..)));
        instructions.extend(operands.map(|operands| row.bits | operands & !row.mask));
    }
    let csrs = CsrName::ALL.iter().flat_map(|csr| csr.first..csr.first + csr.count);
    instructions.extend(csrs.map(|number| u32::from(number) << 20 | 0x2573));
    compare(&instructions, same_word);
}

#[test]
fn words_next_to_a_row_are_legal_only_if_objdump_agrees() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut instructions: Vec<u32> = (0..20_000).map(|_| random.u32(..) | 3).collect();
    for row in rows(KNOWN) {
        instructions.extend((2..32).map(|bit| (row.bits | random.u32(..) & !row.mask) ^ 1 << bit));
    }
    // These low bits start a longer instruction.
    instructions.retain(|bits| bits & 0x1f != 0x1f);
    compare(&instructions, same_word);
}

/// The words of the base instruction that the specification gives for a compressed one.
fn expanded(words: &[String]) -> Vec<&str> {
    let words: Vec<&str> = words.iter().map(|word| word.strip_prefix("c.").unwrap_or(word)).collect();
    match words[..] {
        [] | ["unimp"] => vec![],
        // Reserved, though objdump 2.40 takes it.
        ["addi16sp", _, "0"] => vec![],
        ["nop"] => vec!["addi", "zero", "zero", "0"],
        ["nop", value] => vec!["addi", "zero", "zero", value],
        ["addi4spn", rd, sp, value] => vec!["addi", rd, sp, value],
        ["addi16sp", sp, value] => vec!["addi", sp, sp, value],
        ["li", rd, value] => vec!["addi", rd, "zero", value],
        ["mv", rd, source] => vec!["add", rd, "zero", source],
        ["j", target] => vec!["jal", "zero", target],
        ["jr", base] => vec!["jalr", "zero", base],
        ["jalr", base] => vec!["jalr", "ra", base],
        ["beqz", a, target] => vec!["beq", a, "zero", target],
        ["bnez", a, target] => vec!["bne", a, "zero", target],
        [shift, rd] => vec![shift.strip_suffix("64").unwrap(), rd, rd, "0"],
        [name, data, address] if address.ends_with(')') => vec![name.trim_end_matches("sp"), data, address],
        [name, rd, b] if name != "lui" => vec![name, rd, rd, b],
        _ => words,
    }
}

#[test]
fn every_compressed_instruction_expands_as_objdump_reads_it() {
    let halves: Vec<u32> = (0..1 << 16).filter(|&bits| length(bits) == 2).collect();
    compare(&halves, |_, ours, theirs| match expanded(theirs)[..] {
        ["jalr", link, base] => ours == ["jalr", link, &format!("0({base})")],
        ref theirs => ours == theirs,
    });
}

#[test]
fn extensions_that_binutils_lacks() {
    let decoder = Decoder::new(Extensions::ALL);
    for (bits, text) in [
        (0x0ec5_d533, "czero.eqz a0,a1,a2"),
        (0x0ec5_f533, "czero.nez a0,a1,a2"),
        (0xf218_8553, "fli.d fa0,1.25"),
        (0xf010_8553, "fli.s fa0,min"),
        (0x2ac5_a553, "fminm.d fa0,fa1,fa2"),
        (0x4045_9553, "fround.s fa0,fa1,rtz"),
        (0xa2c5_d553, "fltq.d a0,fa1,fa2"),
        (0xc285_9553, "fcvtmod.w.d a0,fa1,rtz"),
        (0x81c8, "lbu a0,1(a1)"),
        (0x81a8, "lbu a0,2(a1)"),
        (0x85a8, "lhu a0,2(a1)"),
        (0x85c8, "lh a0,0(a1)"),
        (0x89e8, "sb a0,3(a1)"),
        (0x8da8, "sh a0,2(a1)"),
        (0x8dc8, ".2byte 0x8dc8"),
        (0x9d61, "andi a0,a0,255"),
        (0x9d65, "sext.b a0,a0"),
        (0x9d69, "zext.h a0,a0"),
        (0x9d6d, "sext.h a0,a0"),
        (0x9d71, "add.uw a0,a0,zero"),
        (0x9d75, "xori a0,a0,-1"),
        (0x9d79, ".2byte 0x9d79"),
        (0x9d4d, "mul a0,a0,a1"),
    ] {
        assert_eq!(disassemble(&decoder, bits, 0), text, "{bits:#x}");
    }
}

#[test]
fn an_instruction_is_illegal_without_each_thing_that_it_needs() {
    for (bits, needs) in [
        (0x02c5_8533, &[&[M, Zmmul][..]][..]),   // mul
        (0x02c5_c533, &[&[M]]),                  // div
        (0x00c5_a52f, &[&[A, Zaamo]]),           // amoadd.w
        (0x1005_a52f, &[&[A, Zalrsc]]),          // lr.w
        (0x1020_0073, &[&[S]]),                  // sret
        (0x1400_2573, &[&[S], &[Zicsr]]),        // csrr sscratch
        (0x3b00_2573, &[&[Pmp], &[Zicsr]]),      // csrr pmpaddr0
        (0x1600_0073, &[&[Svinval]]),            // sinval.vma
        (0xf218_8553, &[&[D], &[Zfa]]),          // fli.d
        (0x0505, &[&[C, Zca]]),                  // c.addi
        (0x2188, &[&[C, Zca], &[C, Zcd], &[D]]), // c.fld
        (0x9d4d, &[&[C, Zca], &[Zcb], &[M, Zmmul]]),
        (0x9d71, &[&[C, Zca], &[Zcb], &[Zba]]),
    ] {
        let is_legal = |extensions| Decoder::new(extensions).decode(bits) != Op::Illegal;
        for any_of in needs {
            let lacking = Extensions::ALL.without(any_of);
            assert!(!is_legal(lacking), "{bits:#x} without {any_of:?}");
            assert!(any_of.iter().all(|&one| is_legal(lacking.with(&[one]))), "{bits:#x} with one of {any_of:?}");
        }
    }
}

#[test]
fn only_hints_overlap_other_rows() {
    let rows: Vec<_> = rows(Extensions::ALL).collect();
    let mut overlaps = Vec::new();
    for (index, a) in rows.iter().enumerate() {
        let later = rows[index + 1..].iter().filter(|b| (a.bits ^ b.bits) & a.mask & b.mask == 0);
        overlaps.extend(later.map(|b| (a.mnemonic, b.mnemonic)));
    }
    assert_eq!(overlaps, [("pause", "fence"), ("fence.tso", "fence")]);
}
