/* Fails on purpose, to show that the harness would notice. */
#include "runtime/test.h"

TEST(a_wrong_value, IN_U | PAGED) {
    CHECK_EQ(round_number / 100, 0);
}

TEST(an_unexpected_trap, IN_S) {
    AT(u64, NOWHERE) = 0;
}
