/* A kernel that reads commands from its console. Most of them crash it in some way, and the rest only look like that.
 * It needs no runtime. With ON_SBI it starts in S-mode. */
#include "runtime/riscv.h"

#define NOINLINE __attribute__((noipa))

asm(".section .text.start, \"ax\"\n.globl _start\n_start:\n"
#ifndef ON_SBI
    "  bnez a0, park\n"
#endif
    "  lla sp, stacks + 65536\n  li s0, 0\n  call main\n"
    ".balign 4\npark: wfi\n  j park\n"
    ".text\n"
    ".balign 4\nsaves: addi sp, sp, -16\n  sd ra, 0(sp)\n  ld ra, 0(sp)\n  addi sp, sp, 16\n  mret\n"
    ".balign 4\nreturns: mret\n"
    ".balign 4\nspins: j spins\n"
    ".balign 4\nskips: csrr t6, mepc\n  addi t6, t6, 4\n  csrw mepc, t6\n  mret\n"
    ".balign 4\nrearms: li t5, 0x200bff8\n  ld t6, 0(t5)\n  addi t6, t6, 20\n  li t5, 0x2004000\n  sd t6, 0(t5)\n"
    "  li t6, 0\n  mret\n");
void park(void), saves(void), returns(void), spins(void), skips(void), rearms(void);

static void print(const char *text) {
    while (*text) UART(THR) = *text++;
}

static char read_key(void) {
    while (!(UART(LSR) & LSR_DATA_READY)) {}
    return UART(RBR);
}

static NOINLINE void faulty(u64 address) {
    AT(u32, address) = 1; /* the first fault */
}

static NOINLINE void lower(void (*code)(void)) {
    csr_write(mepc, code);
    csr_set(mstatus, MPP(SUPERVISOR));
    asm volatile("mret");
}

static void allow_all(void) {
    csr_write(pmpaddr1, -1);
    csr_write(pmpcfg0, (PMP_NAPOT | PMP_R | PMP_W | PMP_X) << 8);
}

static NOINLINE void kernel(void) {
    faulty(RAM + 0x100000);
    FINISHER = 0x5555;
}

static NOINLINE void turn_paging_on(void) {
    static u64 root[512] __attribute__((aligned(PAGE)));
    root[0] = PTE(0, PTE_V | PTE_R | PTE_W | PTE_A | PTE_D);
    csr_write(stvec, spins);
    csr_write(satp, 8ul << 60 | (u64)root / PAGE);
    asm volatile("sfence.vma");
}

static void unset_mtvec(void) {
    faulty(NOWHERE);
}

static void probe_then_fault(void) {
    asm volatile("lla t0, 1f; csrw mtvec, t0; csrw 0x7c0, zero; .balign 4; 1: csrw mtvec, zero" : : : "t0");
    faulty(NOWHERE);
}

static NOINLINE void pushes(void) {
    asm volatile("li sp, 0; sd ra, -8(sp)");
}

static void bad_sp(void) {
    csr_write(mtvec, saves);
    pushes();
}

static void no_pmp(void) {
    lower(kernel);
}

static void read_only_pmp(void) {
    allow_all();
    csr_write(pmpaddr0, (RAM + 0x100000 + 0x7ff) >> 2);
    csr_set(pmpcfg0, PMP_NAPOT | PMP_R);
    lower(kernel);
}

static void unmapped(void) {
#ifdef ON_SBI
    turn_paging_on();
#endif
    allow_all();
    csr_write(medeleg, BIT(FETCH_PAGE));
    lower(turn_paging_on);
}

static void bad_stvec(void) {
    csr_write(stvec, NOWHERE);
    faulty(NOWHERE + 8);
}

static void same_ecall(void) {
    csr_write(mtvec, returns);
    asm volatile("ecall");
}

static void storm(void) {
    csr_write(mtvec, returns);
    csr_write(mie, BIT(MTI));
    csr_set(mstatus, MIE);
}

static void handler_spins(void) {
    csr_write(mtvec, spins);
    faulty(NOWHERE);
}

