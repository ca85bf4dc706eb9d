/* Loads, stores, atomics and cache-block operations on one hart. */
#include "runtime/test.h"

#define DATA FRAME(0)
#define WRS_NTO ".4byte 0x00d00073"
#define WRS_STO ".4byte 0x01d00073"

/* This comes first, before any lr or trap. */
TEST(no_reservation_is_not_a_reservation_at_0, IN_M | PAGED) {
    AT(u64, DATA) = 0;
    map(0, DATA, PTE_DATA);
    CHECK_OK(TRY_BETWEEN("csrw mstatus, %1", "sc.d %0, %1, (zero)", "csrw mstatus, zero", "r"(MPRV | MPP(SUPERVISOR))));
    CHECK(hart->result != 0);
    CHECK_EQ(AT(u64, DATA), 0);
}

TEST(loads_extend_and_stores_truncate_at_any_alignment, IN_ALL) {
    /* Some of these cross into the next page. */
    u64 address = DATA + PAGE - round_number % 17;
    try_store(address, 0x8786858483828180);
    CHECK_RESULT(TRY("lb %0, 0(%1)", "r"(address)), 0xffffffffffffff80);
    CHECK_RESULT(TRY("lbu %0, 1(%1)", "r"(address)), 0x81);
    CHECK_RESULT(TRY("lh %0, 0(%1)", "r"(address)), 0xffffffffffff8180);
    CHECK_RESULT(TRY("lhu %0, 2(%1)", "r"(address)), 0x8382);
    CHECK_RESULT(TRY("lw %0, 0(%1)", "r"(address)), 0xffffffff83828180);
    CHECK_RESULT(TRY("lwu %0, -2044(%1)", "r"(address + 2048)), 0x87868584);
    CHECK_RESULT(TRY("sb %2, 0(%1); ld %0, 0(%1)", "r"(address), "r"(0x1111111111111111)), 0x8786858483828111);
    CHECK_RESULT(TRY("sh %2, 1(%1); ld %0, 0(%1)", "r"(address), "r"(0x2222222222222222)), 0x8786858483222211);
    CHECK_RESULT(TRY("sw %2, 3(%1); ld %0, 0(%1)", "r"(address), "r"(0x3333333333333333)), 0x8733333333222211);
}

TEST(a_load_may_replace_its_own_base, IN_M) {
    AT(u64, DATA) = FRAME(1);
    AT(u64, DATA + 8) = 1;
    AT(u64, FRAME(1) + 8) = 2;
    CHECK_RESULT(TRY("mv t1, %1; ld t1, 0(t1); ld %0, 8(t1)", "r"(DATA)), 2);
}

/* rd is also the source register, and then also the address register. */
#define CHECK_AMO(instruction, before, operand, loaded, after) REPEAT(2) { \
    AT(u64, DATA) = before; \
    CHECK_RESULT(i ? TRY("mv %0, %2; " instruction " %0, %0, (%1)", "r"(DATA), "r"(OPAQUE(operand))) \
                   : TRY("mv %0, %1; " instruction " %0, %2, (%0)", "r"(DATA), "r"(OPAQUE(operand))), loaded); \
    CHECK_EQ(AT(u64, DATA), after); \
}
/* The upper half of the operand must not matter, and the next word must not change. */
#define CHECK_AMO_W(instruction, before, operand, after) \
    CHECK_AMO(instruction, 0x77ul << 32 | before, 0xa5ul << 56 | operand, (i64)(int)before, 0x77ul << 32 | after)
#define CHECK_AMO_D(instruction, before, operand, after) CHECK_AMO(instruction, before, operand, before, after)

