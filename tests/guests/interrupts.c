/* When interrupts are taken, where they go, and the timers that raise them. */
#include "runtime/test.h"

/* The interrupt comes after the assembly given, and before the next instruction. */
#define CHECK_TAKEN_AFTER(mode, enable, ...) ({ \
    CHECK_TRAP(TRY_BETWEEN(enable, "nop", "", __VA_ARGS__), INTERRUPT(SSI), 0); \
    CHECK_EQ(hart->trap.taken_in, mode); \
})

TEST(enabling_takes_a_pending_interrupt_at_once_in_m_mode, IN_M) {
    CHECK_TAKEN_AFTER(MACHINE, "csrci mstatus, 8; csrsi mip, 2; csrsi mie, 2; csrsi mstatus, 8");
    CHECK_TAKEN_AFTER(MACHINE, "csrsi mie, 2");
    CHECK_TAKEN_AFTER(MACHINE, "csrci mip, 2; csrsi mie, 2; csrsi mip, 2");
    CHECK_TAKEN_AFTER(MACHINE, "csrsi mideleg, 2; csrsi mie, 2; csrci mideleg, 2");
    CHECK_TAKEN_AFTER(MACHINE, "csrw mstatus, %1; csrsi mie, 2; csrw mepc, t0; mret", "r"(MPP(MACHINE) | MPIE));
}

TEST(enabling_takes_a_pending_interrupt_at_once_in_s_mode, IN_S) {
    if (!round_number) AS(MACHINE, csr_write(mideleg, BIT(SSI)));
    CHECK_TAKEN_AFTER(SUPERVISOR, "csrci sstatus, 2; csrsi sip, 2; csrsi sie, 2; csrsi sstatus, 2");
    CHECK_TAKEN_AFTER(SUPERVISOR, "csrci sstatus, 2; csrsi sie, 2; csrrs t1, sstatus, %1", "r"(OPAQUE(SIE)));
    CHECK_TAKEN_AFTER(SUPERVISOR, "csrci sstatus, 2; csrsi sie, 2; csrw sstatus, %1", "r"(OPAQUE(SIE)));
    CHECK_TAKEN_AFTER(SUPERVISOR, "csrsi sie, 2");
    CHECK_TAKEN_AFTER(SUPERVISOR, "csrci sip, 2; csrsi sie, 2; csrsi sip, 2");
    CHECK_TAKEN_AFTER(SUPERVISOR, "csrw sstatus, %1; csrsi sie, 2; csrw sepc, t0; sret", "r"(SPP | SPIE));
    /* A window of one instruction is enough, as in a kernel's idle loop. */
    CHECK_EQ(TRY("csrci sstatus, 2; csrsi sie, 2; csrsi sstatus, 2; csrci sstatus, 2"), INTERRUPT(SSI));
}

TEST(a_lower_mode_cannot_mask_a_higher_one, IN_M) {
    for (u64 delegated = 0; delegated < 2; delegated++) {
        for (enum mode mode = USER; mode <= MACHINE; mode = 2 * mode + 1) {
            csr_write(mstatus, 0);
            csr_write(mideleg, delegated * BIT(SSI));
            csr_write(mip, BIT(SSI));
            csr_write(mie, BIT(SSI));
            hart->interrupts = 0;
            AS(mode, fence());
            CHECK_EQ(hart->interrupts, mode < (delegated ? SUPERVISOR : MACHINE) ? SSI : 0);
        }
    }
    /* Nor is a delegated interrupt ever taken in M-mode. */
    CHECK_OK(TRY("csrs mstatus, %1; nop", "r"(MIE | SIE)));
}

TEST(interrupts_are_taken_in_order_of_priority, IN_M) {
    csr_write(mstatus, 0);
    csr_write(mip, BIT(SSI) | BIT(STI) | BIT(SEI));
    MSIP(0) = 1;
    MTIMECMP(0) = 0;
    csr_write(mie, BIT(SSI) | BIT(STI) | BIT(SEI) | BIT(MSI) | BIT(MTI));
    WAIT_UNTIL(csr_read(mip) == csr_read(mie));
    hart->interrupts = 0;
    csr_set(mstatus, MIE);
    MSIP(0) = 0;
    CHECK_EQ(hart->interrupts, (u64)MSI << 32 | MTI << 24 | SEI << 16 | SSI << 8 | STI);
}

TEST(a_vectored_tvec_spreads_interrupts_but_not_exceptions, IN_M) {
    csr_write(mstatus, 0);
    csr_write(mip, BIT(STI));
    csr_write(mie, BIT(STI));
    /* Gives the number of the slot at which the trap entered. */
#define SLOT(trap) \
    TRY("li %0, 8; lla t2, 1f + 1; csrrw t2, mtvec, t2; " trap "; unimp; .balign 64\n" \
        ".option push; .option norvc; 1: .rept 8; addi %0, %0, -1; .endr; .option pop; csrw mtvec, t2")
    CHECK_RESULT(SLOT("csrsi mstatus, 8"), STI);
    CHECK_RESULT(SLOT("ebreak"), 0);
}

