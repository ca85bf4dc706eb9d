/* A reset through the finisher keeps RAM, reloads the program, and starts harts and devices anew. */
#include "runtime/test.h"

#define BOOTS AT(u64, FRAME(0))

static volatile u64 loaded = 1;

static void spin_or_reset(void) {
    if (!hart->id) FINISHER = 0x7777;
    for (;;)
        if (hart->id & 1) wfi();
}

TEST(three_reboots, IN_M | ONCE) {
    CHECK_EQ(loaded, 1);
    CHECK_EQ(csr_read(pmpcfg0), 0);
    CHECK_EQ(PLIC_PRIORITY(UART_SOURCE), 0);
    CHECK_EQ(UART(IER), 0);
    if (BOOTS) CHECK_RETURNS(FRAME(1), BOOTS);
    if (BOOTS == 3) return;

    write_function(FRAME(1), ++BOOTS);
    CHECK_RETURNS(FRAME(1), BOOTS);
    loaded = 0;
    csr_write(pmpcfg0, PMP_L | PMP_NA4);
    PLIC_PRIORITY(UART_SOURCE) = 1;
    UART(IER) = IER_RECEIVE;
    on_harts(HARTS, spin_or_reset);
}