TEST(word_amos, IN_M | IN_U) {
    CHECK_AMO_W("amoadd.w", 0x90000000, 1, 0x90000001);
    CHECK_AMO_W("amoadd.w.aqrl", 0xffffffff, 2, 1);
    CHECK_AMO_W("amoswap.w", 0x80000000, 5, 5);
    CHECK_AMO_W("amoand.w", 0xff00ff00, 0x0ff00ff0, 0x0f000f00);
    CHECK_AMO_W("amoor.w", 0xff00ff00, 0x0ff00ff0, 0xfff0fff0);
    CHECK_AMO_W("amoxor.w", 0xff00ff00, 0x0ff00ff0, 0xf0f0f0f0);
    CHECK_AMO_W("amomin.w", 1, 0x80000000, 0x80000000);
    CHECK_AMO_W("amomin.w", 1, 2, 1);
    CHECK_AMO_W("amomax.w", 0x80000000, 1, 1);
    CHECK_AMO_W("amominu.w", 0x80000000, 1, 1);
    CHECK_AMO_W("amomaxu.w", 1, 0x80000000, 0x80000000);
    CHECK_AMO_W("amomaxu.w", 2, 1, 2);
}

TEST(doubleword_amos, IN_M | IN_U) {
    CHECK_AMO_D("amoadd.d", 0xffffffff, 1, BIT(32));
    CHECK_AMO_D("amoswap.d.aq", BIT(63), 5, 5);
    CHECK_AMO_D("amoand.d", 0xcul << 60, 0xaul << 60, 0x8ul << 60);
    CHECK_AMO_D("amoor.d", 0xcul << 60, 0xaul << 60, 0xeul << 60);
    CHECK_AMO_D("amoxor.d.rl", 0xcul << 60, 0xaul << 60, 0x6ul << 60);
    CHECK_AMO_D("amomin.d", 1, BIT(63), BIT(63));
    CHECK_AMO_D("amomax.d", BIT(63), 1, 1);
    CHECK_AMO_D("amominu.d", BIT(63), 1, 1);
    CHECK_AMO_D("amomaxu.d", 1, BIT(63), BIT(63));
}

TEST(lr_and_sc_succeed_together, IN_ALL) {
    AT(u64, DATA) = 0x7780000000;
    CHECK_RESULT(TRY("1: lr.w %0, (%1); sc.w t1, %2, (%1); bnez t1, 1b", "r"(DATA), "r"(-2l)), 0xffffffff80000000);
    CHECK_RESULT(TRY("1: lr.d %0, (%1); sc.d t1, zero, (%1); bnez t1, 1b", "r"(DATA)), 0x77fffffffe);
    CHECK_EQ(AT(u64, DATA), 0);
}

/* Memory keeps the value that lr saw, so comparing values alone would let the sc through. */
#define CHECK_SC_FAILS(between, address) ({ \
    AT(u64, DATA) = AT(u64, address) = 0; \
    TRY_BETWEEN("lr.d t1, (%1)", between, "sc.d %0, %1, (%2)", "r"(DATA), "r"(address)); \
    CHECK(hart->result != 0); \
    CHECK_EQ(AT(u64, address), 0); \
})

TEST(sc_fails_without_its_reservation, IN_ALL) {
    CHECK_SC_FAILS("ecall", DATA);
    CHECK_SC_FAILS("sc.d t1, zero, (%1)", DATA);
    CHECK_SC_FAILS("addi t2, %1, 1024; sc.d t1, zero, (t2)", DATA);
    CHECK_SC_FAILS("addi t2, %1, 1024; lr.d t1, (t2)", DATA);
    CHECK_SC_FAILS("nop", DATA + 1024);
}

TEST(sc_fails_after_sret, IN_S) {
    CHECK_SC_FAILS("lla t1, 9f; csrw sepc, t1; li t1, 0x100; csrs sstatus, t1; sret", DATA);
}

