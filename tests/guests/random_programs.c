/* Runs the batch of programs that tests/spike writes over `batch`, and prints a signature of each.
 *
 * A signature covers the registers and trap CSRs at every trap, and all CSRs, page-table entries and data at the end.
 * The structures mirror tests/spike/batch.rs, which also defines the addresses and sizes that this file lacks. */
#include "runtime/test.h"

#define TRAP_LIMIT 24
/* The bits of an address that are the same in all mappings of the arena. */
#define WITHIN_ARENA 0x1fffff
/* PMP entry 0 always covers all RAM below the arena, and the arena too while this file touches it. */
#define NAPOT_RAM(size) ((RAM + (size) / 2 - 1) >> 2)
#define open_arena() csr_write(pmpaddr0, NAPOT_RAM(2 * (ARENA - RAM)))
#define close_arena() csr_write(pmpaddr0, NAPOT_RAM(ARENA - RAM))
/* It holds raw counter values, which differ between simulators. */
#define UNCOMPARED 30

struct poke { u64 address, value; };

struct run {
    u64 x[32], floats, pc, status, satp, medeleg, mideleg, mie, mip, menvcfg, senvcfg, mcounteren, scounteren, fcsr;
    u64 vectored, msip, mtimecmp, pmpcfg[2], pmpaddr[15];
    struct poke entries[ENTRIES];
};

struct program {
    u64 start, size, data;
    struct run runs[RUNS];
    u64 code[];
};

static union {
    char marker[BATCH_BYTES];
    struct {
        u64 count, traced, values[VALUES];
        struct poke tables[TABLE_ENTRIES];
        u64 programs[];
    };
} batch __attribute__((used)) = {"the batch goes here"};

volatile u64 tohost __attribute__((aligned(64))), fromhost __attribute__((aligned(64)));
/* The program's x registers and then its f registers, while it does not run. */
u64 saved[64];

static const struct program *program;
static u64 signature, tracing, traps;

/* `resume` runs the program until its next trap to M-mode, with `saved` in the registers and `status` in mstatus.
 * A vectored interrupt shows its number in x29. A trap to S-mode is passed on by an ecall. */
void resume(u64 status);
void swap_floats(void);
extern char machine_table[], supervisor_table[], supervisor_ecall[];
asm(".macro each op, base, first, numbers:vararg; .irp n, \\numbers; \\op \\first\\n, 8 * \\n(\\base); .endr; .endm\n"
    "\n.macro kept op; each \\op, x30, x, 1,2,3,4,8,9,18,19,20,21,22,23,24,25,26,27; .endm\n"
    "\n.macro guest op; kept \\op; each \\op, x30, x, 5,6,7,10,11,12,13,14,15,16,17,28,29,31; .endm\n"
    ".pushsection .bss; .balign 8; own: .zero 256; .popsection\n"
    ".pushsection .text; .option push; .option norvc\n"
    "resume: lla x30, own; kept sd; mv x30, a0; csrw mscratch, x30; lla x30, saved; guest ld\n"
    "ld x30, 240(x30); csrrw x30, mscratch, x30; csrw mstatus, x30; csrrw x30, mscratch, zero; mret\n"
    ".balign 256; machine_table: .rept 12; addi x29, x29, 1; .endr\n"
    "csrw mscratch, x30; lla x30, saved; guest sd; csrr a0, mscratch; sd a0, 240(x30); lla x30, own; kept ld; ret\n"
    ".balign 256; supervisor_table: .rept 12; addi x29, x29, 1; .endr\n"
    "supervisor_ecall: ecall; sret\n"
    "swap_floats: lla t0, saved + 256\n"
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    "fmv.x.d t1, f\\n; fld f\\n, 8 * \\n(t0); sd t1, 8 * \\n(t0)\n.endr\nret\n"
    ".option pop; .popsection");

static inline u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static NOINLINE void show(const char *name, u64 index, u64 value) {
    print("= ");
    print(name);
    print("[");
    print_number(index, 10);
    print("] 0x");
    print_number(value, 16);
    print("\n");
}

static void note(const char *name, const u64 *values, u64 count) {
    u64 hash = signature;
    for (const u64 *value = values; value < values + count; value++) hash = mix(hash, *value);
    signature = hash;
    if (tracing) REPEAT(count) show(name, i, values[i]);
}

#define NOTE(...) ({ u64 values_[] = {__VA_ARGS__}; note(#__VA_ARGS__, values_, sizeof values_ / 8); })
#define C csr_read

static void note_registers(void) {
    note("x", saved, UNCOMPARED);
    note("x31", saved + 31, 1);
}

