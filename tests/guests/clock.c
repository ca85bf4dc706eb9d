/* mtime keeps the host's time. The guest knows how long the host waited at least, and the host how long the guest ran
 * at most, so neither bound depends on the host's load. */
#include "runtime/tree.h"

TEST(the_device_tree_gives_the_frequency, IN_M | ONCE) {
    CHECK_EQ(big_endian_word(property("timebase-frequency")), TICKS_PER_SECOND);
}

TEST(a_second_passes_whether_busy_or_asleep, IN_M | ONCE) {
    PLIC_PRIORITY(UART_SOURCE) = 1;
    PLIC_ENABLE(0) = BIT(UART_SOURCE);
    csr_write(mie, BIT(MEI));
    u64 first = MTIME;
    for (u64 sleeps = 0; sleeps < 2; sleeps++) {
        u64 start = MTIME;
        UART(IER) = sleeps * IER_RECEIVE;
        request_input(1, 1000);
        while (!(UART(LSR) & LSR_DATA_READY))
            if (sleeps) wfi();
        CHECK(MTIME - start > TICKS_PER_SECOND / 100 * 99);
        CHECK_EQ(UART(RBR), input_byte(0));
    }
    print("ticks ");
    print_number(MTIME - first, 10);
    print("\n");
}
