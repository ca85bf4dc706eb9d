/* The SBI, and the state in which it hands over to a kernel. */
#include "runtime/sbi.h"

enum { HART_START, HART_STOP, HART_STATUS, HART_SUSPEND };
enum { STARTED, STOPPED, SUSPENDED = 4 };
enum { REMOTE_FENCE_I, REMOTE_SFENCE_VMA, REMOTE_SFENCE_VMA_ASID };
enum { CONSOLE_WRITE, CONSOLE_READ, CONSOLE_WRITE_BYTE };

extern char _start[], supervisor_vector[];

static volatile u64 arrived, asked, answered, answer;

void secondary_hart(void (*job)(void)) {
    hart->mode = SUPERVISOR;
    csr_write(stvec, supervisor_vector);
    CHECK_EQ(csr_read(satp), 0);
    CHECK_EQ(csr_read(sstatus) & SIE, 0);
    job();
    sbi(HSM, HART_STOP);
    CHECK(!"hart_stop returned");
}

static void wait_for_state(u64 id, u64 state) {
    WAIT_UNTIL(SBI(HSM, HART_STATUS, id) == state);
}

static void arrive(void) {
    __atomic_fetch_or(&arrived, BIT(hart->id), __ATOMIC_SEQ_CST);
}

static void sleep_until(enum interrupt interrupt) {
    csr_write(sie, BIT(interrupt));
    while (!(csr_read(sip) & BIT(interrupt))) wfi();
}

TEST(the_kernel_gets_a_device_tree_its_traps_and_its_extensions, IN_S) {
    CHECK_EQ(AT(u32, device_tree), 0xedfe0dd0);
    CHECK_OK(TRY("rdcycle %0; rdtime %0; rdinstret %0; csrr %0, stimecmp"));
    CHECK_OK(TRY("cbo.zero (%1); cbo.flush (%1); cbo.inval (%1)", "r"(FRAME(0))));
    CHECK_ILLEGAL("csrr %0, mstatus");
    CHECK_EQ(TRY("ebreak"), BREAKPOINT);
    CHECK_TRAP(try_load(NOWHERE), LOAD_ACCESS, NOWHERE);
    CHECK_TRAP(try_store(NOWHERE, 0), STORE_ACCESS, NOWHERE);
    CHECK_EQ(TRY("amoadd.w zero, zero, (%1)", "r"(FRAME(0) + 1)) & ~1, STORE_MISALIGNED);
    CHECK_TRAP(TRY_BETWEEN("csrw sepc, t0; csrc sstatus, %1; sret", "ecall", "", "r"(SPP | SPIE)), USER_ECALL, 0);
    CHECK_RESULT(TRY("csrw sie, %1; csrrw %0, sie, zero", "r"(0xfff)), BIT(SSI) | BIT(STI) | BIT(SEI));
}

TEST(the_kernel_gets_its_page_faults, IN_S | PAGED) {
    CHECK_TRAP(try_load(window), LOAD_PAGE, window);
    CHECK_TRAP(try_store(window, 0), STORE_PAGE, window);
    CHECK_TRAP_AT(try_call(window), FETCH_PAGE, window, window);
}

TEST(base_lists_the_extensions, IN_S) {
    static const u64 extensions[] = {BASE, TIME, IPI, RFENCE, HSM, SRST, DBCN, LEGACY_PUTCHAR, LEGACY_SHUTDOWN};
    CHECK(SBI(BASE, 0) >> 24 >= 2);
    for (u64 function = 1; function <= 6; function++) SBI(BASE, function);
    CHECK(SBI(BASE, 3, extensions[round_number % 9]));
    CHECK_EQ(SBI(BASE, 3, 0x12345), 0);
    CHECK_ERROR(NOT_SUPPORTED, 0x12345, 0);
    CHECK_ERROR(NOT_SUPPORTED, extensions[round_number % 7], 99);
    /* The arguments of an unknown function are no hart mask. */
    CHECK_ERROR(NOT_SUPPORTED, RFENCE, 99, 1, HARTS);
}

