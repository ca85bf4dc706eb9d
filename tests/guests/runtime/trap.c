/* The trap handlers, and changes of privilege. */
#include "test.h"

/* In a7 at an ebreak, asks to go on in the mode in a0. */
#define ENTER 0x656e746572

void enter(enum mode mode) {
    if (mode == hart->mode) return;
    register u64 a0 asm("a0") = mode, a7 asm("a7") = ENTER;
    asm volatile(".option push; .option norvc; ebreak; .option pop" : : "r"(a0), "r"(a7) : "memory");
}

/* Records a trap. Gives the address at which an exception resumes, or 0 for an interrupt. */
static u64 record(enum mode taken_in, u64 cause, u64 epc, u64 tval, u64 status) {
    hart->trap.cause = cause;
    hart->trap.epc = epc;
    hart->trap.tval = tval;
    hart->trap.status = status;
    hart->trap.taken_in = taken_in;
    if (cause & INTERRUPT(0)) {
        hart->interrupts = hart->interrupts << 8 | (u8)cause;
        return 0;
    }
    u64 resume = hart->resume;
    hart->resume = 0;
    if (!resume) {
        hart->mode = taken_in;
        CHECK_THAT("the cause of an unexpected trap", cause, NO_TRAP);
    }
    return resume;
}

void on_machine_trap(const u64 *x) {
    u64 cause = csr_read(mcause), resume;
    if (cause == BREAKPOINT && x[17] == ENTER && !hart->resume) {
        hart->mode = x[10];
        give_ram_to(hart->mode);
        resume = csr_read(mepc) + 4;
    } else {
        resume = record(MACHINE, cause, csr_read(mepc), csr_read(mtval), csr_read(mstatus));
    }
    if (!resume) {
        csr_clear(mie, BIT((u8)cause));
        return;
    }
    csr_write(mepc, resume);
    csr_write(mstatus, (csr_read(mstatus) & ~MPP(3)) | MPP(hart->mode));
}

void on_supervisor_trap(void) {
    u64 cause = csr_read(scause);
    u64 resume = record(SUPERVISOR, cause, csr_read(sepc), csr_read(stval), csr_read(sstatus));
    if (!resume) {
        csr_clear(sie, BIT((u8)cause));
        return;
    }
    csr_write(sepc, resume);
    csr_write(sstatus, (csr_read(sstatus) & ~SPP) | (hart->mode == USER ? 0 : SPP));
}

u64 try_load(u64 address) {
    return TRY("ld %0, 0(%1)", "r"(address));
}

u64 try_store(u64 address, u64 value) {
    return TRY("sd %2, 0(%1)", "r"(address), "r"(value));
}

u64 try_call(u64 address) {
    return TRY_BETWEEN("mv t1, %0", "jalr %1", "mv %0, t1", "r"(address));
}
