//! The `-d int` log, in QEMU's format.

use super::Trap;

const EXCEPTIONS: [&str; 16] = [
    "misaligned_fetch",
    "fault_fetch",
    "illegal_instruction",
    "breakpoint",
    "misaligned_load",
    "fault_load",
    "misaligned_store",
    "fault_store",
    "user_ecall",
    "supervisor_ecall",
    "",
    "machine_ecall",
    "exec_page_fault",
    "load_page_fault",
    "",
    "store_page_fault",
];
const INTERRUPTS: [&str; 6] = ["s_software", "m_software", "s_timer", "m_timer", "s_external", "m_external"];

#[inline]
pub(super) fn trap(hart: usize, trap: Trap) {
    if tracing::enabled!(target: "int", tracing::Level::INFO) {
        write(hart, trap);
    }
}

#[cold]
fn write(hart: usize, trap @ Trap { pc, tval, .. }: Trap) {
    let (is_async, code) = (trap.is_interrupt(), (trap.cause & !Trap::INTERRUPT) as usize);
    let name = if is_async { INTERRUPTS.get(code / 2) } else { EXCEPTIONS.get(code) };
    tracing::info!(
        target: "int",
        "riscv_cpu_do_interrupt: hart:{hart}, async:{}, cause:{code:016x}, epc:{pc:#018x}, tval:{tval:#018x}, desc={}",
        u8::from(is_async),
        name.unwrap_or(&"reserved")
    );
}