TEST(a_legacy_call_keeps_a1, IN_S) {
    CHECK_EQ(sbi(LEGACY_CLEAR_IPI, 0, 0, round_number).value, round_number);
}

TEST(set_timer_raises_and_clears_the_timer, IN_S) {
    u64 extension = round_number & 1 ? TIME : LEGACY_SET_TIMER, deadline = csr_read(time) + 10 * round_number;
    SBI(extension, 0, deadline);
    sleep_until(STI);
    CHECK(csr_read(time) >= deadline);
    CHECK_TRAP(TRY_BETWEEN("csrsi sstatus, 2", "csrci sstatus, 2", ""), INTERRUPT(STI), 0);
    SBI(extension, 0, -1);
    CHECK_EQ(csr_read(sip), 0);
}

TEST(a_hart_sends_itself_an_ipi, IN_S | PAGED) {
    SBI(IPI, 0, 1, 0);
    sleep_until(SSI);
    csr_clear(sip, BIT(SSI));

    /* The legacy call takes the virtual address of its mask. */
    map(window, FRAME(0), PTE_DATA);
    AT(u64, window) = 1;
    SBI(LEGACY_SEND_IPI, 0, window);
    sleep_until(SSI);
    CHECK_ERROR(1, LEGACY_CLEAR_IPI, 0);
    CHECK_ERROR(0, LEGACY_CLEAR_IPI, 0);
    CHECK_EQ(csr_read(sip), 0);
}

static void wait_for_an_ipi(void) {
    csr_clear(sip, BIT(SSI));
    arrive();
    sleep_until(SSI);
    /* The next start must undo this. */
    csr_write(sie, 0);
    csr_set(sstatus, SIE);
}

TEST(harts_start_take_ipis_and_stop, IN_S | FEW) {
    arrived = 0;
    CHECK_EQ(SBI(HSM, HART_STATUS, 0), STARTED);
    for (u64 id = 1; id < HARTS; id++) {
        CHECK_EQ(SBI(HSM, HART_STATUS, id), STOPPED);
        SBI(HSM, HART_START, id, _start, wait_for_an_ipi);
    }
    WAIT_UNTIL(arrived == 0xe);
    CHECK_ERROR(ALREADY_AVAILABLE, HSM, HART_START, 1, _start, arrive);

    /* The mask is relative to the base, and a base of -1 means all harts. */
    SBI(IPI, 0, 2, 1);
    wait_for_state(2, STOPPED);
    CHECK_EQ(SBI(HSM, HART_STATUS, 1), STARTED);
    CHECK_EQ(SBI(HSM, HART_STATUS, 3), STARTED);
    SBI(IPI, 0, 0, -1);
    for (u64 id = 1; id < HARTS; id++) wait_for_state(id, STOPPED);
    sleep_until(SSI);
    csr_clear(sip, BIT(SSI));
}

TEST(harts_that_do_not_exist_are_refused, IN_S | ONCE) {
    CHECK_ERROR(INVALID_PARAM, HSM, HART_STATUS, HARTS);
    CHECK_ERROR(INVALID_PARAM, HSM, HART_START, HARTS, _start);
    CHECK_ERROR(INVALID_PARAM, HSM, HART_START, BIT(20), _start);
    CHECK_ERROR(INVALID_PARAM, HSM, HART_SUSPEND, 1);
    CHECK_ERROR(INVALID_PARAM, SRST, 0, 3, 0);
}

static void suspend(void) {
    csr_clear(sip, BIT(SSI));
    csr_write(sie, BIT(SSI));
    /* A retentive suspend returns, and the other kind starts again. */
    SBI(HSM, HART_SUSPEND, round_number & 1 ? BIT(31) : 0, _start, arrive);
    CHECK_EQ(round_number & 1, 0);
    arrive();
}

TEST(a_suspended_hart_wakes_on_an_interrupt, IN_S | FEW) {
    arrived = 0;
    SBI(HSM, HART_START, 1, _start, suspend);
    wait_for_state(1, SUSPENDED);
    CHECK_EQ(arrived, 0);
    SBI(IPI, 0, BIT(1), 0);
    wait_for_state(1, STOPPED);
    CHECK_EQ(arrived, BIT(1));
}

