/* Runs a program's tests, reports on them, and hands out work to the other harts. */
#include "test.h"

extern const struct test first_test[], end_of_tests[];
extern char machine_vector[], supervisor_vector[];

u64 round_number, device_tree;

static volatile struct hart harts[HARTS];
static const struct test *test;
static enum mode test_mode;
static void *next_test[5];
static u64 failures;

static void print_char(char c) {
    WAIT_UNTIL(UART(LSR) & LSR_THR_EMPTY);
    UART(THR) = c;
}

void print(const char *text) {
    while (*text) print_char(*text++);
}

void print_number(u64 number, u64 base) {
    if (number >= base) print_number(number / base, base);
    print_char("0123456789abcdef"[number % base]);
}

static void print_field(const char *label, u64 number, u64 base) {
    print(label);
    print_number(number, base);
}

void request_input(u64 count, u64 delay_in_milliseconds) {
    print_field("send ", count, 10);
    print_field(" ", delay_in_milliseconds, 10);
    print("\n");
}

static _Noreturn void finish(void) {
    print(failures ? "failed\n" : "passed\n");
    FINISHER = failures ? 1 << 16 | 0x3333 : 0x5555;
    for (;;) wfi();
}

#ifdef ON_SBI

static void reset_state(void) {
    hart->mode = SUPERVISOR;
    csr_write(stvec, supervisor_vector);
    csr_clear(sstatus, SIE);
    csr_write(sie, 0);
    csr_write(satp, 0);
}

/* The program defines what a hart does after sbi_hart_start. */
_Noreturn void secondary_hart(u64 argument);

#else

static u64 menvcfg_at_reset, menvcfg_is_saved;
/* Harts that have yet to wake. Nobody starts a job until all have, so jobs overlap and may send IPIs of their own. */
static volatile u64 waking;

static void reset_state(void) {
    hart->mode = MACHINE;
    csr_write(mtvec, machine_vector);
    csr_write(mstatus, FS(INITIAL));
    csr_write(mie, 0);
    csr_write(mip, 0);
    MTIMECMP(hart->id) = -1;
#ifndef NO_PMP
    /* The last PMP entry allows everything, which leaves the first eight to the tests. */
    csr_write(pmpcfg0, 0);
    csr_write(pmpaddr15, -1);
    csr_write(pmpcfg2, (u64)(PMP_NAPOT | PMP_R | PMP_W | PMP_X) << 56);
#endif
    if (!HAS('U')) return;
    csr_write(mcounteren, 7);
    /* Some tests need a menvcfg that has never been written. */
    if (!menvcfg_is_saved++) menvcfg_at_reset = csr_read(menvcfg);
    if (csr_read(menvcfg) != menvcfg_at_reset) csr_write(menvcfg, menvcfg_at_reset);
    if (!HAS('S')) return;
    csr_write(stvec, supervisor_vector);
    csr_write(medeleg, 0);
    csr_write(mideleg, 0);
    csr_write(scounteren, 7);
    csr_write(satp, 0);
    asm volatile("sfence.vma" : : : "memory");
}

static _Noreturn void secondary_hart(u64 argument) {
    (void)argument;
    for (;;) {
        csr_write(mie, BIT(MSI));
        while (!MSIP(hart->id)) wfi();
        MSIP(hart->id) = 0;
        fence();
        reset_state();
        __atomic_fetch_sub(&waking, 1, __ATOMIC_SEQ_CST);
        WAIT_UNTIL(!waking);
        hart->job();
        enter(MACHINE);
        fence();
        hart->job = 0;
    }
}

void on_harts(u64 count, void (*job)(void)) {
    waking = count - 1;
    for (u64 id = 1; id < count; id++) {
        harts[id].job = job;
        fence();
        MSIP(id) = 1;
    }
    WAIT_UNTIL(!waking);
    job();
    enter(MACHINE);
    for (u64 id = 1; id < count; id++) WAIT_UNTIL(!harts[id].job);
}

#endif

static void leave_test(void) {
#ifndef ON_SBI
    enter(MACHINE);
#endif
    hart->resume = hart->interrupts = 0;
    reset_state();
}

void fail(const char *file, int line, const char *what, u64 actual, u64 expected) {
    leave_test();
    print(file);
    print_field(":", line, 10);
    print(": ");
    print(what);
    print_field(" is 0x", actual, 16);
    print_field(", not 0x", expected, 16);
    print_field("\n    on hart ", hart->id, 10);
    print(" in mode ");
    print_char("US?M"[test_mode]);
    print_field(", paging levels ", levels, 10);
    print_field(", round ", round_number, 10);
    print_field("; last trap: cause 0x", hart->trap.cause, 16);
    print_field(", epc 0x", hart->trap.epc, 16);
    print_field(", tval 0x", hart->trap.tval, 16);
    print("\n");
    failures++;
    for (u64 id = 0; id < HARTS; id++)
        if (hart->id || harts[id].job) finish();
    __builtin_longjmp(next_test, 1);
}

static void run_variant(u64 depth) {
    forget_address_spaces();
    if (depth) csr_write(satp, new_address_space(depth));
    enter(test_mode);
    u64 rounds = test->variants & ONCE ? 1 : test->variants & FEW ? 4 : HOT;
    for (round_number = 0; round_number < rounds; round_number++) test->body();
    leave_test();
}

static NOINLINE void run_test(void) {
    if (__builtin_setjmp(next_test)) return;
    for (test_mode = USER; test_mode <= MACHINE; test_mode++) {
        if (!(test->variants & BIT(test_mode))) continue;
        if (test->variants & PAGED) REPEAT(3) run_variant(3 + i);
        else run_variant(0);
    }
}

_Noreturn void start(u64 id, u64 argument) {
    hart = &harts[id];
    hart->id = id;
    if (id) secondary_hart(argument);
    device_tree = argument;
    reset_state();
    for (test = first_test; test < end_of_tests; test++) {
        print(test->name);
        print("\n");
        run_test();
    }
    finish();
}
