/* The UART and the PLIC. Printing disturbs the UART, so a test asks for its input before it looks. */
#include "runtime/test.h"

enum { M_CONTEXT, S_CONTEXT };
enum { IIR_NONE = 1, IIR_TRANSMIT = 2, IIR_RECEIVE = 4 };

#define UART_BIT BIT(UART_SOURCE)

/* Quiets the UART, and sends its interrupt to one context. */
static void route_to(u64 context) {
    UART(IER) = 0;
    PLIC_PRIORITY(UART_SOURCE) = 1;
    REPEAT(2) {
        PLIC_THRESHOLD(i) = 0;
        PLIC_ENABLE(i) = i == context ? UART_BIT : 0;
    }
    if (PLIC_CLAIM(context)) PLIC_CLAIM(context) = UART_SOURCE;
}

static void sleep_until_external_interrupt(void) {
    csr_write(mie, BIT(MEI));
    while (!(csr_read(mip) & BIT(MEI))) wfi();
}

TEST(a_source_is_pending_until_claimed, IN_M) {
    route_to(M_CONTEXT);
    CHECK_EQ(PLIC_PENDING, 0);
    UART(IER) = IER_TRANSMIT;
    CHECK_EQ(PLIC_PENDING, UART_BIT);
    CHECK_EQ(csr_read(mip), BIT(MEI));
    CHECK_EQ(PLIC_CLAIM(M_CONTEXT), UART_SOURCE);
    CHECK_EQ(PLIC_PENDING, 0);
    CHECK_EQ(csr_read(mip), 0);
    CHECK_EQ(PLIC_CLAIM(M_CONTEXT), 0);
    UART(IER) = 0;
    PLIC_CLAIM(M_CONTEXT) = UART_SOURCE;
}

TEST(a_source_must_be_enabled_and_above_the_threshold, IN_M) {
    route_to(M_CONTEXT);
    UART(IER) = IER_TRANSMIT;
    u64 priority = round_number % 8, threshold = round_number / 8 % 8, enabled = round_number % 3 != 0;
    PLIC_ENABLE(M_CONTEXT) = enabled * UART_BIT;
    PLIC_PRIORITY(UART_SOURCE) = priority;
    PLIC_THRESHOLD(M_CONTEXT) = threshold;
    CHECK_EQ(csr_read(mip), enabled && priority > threshold ? BIT(MEI) : 0);
    /* The threshold holds back the interrupt, but not a claim. */
    CHECK_EQ(PLIC_CLAIM(M_CONTEXT), enabled && priority ? UART_SOURCE : 0);
    PLIC_CLAIM(M_CONTEXT) = UART_SOURCE;
    route_to(M_CONTEXT);
}

TEST(the_external_line_is_read_but_never_written_back, IN_M) {
    route_to(S_CONTEXT);
    UART(IER) = IER_TRANSMIT;
    CHECK_RESULT(TRY("csrrsi %0, mip, 2"), BIT(SEI));
    CHECK_RESULT(TRY("csrrci %0, mip, 2"), BIT(SEI) | BIT(SSI));
    csr_clear(mip, round_number & 1 ? BIT(SEI) : 0);
    CHECK_EQ(csr_read(mip), BIT(SEI));
    CHECK_EQ(PLIC_CLAIM(S_CONTEXT), UART_SOURCE);
    UART(IER) = 0;
    PLIC_CLAIM(S_CONTEXT) = UART_SOURCE;
    CHECK_EQ(csr_read(mip), 0);

    /* Nor does the line's fall clear the software bit. */
    csr_set(mip, BIT(SEI));
    UART(IER) = IER_TRANSMIT;
    route_to(S_CONTEXT);
    CHECK_RESULT(TRY("csrrw %0, mip, zero"), BIT(SEI));
}

TEST(reading_iir_clears_the_transmit_interrupt_even_into_x0, IN_M) {
    UART(IER) = 0;
    CHECK_EQ(UART(IIR) & 15, IIR_NONE);
    UART(IER) = IER_TRANSMIT;
    if (round_number & 1) CHECK_EQ(UART(IIR) & 15, IIR_TRANSMIT);
    else CHECK_OK(TRY("lb zero, 0(%1)", "r"(&UART(IIR))));
    CHECK_EQ(UART(IIR) & 15, IIR_NONE);
}

/* xv6 of 2021 does this. */
TEST(a_transmit_interrupt_that_is_never_cleared_neither_floods_nor_strands_input, IN_M | FEW) {
    route_to(M_CONTEXT);
    UART(IER) = IER_TRANSMIT | IER_RECEIVE;
    request_input(40, 20);
    u64 received = 0, interrupts = 0;
    while (received < 40) {
        sleep_until_external_interrupt();
        CHECK_EQ(PLIC_CLAIM(M_CONTEXT), UART_SOURCE);
        while (UART(LSR) & LSR_DATA_READY) CHECK_EQ(UART(RBR), input_byte(received++));
        PLIC_CLAIM(M_CONTEXT) = UART_SOURCE;
        CHECK(++interrupts < 100);
    }
}

TEST(enabling_the_receive_interrupt_raises_it_for_waiting_input, IN_M) {
    route_to(M_CONTEXT);
    if (!round_number) request_input(1, 0);
    WAIT_UNTIL(UART(LSR) & LSR_DATA_READY);
    CHECK_EQ(PLIC_PENDING, 0);
    UART(IER) = IER_RECEIVE;
    CHECK_EQ(PLIC_PENDING, UART_BIT);
    CHECK_EQ(UART(IIR) & 7, IIR_RECEIVE);
    if (round_number == HOT - 1) CHECK_EQ(UART(RBR), input_byte(0));
}

TEST(a_slow_reader_gets_all_of_a_paste, IN_M | ONCE) {
    route_to(M_CONTEXT);
    UART(FCR) = 1;
    request_input(4000, 0);
    REPEAT(4000) {
        u64 deadline = MTIME + (i % 500 ? 100 : TICKS_PER_SECOND / 100);
        WAIT_UNTIL(MTIME > deadline && UART(LSR) & LSR_DATA_READY);
        CHECK_EQ(UART(RBR), input_byte(i));
    }
    CHECK_EQ(UART(LSR) & LSR_DATA_READY, 0);
}

TEST(a_pasted_megabyte_arrives_by_interrupts, IN_M | ONCE) {
    route_to(M_CONTEXT);
    request_input(1 << 20, 0);
    UART(IER) = IER_RECEIVE;
    for (u64 received = 0; received < 1 << 20;) {
        sleep_until_external_interrupt();
        CHECK_EQ(PLIC_CLAIM(M_CONTEXT), UART_SOURCE);
        while (UART(LSR) & LSR_DATA_READY) CHECK_EQ(UART(RBR), input_byte(received++));
        PLIC_CLAIM(M_CONTEXT) = UART_SOURCE;
    }
}
