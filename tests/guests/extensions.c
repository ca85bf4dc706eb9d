/* The extensions that only `-cpu max` has. */
#include "runtime/test.h"

asm(".option arch, +svinval");

#define PTE_N BIT(63)
#define PBMT(type) ((u64)(type) << 61)

/* Gives a0 after a compressed instruction, which starts with these values in a0 and a1. */
#define ZCB(half, first, second) ({ \
    register u64 a0 asm("a0") = first, a1 asm("a1") = second; \
    asm volatile(".2byte " #half : "+r"(a0) : "r"(a1) : "memory"); \
    a0; \
})

TEST(zcb_arithmetic, IN_M | IN_U) {
    u64 value = OPAQUE(0x1234567887658382);
    CHECK_EQ(ZCB(0x9d61, value, 0), 0x82);               /* c.zext.b */
    CHECK_EQ(ZCB(0x9d65, value, 0), 0xffffffffffffff82); /* c.sext.b */
    CHECK_EQ(ZCB(0x9d69, value, 0), 0x8382);             /* c.zext.h */
    CHECK_EQ(ZCB(0x9d6d, value, 0), 0xffffffffffff8382); /* c.sext.h */
    CHECK_EQ(ZCB(0x9d71, value, 0), 0x87658382);         /* c.zext.w */
    CHECK_EQ(ZCB(0x9d75, value, 0), ~value);             /* c.not */
    CHECK_EQ(ZCB(0x9d4d, value, -3), value * -3);        /* c.mul */
}

TEST(zcb_loads_and_stores, IN_M | IN_U) {
    AT(u64, FRAME(0)) = 0x83828180;
    CHECK_EQ(ZCB(0x81c8, 0, FRAME(0)), 0x81);               /* c.lbu 1 */
    CHECK_EQ(ZCB(0x81a8, 0, FRAME(0)), 0x82);               /* c.lbu 2 */
    CHECK_EQ(ZCB(0x85a8, 0, FRAME(0)), 0x8382);             /* c.lhu 2 */
    CHECK_EQ(ZCB(0x85c8, 0, FRAME(0)), 0xffffffffffff8180); /* c.lh 0 */
    ZCB(0x8da8, 0x112233, FRAME(0));                        /* c.sh 2 */
    ZCB(0x89c8, 0x4455, FRAME(0));                          /* c.sb 1 */
    CHECK_EQ(AT(u64, FRAME(0)), 0x22335580);
}

TEST(sinval_vma_drops_a_page, IN_S | PAGED) {
    REPEAT(2) AT(u64, FRAME(i)) = i;
    *entry(window, 0) = PTE(FRAME(round_number & 1), PTE_DATA);
    CHECK_RESULT(TRY("sfence.w.inval; sinval.vma %1, zero; sfence.inval.ir; ld %0, 0(%1)", "r"(window)),
                 round_number & 1);
}

TEST(tvm_traps_sinval_vma_but_not_its_fences, IN_ALL) {
    u64 tvm = round_number & 1;
    AS(MACHINE, csr_write(mstatus, tvm * TVM));
    CHECK_ILLEGAL_IF(hart->mode == USER || (hart->mode == SUPERVISOR && tvm), "sinval.vma zero, zero");
    CHECK_ILLEGAL_IF(hart->mode == USER, "sfence.w.inval");
    CHECK_ILLEGAL_IF(hart->mode == USER, "sfence.inval.ir");
}

TEST(a_64_kib_page_takes_four_bits_from_the_address, IN_S | IN_U | PAGED) {
    u64 piece = round_number % 16, address = window + piece * PAGE, flags = PTE_N | PTE_V | PTE_R | PTE_W | PTE_X;
    write_function(FRAME(16 + piece), round_number);
    map(address, FRAME(16 + 8), flags);
    CHECK_RESULT(try_call(address), round_number);
    CHECK_OK(try_store(address + 8, round_number));
    CHECK_EQ(AT(u64, FRAME(16 + piece) + 8), round_number);
    CHECK_EQ(*entry(address, 0) & ~PTE_U, PTE(FRAME(16 + 8), flags | PTE_A | PTE_D));
}

TEST(other_uses_of_the_n_bit_fault, IN_S | PAGED) {
    u64 low = round_number % 16;
    map(window, FRAME(low), PTE_N | PTE_DATA);
    CHECK_EQ(try_load(window), low == 8 ? NO_TRAP : LOAD_PAGE);
    map_at_level(1, window + 512 * PAGE, FRAME(8 * (round_number & 1)), PTE_N | PTE_DATA);
    CHECK_EQ(try_load(window + 512 * PAGE), LOAD_PAGE);
}

TEST(a_memory_type_needs_pbmte, IN_S | PAGED) {
    u64 type = round_number % 4, enabled = round_number / 4 % 2;
    AS(MACHINE, csr_write(menvcfg, ADUE | enabled * PBMTE));
    AT(u64, FRAME(0)) = round_number;
    map(window, FRAME(0), PBMT(type) | PTE_DATA);
    if (!type || (enabled && type != 3)) CHECK_RESULT(try_load(window), round_number);
    else CHECK_TRAP(try_load(window), LOAD_PAGE, window);
}

TEST(a_pointer_has_no_high_bits_and_a_leaf_no_others, IN_S | PAGED) {
    static const u64 bits[] = {PTE_N, PBMT(1), PBMT(2)};
    map(window, FRAME(0), PBMT(1) | PTE_DATA);
    CHECK_OK(try_load(window));
    *entry(window, 1) ^= bits[round_number % 3];
    asm volatile("sfence.vma" : : : "memory");
    CHECK_EQ(try_load(window), LOAD_PAGE);
    *entry(window, 1) ^= bits[round_number % 3];
    map(window, FRAME(0), PBMT(1) | BIT(54 + round_number % 7) | PTE_DATA);
    CHECK_EQ(try_load(window), LOAD_PAGE);
}