/* Notes a trap and smooths over the differences that docs/reliability.md lists. Returns where to go on, or zero. */
static u64 handle(u64 cause, u64 epc, u64 *tval) {
    u64 offset = (epc & WITHIN_ARENA) - program->start, next = epc;
    if ((i64)cause < 0) {
        csr_clear(mie, BIT(cause & 63));
    } else if (cause == FETCH_ACCESS || cause == FETCH_PAGE || offset >= program->size) {
        next = 0;
    } else {
        const u16 *halves = (const u16 *)program->code + offset / 2;
        u32 bits = halves[0] | (u32)halves[1] << 16;
        int reserves = (bits & 0xf800007f) == 0x1000002f, fences = (bits & 0xfa007fff) == 0x12000073;
        next += reserves ? 8 : (bits & 3) == 3 ? 4 : 2;
        if (fences) asm volatile("sfence.vma");
        if ((bits & 0xfff07fff) == 0x0040200f && cause != ILLEGAL) *tval &= -64;
        if ((cause == STORE_ACCESS || cause == STORE_PAGE) && *tval % PAGE == 0) {
            open_arena();
            REPEAT(DATA_PAGES + 2) AT(u64, DATA + i * PAGE - 8) = 0;
            close_arena();
        }
    }
    NOTE(cause, epc, *tval, C(mstatus));
    note_registers();
    return ++traps < TRAP_LIMIT ? next : 0;
}

/* Returns whether the run goes on. */
static int handle_trap(void) {
    u64 epc = C(mepc), next, tval;
    if (C(mcause) == USER_ECALL + SUPERVISOR && epc == (u64)supervisor_ecall) {
        tval = C(stval);
        next = handle(C(scause), C(sepc), &tval);
        csr_write(stval, tval);
        csr_write(sepc, next);
        csr_write(mepc, epc + 4);
    } else {
        tval = C(mtval);
        next = handle(C(mcause), epc, &tval);
        csr_write(mtval, tval);
        csr_write(mepc, next);
    }
    return next != 0;
}

#define SET(csr) csr_write(csr, run->csr)
#define EACH_PMP(f) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15)
#define SET_PMP(n) csr_write(pmpaddr##n, run->pmpaddr[n - 1]);
#define READ_PMP(n) C(pmpaddr##n),

static void perform(const struct run *run) {
    REPEAT(ENTRIES) AT(u64, run->entries[i].address) = run->entries[i].value;
    REPEAT(32) saved[i] = run->x[i], saved[32 + i] = batch.values[run->floats + i];
    swap_floats();
    SET(satp); SET(medeleg); SET(mideleg); SET(mie); SET(mip); SET(menvcfg); SET(senvcfg);
    SET(mcounteren); SET(scounteren); SET(fcsr);
    EACH_PMP(SET_PMP)
    csr_write(pmpcfg0, run->pmpcfg[0]);
    csr_write(pmpcfg2, run->pmpcfg[1]);
    MSIP(0) = run->msip;
    MTIMECMP(0) = run->mtimecmp;
    csr_write(mtvec, machine_table + (run->vectored & 1));
    csr_write(stvec, supervisor_table + (run->vectored >> 1));
    csr_write(mepc, run->pc);
    close_arena();
    asm volatile("sfence.vma" : : : "memory");

    traps = 0;
    resume(run->status);
    while (handle_trap()) resume(C(mstatus));

    csr_write(mstatus, FS(DIRTY));
    open_arena();
    swap_floats();
    note("f", saved + 32, 32);
    NOTE(C(fcsr), C(satp), C(medeleg), C(mideleg), C(mie), C(mip), C(menvcfg), C(senvcfg), C(sscratch));
    NOTE(C(mcounteren), C(scounteren), C(sepc), C(scause), C(stval), C(pmpcfg0), C(pmpcfg2));
    u64 pmpaddr[] = {EACH_PMP(READ_PMP)};
    note("pmpaddr", pmpaddr, 15);
    REPEAT(ENTRIES) NOTE(AT(u64, run->entries[i].address));
}

static void copy(u64 address, const u64 *from, u64 count) {
    for (volatile u64 *to = (u64 *)address, *end = to + count; to < end;) *to++ = *from++;
}

TEST(random_programs, IN_M | ONCE) {
    asm volatile("" : : "r"(&batch) : "memory");
    /* The two reset ROMs differ in length, and a fault can leave a raw count in a register. */
    csr_write(minstret, 0);
    csr_write(mstatus, FS(DIRTY));
    open_arena();
    csr_write(pmpcfg0, PMP_NAPOT | PMP_R | PMP_W | PMP_X);
    REPEAT(TABLE_ENTRIES) AT(u64, batch.tables[i].address) = batch.tables[i].value;
    program = (const struct program *)batch.programs;
    for (u64 number = 0; number < batch.count; number++) {
        /* The word after the code is zero, and so an illegal instruction that ends the run. */
        u64 words = program->size / 8 + 2;
        signature = 0, tracing = number == batch.traced;
        copy(ARENA + program->start, program->code, words);
        copy(DATA, batch.values + program->data, DATA_PAGES * PAGE / 8);
        fence_i();
        REPEAT(RUNS) perform(&program->runs[i]);
        note("data", (const u64 *)DATA, DATA_PAGES * PAGE / 8);
        print("=");
        print_number(signature >> 16, 16);
        print("\n");
        program = (const struct program *)(program->code + words);
    }
    /* Spike has no test finisher. */
    tohost = 1;
    if (C(marchid) != 0) for (;;) continue;
    FINISHER = 0x5555;
    for (;;) wfi();
}