static u64 shared_satp;

/* Never fences for itself. */
static void answer_from_the_window(void) {
    csr_write(satp, shared_satp);
    for (u64 question = 1; question <= 8; question++) {
        WAIT_UNTIL(asked == question);
        u64 value = AT(u64, window + PAGE + 8);
        CHECK_RETURNS(window + PAGE, value);
        answer = value;
        fence();
        answered = question;
    }
}

TEST(a_remote_fence_is_done_when_the_call_returns, IN_S | PAGED | ONCE) {
    static const u64 mask = BIT(1);
    shared_satp = csr_read(satp);
    asked = answered = 0;
    SBI(HSM, HART_START, 1, _start, answer_from_the_window);
    for (u64 question = 1; question <= 8; question++) {
        /* The last two change the code and not the mapping. */
        u64 frame = FRAME(question < 6 ? question : 6);
        write_function(frame, question);
        AT(u64, frame + 8) = question;
        *entry(window + PAGE, 0) = PTE(frame, PTE_DATA | PTE_CODE);
        switch (question) {
        case 1: SBI(RFENCE, REMOTE_SFENCE_VMA, mask, 0, 0, 0); break;
        case 2: SBI(RFENCE, REMOTE_SFENCE_VMA, 1, 1, window, 2 * PAGE); break;
        case 3: SBI(RFENCE, REMOTE_SFENCE_VMA, 0, -1, 0, -1); break;
        case 4: SBI(RFENCE, REMOTE_SFENCE_VMA_ASID, mask, 0, window + PAGE, PAGE, 0); break;
        case 5: SBI(LEGACY_SFENCE_VMA, 0, &mask, window + PAGE, PAGE); break;
        case 6: SBI(LEGACY_SFENCE_VMA_ASID, 0, &mask, window + PAGE, PAGE, 0); break;
        case 7: SBI(LEGACY_FENCE_I, 0, &mask); break;
        }
        if (question != 7) SBI(RFENCE, REMOTE_FENCE_I, mask, 0);
        asked = question;
        WAIT_UNTIL(answered == question);
        CHECK_EQ(answer, question);
    }
    wait_for_state(1, STOPPED);
}

static void fence_everyone(void) {
    REPEAT(50) SBI(RFENCE, REMOTE_SFENCE_VMA, 0, -1, 0, -1);
}

TEST(harts_that_fence_each_other_do_not_deadlock, IN_S | ONCE) {
    for (u64 id = 1; id < HARTS; id++) SBI(HSM, HART_START, id, _start, fence_everyone);
    fence_everyone();
    for (u64 id = 1; id < HARTS; id++) wait_for_state(id, STOPPED);
}

/* The harness looks for the line that this prints. */
TEST(the_console_writes, IN_S | ONCE) {
    static const char text[] = "written by the SBI";
    for (u64 written = 0; written < sizeof text - 1;)
        written += SBI(DBCN, CONSOLE_WRITE, sizeof text - 1 - written, text + written, 0);
    SBI(DBCN, CONSOLE_WRITE_BYTE, '!');
    SBI(LEGACY_PUTCHAR, 0, '?');
    print("\n");
    CHECK(sbi(DBCN, CONSOLE_WRITE, 1, text, 1).error < 0);
}

TEST(the_console_reads, IN_S | ONCE) {
    CHECK_ERROR(-1, LEGACY_GETCHAR, 0);
    CHECK_EQ(SBI(DBCN, CONSOLE_READ, 8, FRAME(0), 0), 0);
    request_input(100, 0);
    i64 first;
    WAIT_UNTIL((first = sbi(LEGACY_GETCHAR, 0).error) != -1);
    AT(u8, FRAME(0)) = first;
    for (u64 read = 1; read < 100;) read += SBI(DBCN, CONSOLE_READ, 100 - read, FRAME(0) + read, 0);
    REPEAT(100) CHECK_EQ(AT(u8, FRAME(0) + i), input_byte(i));
}
