/* The SBI leaves A and D to a kernel that is offered Svade. */
#include "runtime/sbi.h"

void secondary_hart(void) {}

TEST(a_clear_a_bit_faults, IN_S | PAGED) {
    map(window, FRAME(0), PTE_V | PTE_R);
    CHECK_TRAP(try_load(window), LOAD_PAGE, window);
}
