/* mtime keeps the host's time. The guest knows how long the host waited at least, and the host how long the guest ran
 * at most, so neither bound depends on the host's load. */
#include "runtime/test.h"

static u32 tree_word(u64 offset) {
    u32 word = 0;
    REPEAT(4) word = word << 8 | AT(u8, device_tree + offset + i);
    return word;
}

static int is_at(u64 address, const char *text) {
    do if (AT(char, address++) != *text) return 0;
    while (*text++);
    return 1;
}

TEST(the_device_tree_gives_the_frequency, IN_M | ONCE) {
    enum { PROPERTY = 3 };
    CHECK_EQ(tree_word(0), 0xd00dfeed);
    u64 at = tree_word(8), end = at + tree_word(36), names = device_tree + tree_word(12);
    while (tree_word(at) != PROPERTY || tree_word(at + 4) != 4 || tree_word(at + 8) >= tree_word(32)
           || !is_at(names + tree_word(at + 8), "timebase-frequency"))
        CHECK((at += 4) < end);
    CHECK_EQ(tree_word(at + 12), TICKS_PER_SECOND);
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