TEST(a_timer_interrupts_a_loop_and_leaves_it_intact, IN_ALL) {
    hart->interrupts = 0;
    MTIMECMP(0) = MTIME + 500;
    AS(MACHINE, csr_set(mstatus, MIE); csr_set(mie, BIT(MTI)));
    u64 a = 0, b = 0;
    asm volatile("1: addi %0, %0, 1; addi %1, %1, 3; ld t0, 0(%2); beqz t0, 1b"
                 : "+r"(a), "+r"(b) : "r"(&hart->interrupts) : "t0", "memory");
    CHECK_EQ(hart->interrupts, MTI);
    CHECK_EQ(b, 3 * a);
    CHECK(MTIME >= MTIMECMP(0));
}

/* Only the interrupt, which goes straight to the end, gets out of the loop. */
#define CHECK_ESCAPES(loop) ({ \
    MTIMECMP(0) = MTIME + 5000; \
    CHECK_RESULT(TRY("lla t2, 2f; csrrw t2, mtvec, t2; lla t1, 1f; csrsi mstatus, 8; 1: " loop "\n" \
                     ".balign 4; 2: csrw mtvec, t2; csrr %0, mcause"), INTERRUPT(MTI)); \
})

TEST(a_timer_interrupts_an_endless_loop_of_any_shape, IN_M | FEW) {
    csr_write(mie, BIT(MTI));
    CHECK_ESCAPES("j 1b");
    CHECK_ESCAPES("beqz zero, 1b");
    CHECK_ESCAPES("jr t1");
    CHECK_ESCAPES("jal 1b");
    CHECK_ESCAPES("mv ra, t1; ret");
    CHECK_ESCAPES("j 3f; .skip 4096; 3: j 1b");
}

TEST(wfi_wakes_with_interrupts_off_globally, IN_M) {
    csr_write(mie, BIT(MTI));
    /* The deadline sweeps across the moment at which the hart goes to sleep. */
    MTIMECMP(0) = MTIME + round_number;
    while (!(csr_read(mip) & BIT(MTI))) CHECK_OK(TRY("wfi"));
    CHECK_OK(TRY("wfi"));

    csr_write(mideleg, BIT(SSI));
    csr_write(mie, BIT(SSI));
    CHECK_OK(TRY("csrsi mip, 2; wfi; csrci mip, 2"));
}

TEST(an_interrupt_returns_past_its_wfi, IN_M) {
    csr_write(mie, BIT(MTI));
    MTIMECMP(0) = MTIME + 100;
    hart->interrupts = 0;
    while (!hart->interrupts) TRY_BETWEEN("wfi; csrsi mstatus, 8", "csrci mstatus, 8", "");
    CHECK_TRAP(hart->trap.cause, INTERRUPT(MTI), 0);
}

TEST(mip_follows_the_clint_and_ignores_writes, IN_M) {
    MSIP(0) = 1;
    MTIMECMP(0) = 0;
    csr_write(mip, 0);
    CHECK_EQ(csr_read(mip), BIT(MSI) | BIT(MTI));
    MSIP(0) = 0;
    MTIMECMP(0) = -1;
    csr_write(mip, BIT(MSI) | BIT(MTI) | BIT(MEI));
    CHECK_EQ(csr_read(mip), 0);
}

TEST(time_is_mtime, IN_ALL) {
    u64 before = MTIME, time = csr_read(time), after = MTIME;
    CHECK(before <= time && time <= after);
}

TEST(stimecmp_needs_stce_and_tm, IN_ALL) {
    u64 stce = round_number & 1, tm = round_number & 2;
    AS(MACHINE, csr_write(menvcfg, stce * STCE); csr_write(mcounteren, tm));
    CHECK_ILLEGAL_IF(hart->mode == USER || (hart->mode == SUPERVISOR && !(stce && tm)), "csrr %0, stimecmp");
}

TEST(stimecmp_raises_the_supervisor_timer, IN_S) {
    if (!round_number) AS(MACHINE, csr_set(menvcfg, STCE); csr_write(mideleg, BIT(STI)));
    csr_write(stimecmp, -1);
    CHECK_EQ(csr_read(sip), 0);
    csr_write(sie, BIT(STI));
    u64 deadline = csr_read(time) + round_number;
    csr_write(stimecmp, deadline);
    while (!csr_read(sip)) wfi();
    CHECK(csr_read(time) >= deadline);
    CHECK_TRAP(TRY_BETWEEN("csrsi sstatus, 2", "csrci sstatus, 2", ""), INTERRUPT(STI), 0);
    /* With Sstc on, only stimecmp moves the bit. */
    AS(MACHINE, csr_clear(mip, BIT(STI)));
    CHECK_EQ(csr_read(sip), BIT(STI));
}

TEST(the_farthest_deadlines_never_come, IN_M) {
    static const u64 far[] = {-1, -2, BIT(63), BIT(63) - 1, -1ul / 100 + 1};
    MTIMECMP(0) = 0;
    CHECK(csr_read(mip) & BIT(MTI));
    MTIMECMP(0) = far[round_number % 5];
    CHECK_EQ(csr_read(mip) & BIT(MTI), 0);

    csr_set(menvcfg, STCE);
    csr_write(mie, BIT(MTI) | BIT(STI));
    csr_write(stimecmp, csr_read(time) + 1000);
    while (!(csr_read(mip) & (BIT(MTI) | BIT(STI)))) wfi();
    CHECK_EQ(csr_read(mip), BIT(STI));
    csr_write(stimecmp, far[round_number % 5]);
    CHECK_EQ(csr_read(mip), 0);
}