TEST(misaligned_atomics_trap, IN_ALL) {
    u64 word = DATA + 1 + round_number % 3, doubleword = DATA + 1 + round_number % 7;
    AT(u64, DATA) = AT(u64, DATA + 8) = 0;
    CHECK_TRAP(TRY("lr.w %0, (%1)", "r"(word)), LOAD_MISALIGNED, word);
    CHECK_TRAP(TRY("lr.d %0, (%1)", "r"(doubleword)), LOAD_MISALIGNED, doubleword);
    CHECK_TRAP(TRY("amoswap.w %0, %1, (%1)", "r"(word)), STORE_MISALIGNED, word);
    CHECK_TRAP(TRY("amoadd.d %0, %1, (%1)", "r"(doubleword)), STORE_MISALIGNED, doubleword);
    CHECK_EQ(hart->result, UNTOUCHED);
    CHECK_EQ(AT(u64, DATA) | AT(u64, DATA + 8), 0);
}

TEST(lr_is_a_load_and_sc_a_store, IN_S | IN_U | PAGED) {
    if (!round_number) map(window, DATA, PTE_DATA & ~PTE_W);
    CHECK_TRAP(TRY_BETWEEN("lr.d t1, (%1)", "sc.d %0, t1, (%1)", "", "r"(window)), STORE_PAGE, window);
    CHECK_TRAP(TRY("lr.d %0, (%1)", "r"(window + PAGE)), LOAD_PAGE, window + PAGE);
}

TEST(wrs_returns_without_a_reservation_or_after_its_timeout, IN_ALL) {
    CHECK_OK(TRY("sc.d t1, zero, (%1); " WRS_NTO "; " WRS_STO, "r"(DATA)));
    CHECK_OK(TRY("lr.d t1, (%1); " WRS_STO, "r"(DATA)));
}

TEST(cbo_zero_clears_exactly_one_block, IN_M) {
    REPEAT(24) AT(u64, DATA + 8 * i) = -1;
    CHECK_OK(TRY("cbo.zero (%1)", "r"(DATA + 64 + round_number % 64)));
    CHECK_OK(TRY("cbo.clean (%1); cbo.flush (%1); cbo.inval (%1)", "r"(DATA)));
    REPEAT(24) CHECK_EQ(AT(u64, DATA + 8 * i), i / 8 == 1 ? 0 : -1);
}

TEST(envcfg_enables_cache_block_operations, IN_ALL) {
    static const u64 settings[] = {0, CBIE, CBCFE, CBZE, CBIE | CBCFE | CBZE};
    u64 machine = settings[round_number % 5], supervisor = settings[round_number / 5 % 5];
    AS(MACHINE, csr_write(menvcfg, machine); csr_write(senvcfg, supervisor));
    u64 enabled = hart->mode == MACHINE ? ~0ul : hart->mode == SUPERVISOR ? machine : machine & supervisor;
    CHECK_ILLEGAL_IF(!(enabled & CBIE), "cbo.inval (%1)", "r"(DATA));
    CHECK_ILLEGAL_IF(!(enabled & CBCFE), "cbo.clean (%1)", "r"(DATA));
    CHECK_ILLEGAL_IF(!(enabled & CBCFE), "cbo.flush (%1)", "r"(DATA));
    CHECK_ILLEGAL_IF(!(enabled & CBZE), "cbo.zero (%1)", "r"(DATA));
}

TEST(cache_block_operations_fault_as_stores_and_prefetches_never, IN_S | PAGED) {
    if (!round_number) AS(MACHINE, csr_set(menvcfg, CBIE | CBCFE | CBZE));
    u64 unmapped = window + PAGE;
    map(window, DATA, PTE_DATA & ~PTE_W);
    CHECK_TRAP(TRY("cbo.zero (%1)", "r"(window)), STORE_PAGE, window);
    CHECK_OK(TRY("cbo.clean (%1); cbo.flush (%1)", "r"(window)));
    CHECK_TRAP(TRY("cbo.flush (%1)", "r"(unmapped)), STORE_PAGE, unmapped);
    CHECK_OK(TRY("prefetch.r 0(%1); prefetch.w 32(%1); prefetch.i 64(%1)", "r"(unmapped)));
    map(window, DATA, PTE_V | PTE_R | PTE_W);
    CHECK_OK(TRY("cbo.zero (%1)", "r"(window)));
    CHECK_EQ(*entry(window, 0), PTE(DATA, PTE_DATA));
}