static void handler_sleeps(void) {
    csr_write(mtvec, park);
    asm volatile("fmv.d.x f0, zero");
}

static void timer_not_enabled(void) {
    MTIMECMP(0) = MTIME + 1000;
    csr_set(mstatus, MIE);
    for (;;) wfi();
}

static void await_uart(void) {
    PLIC_ENABLE(0) = BIT(UART_SOURCE);
    csr_write(mie, BIT(MEI));
    while (!(UART(LSR) & LSR_DATA_READY)) wfi();
    print("woken\n");
}

static void no_priority(void) {
    UART(IER) = IER_RECEIVE;
    await_uart();
}

static void no_ier(void) {
    PLIC_PRIORITY(UART_SOURCE) = 1;
    await_uart();
}

static void no_ipi(void) {
    csr_write(mie, BIT(MSI));
    while (!MSIP(0)) wfi();
}

/* Healthy */

static void waits_for_input(void) {
    UART(IER) = IER_RECEIVE;
    no_ier();
}

static void halts(void) {
    for (;;) wfi();
}

static NOINLINE void relax(void) {
    wfi();
}

static void halts_in_a_call(void) {
    for (;;) relax();
}

static void spins_for_ever(void) {
    for (;;) {}
}

static void polls_by_ecall(void) {
    csr_write(mtvec, skips);
    for (;;) asm volatile("ecall" : : : "t6");
}

static void scans_memory(void) {
    asm volatile("lla t0, 2f; csrw mtvec, t0; li t1, 1 << 40; 1: lb t0, 0(t1); .balign 4; 2: addi t1, t1, 8; j 1b");
}

static void ticks(void) {
    csr_write(mtvec, rearms);
    csr_write(mie, BIT(MTI));
    csr_set(mstatus, MIE);
    for (;;) wfi();
}

static void sleeps_an_hour(void) {
    MTIMECMP(0) = MTIME + 3600 * TICKS_PER_SECOND;
    csr_write(mie, BIT(MTI));
    wfi();
    print("morning\n");
}

/* For scripts */

static void colours(void) {
    print("\033[1;31mred\033[0m and \033]0;title\007plain\r\nsize 55\r\n<b>&\x01\xc3\xa9\xff\n");
}

static void panics(void) {
    print("Kernel panic - the rest of the message\n");
    halts();
}

static void counts(void) {
    static char text[] = "count 0\n";
    text[6]++;
    print(text);
}

static void names_keys(void) {
    for (char key; (key = read_key()) != '\r';) {
        char text[] = {"0123456789abcdef"[key >> 4], "0123456789abcdef"[key & 15], ' ', 0};
        print(text);
    }
    print("\n");
}

static void exit_3(void) {
    print("bye\n");
    FINISHER = 3 << 16 | 0x3333;
    halts();
}

#define COMMAND(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} commands[] = {
    COMMAND(unset_mtvec), COMMAND(probe_then_fault), COMMAND(bad_sp), COMMAND(no_pmp), COMMAND(read_only_pmp),
    COMMAND(unmapped), COMMAND(bad_stvec), COMMAND(same_ecall), COMMAND(storm), COMMAND(handler_spins),
    COMMAND(handler_sleeps), COMMAND(timer_not_enabled), COMMAND(no_priority), COMMAND(no_ier), COMMAND(no_ipi),
    COMMAND(waits_for_input), COMMAND(halts), COMMAND(halts_in_a_call), COMMAND(spins_for_ever),
    COMMAND(polls_by_ecall), COMMAND(scans_memory), COMMAND(ticks), COMMAND(sleeps_an_hour), COMMAND(colours),
    COMMAND(panics), COMMAND(counts), COMMAND(names_keys), COMMAND(exit_3),
};

static int is_same(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

int main(void) {
    print(GREETING "\n");
    for (;;) {
        char line[64], *end = line;
        print("> ");
        while (end < line + sizeof line - 1 && (*end = read_key()) != '\r') end++;
        *end = 0;
        print("\n");
        for (u64 i = 0; i < sizeof commands / sizeof *commands; i++)
            if (is_same(commands[i].name, line)) commands[i].run(); /* the call */
    }
}
