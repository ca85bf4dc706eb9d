/* The counters are exact, and readable only where they are enabled. */
#include "runtime/test.h"

/* How many instructions some code retires. */
#define RETIRED(code, ...) \
    (TRY("rdinstret t3; " code "; rdinstret %0; sub %0, %0, t3; addi %0, %0, -1", __VA_ARGS__), hart->result)

TEST(instret_counts_every_instruction, IN_ALL) {
    u64 n = 1 + round_number % 50;
    CHECK_EQ(RETIRED("c.nop; fence; pause; fence.i; addi zero, t0, 1; fmv.d.x f0, zero; frflags t0"), 7);
    CHECK_EQ(RETIRED("lui t0, 1; addi t0, t0, 1; slli t0, t0, 32; srli t0, t0, 32; auipc t1, 0; ld t1, 0(t1)"), 6);
    CHECK_EQ(RETIRED("mv t0, %1; 1: addi t0, t0, -1; bnez t0, 1b", "r"(n)), 1 + 2 * n);
    CHECK_EQ(RETIRED("andi t0, %1, 1; beqz t0, 1f; nop; nop; nop; 1:", "r"(n)), n & 1 ? 5 : 2);
    CHECK_EQ(RETIRED("jal 1f; j 2f; 1: nop; ret; 2:"), 4);
    CHECK_EQ(RETIRED("nop; ld t0, 0(%1); nop; lr.d t0, (%2); sc.d t0, t0, (%2)", "r"(&MTIME), "r"(FRAME(0))), 5);
}

TEST(instret_counts_a_long_loop, IN_M | FEW) {
    CHECK_EQ(RETIRED("mv t0, %1; 1: nop; addi t0, t0, -1; bnez t0, 1b", "r"(100000)), 300001);
}

/* The same, up to a trap, which goes straight to the second reading. */
#define RETIRED_BEFORE_TRAP(code, ...) \
    (TRY("lla t2, 1f; csrrw t2, mtvec, t2; csrr t3, minstret; " code "; nop; nop; unimp\n" \
         ".balign 4; 1: csrr %0, minstret; csrw mtvec, t2; sub %0, %0, t3; addi %0, %0, -1", __VA_ARGS__), hart->result)

TEST(an_instruction_that_traps_does_not_retire, IN_M) {
    CHECK_EQ(RETIRED_BEFORE_TRAP("nop; ecall"), 1);
    CHECK_EQ(RETIRED_BEFORE_TRAP("nop; ebreak"), 1);
    CHECK_EQ(RETIRED_BEFORE_TRAP("nop; csrw mhartid, zero"), 1);
    CHECK_EQ(RETIRED_BEFORE_TRAP("nop; lui t0, 0x18000; ld t0, 0(t0)"), 2);
    CHECK_EQ(RETIRED_BEFORE_TRAP("nop; jr %1", "r"(NOWHERE)), 2);
    u64 fit = round_number % 4;
    CHECK_EQ(RETIRED_BEFORE_TRAP(".irp at, 0, 8, 16, 24; sd zero, \\at(%1); .endr", "r"(RAM_END - 8 * fit)), fit);
    CHECK_EQ(RETIRED_BEFORE_TRAP("mv t0, %1; 2: ld t1, 0(t0); addi t0, t0, 8; j 2b", "r"(RAM_END - 8 * round_number)),
             1 + 3 * round_number);
}

TEST(the_instruction_before_an_interrupt_retires, IN_M) {
    csr_write(mstatus, 0);
    csr_write(mie, BIT(SSI));
    csr_write(mip, BIT(SSI));
    CHECK_EQ(RETIRED_BEFORE_TRAP("nop; csrsi mstatus, 8"), 2);
}

TEST(a_write_to_minstret_replaces_the_increment, IN_M) {
    CHECK_RESULT(TRY("csrw minstret, %1; csrr %0, minstret", "r"(round_number << 32)), round_number << 32);
    CHECK_RESULT(TRY("csrw minstret, %1; nop; nop; rdinstret %0", "r"(-1l)), 1);
}

TEST(mcountinhibit_stops_counters, IN_M) {
    csr_write(mcountinhibit, 5);
    u64 cycle = csr_read(mcycle), instret = csr_read(minstret);
    REPEAT(10) pause();
    CHECK_EQ(csr_read(mcycle), cycle);
    CHECK_EQ(csr_read(minstret), instret);
    csr_write(mcountinhibit, 0);
    REPEAT(10) pause();
    CHECK(csr_read(mcycle) > cycle);
    CHECK(csr_read(minstret) - instret - 10 < 100);
}

TEST(counteren_opens_each_counter_to_the_next_mode, IN_ALL) {
    u64 machine = round_number % 16, supervisor = round_number / 13;
    AS(MACHINE, csr_write(mcounteren, machine); csr_write(scounteren, supervisor));
    u64 enabled = hart->mode == MACHINE ? ~0ul : hart->mode == SUPERVISOR ? machine : machine & supervisor;
    CHECK_ILLEGAL_IF(!(enabled & 1), "rdcycle %0");
    CHECK_ILLEGAL_IF(!(enabled & 2), "rdtime %0");
    CHECK_ILLEGAL_IF(!(enabled & 4), "rdinstret %0");
    CHECK_ILLEGAL_IF(!(enabled & 8), "csrr %0, hpmcounter3");
}
