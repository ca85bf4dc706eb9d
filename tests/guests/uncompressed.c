/* Without compressed instructions, a jump to an address that is not a multiple of four traps. */
#include "runtime/test.h"

TEST(an_indirect_jump_traps_before_it_links, IN_ALL) {
    u64 offset = round_number % 4;
    u64 cause = TRY_BETWEEN("add t1, t0, %1", "jalr %0, 8(t1); unimp", "", "r"(offset));
    if (offset & 2) CHECK_TRAP(cause, FETCH_MISALIGNED, hart->site + 10);
    else CHECK_OK(cause);
    CHECK_EQ(hart->result, offset & 2 ? UNTOUCHED : hart->site + 4);
}

TEST(so_does_a_direct_jump, IN_ALL) {
    CHECK_TRAP(TRY("jal %0, . + 6"), FETCH_MISALIGNED, hart->site + 6);
    CHECK_EQ(hart->result, UNTOUCHED);
}

TEST(a_branch_traps_only_if_taken, IN_ALL) {
    u64 taken = round_number & 1, cause = TRY("bnez %1, . - 2", "r"(taken));
    if (taken) CHECK_TRAP(cause, FETCH_MISALIGNED, hart->site - 2);
    else CHECK_OK(cause);
}

TEST(epc_has_two_zero_bits, IN_M) {
    CHECK_RESULT(TRY("csrwi mepc, 7; csrr %0, mepc"), 4);
    CHECK_RESULT(TRY("csrwi sepc, 7; csrr %0, sepc"), 4);
}
