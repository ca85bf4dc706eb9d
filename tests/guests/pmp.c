/* Physical memory protection. No test here fences: a write to a PMP register takes effect by itself. */
#include "runtime/test.h"

#define NAPOT(address, size) (((address) + (size) / 2 - 1) / 4)
#define ALLOWED(address) ({ CHECK_OK(try_load(address)); CHECK_OK(try_store(address, 0)); })
#define DENIED(address) ({ \
    CHECK_TRAP(try_load(address), LOAD_ACCESS, address); \
    CHECK_TRAP(try_store(address, 0), STORE_ACCESS, address); \
})

static void configure(u64 address0, u64 address1, u64 configuration) {
    AS(MACHINE, csr_write(pmpaddr0, address0); csr_write(pmpaddr1, address1); csr_write(pmpcfg0, configuration));
}

TEST(with_every_entry_off_s_mode_cannot_fetch, IN_M) {
    csr_write(pmpcfg2, 0);
    csr_write(mstatus, MPP(SUPERVISOR));
    CHECK_TRAP(TRY_BETWEEN("csrw mepc, t0; mret", "nop", ""), FETCH_ACCESS, hart->site);
    CHECK_EQ(hart->trap.status & MPP(3), MPP(SUPERVISOR));
}

static void check_permissions(u64 address) {
    static const u8 permissions[] = {PMP_R | PMP_W | PMP_X, PMP_R, PMP_R | PMP_X, 0, PMP_R | PMP_W, PMP_X};
    u64 set = permissions[round_number % 6], granted = hart->mode == MACHINE ? ~0ul : set;
    if (!round_number) write_function(FRAME(0), 1);
    configure(NAPOT(FRAME(0), 2 * PAGE), 0, PMP_NAPOT | set);
    CHECK_EQ(try_load(address + PAGE), granted & PMP_R ? NO_TRAP : LOAD_ACCESS);
    CHECK_EQ(try_store(address + PAGE, 0), granted & PMP_W ? NO_TRAP : STORE_ACCESS);
    CHECK_EQ(TRY("amoadd.d %0, zero, (%1)", "r"(address + PAGE)), granted & PMP_W ? NO_TRAP : STORE_ACCESS);
    CHECK_EQ(try_call(address), granted & PMP_X ? NO_TRAP : FETCH_ACCESS);
}

TEST(an_entry_grants_what_it_says_and_spares_m_mode, IN_ALL) {
    check_permissions(FRAME(0));
}

TEST(an_entry_applies_after_translation, IN_S | PAGED) {
    if (!round_number) REPEAT(2) map(window + i * PAGE, FRAME(i), PTE_DATA | PTE_CODE | PTE_G);
    check_permissions(window);
}

TEST(a_region_may_be_smaller_than_a_page, IN_S | IN_U) {
    u64 start = FRAME(2) + 256;
    if (round_number & 1) configure(start / 4, (start + 64) / 4, PMP_TOR << 8);
    else configure(NAPOT(start, 64), 0, PMP_NAPOT);
    ALLOWED(start - 8);
    DENIED(start);
    ALLOWED(start + 64);
    DENIED(start + 56);

    /* An access that an entry matches only in part fails, whatever the entry allows. */
    configure((start + 4) / 4, 0, PMP_NA4 | PMP_R | PMP_W);
    CHECK_OK(TRY("lw %0, 0(%1); lw %0, 4(%1)", "r"(start)));
    CHECK_EQ(try_load(start), LOAD_ACCESS);
}

TEST(execution_stops_at_a_region_inside_a_page, IN_S | IN_U | FEW) {
    configure(0, 0, 0);
    AT(u32, FRAME(0)) = LI_T1(1);
    write_function(FRAME(0) + 4, 2);
    CHECK_RETURNS(FRAME(0), 2);
    configure((FRAME(0) + 4) / 4, 0, PMP_NA4 | PMP_R);
    REPEAT(HOT) {
        CHECK_TRAP_AT(try_call(FRAME(0)), FETCH_ACCESS, FRAME(0) + 4, FRAME(0) + 4);
        CHECK_EQ(hart->result, 1);
        CHECK_OK(try_call(FRAME(0) + 8));
    }
}

TEST(the_lowest_entry_wins, IN_S | IN_U) {
    configure(NAPOT(FRAME(2), 8), NAPOT(FRAME(2), PAGE), PMP_NAPOT << 8 | PMP_NAPOT | PMP_R | PMP_W);
    ALLOWED(FRAME(2));
    DENIED(FRAME(2) + 8);
}

TEST(writing_only_an_address_moves_a_region, IN_S | IN_U) {
    if (!round_number) configure(0, 0, PMP_NAPOT);
    u64 n = round_number & 1;
    AS(MACHINE, csr_write(pmpaddr0, NAPOT(FRAME(2 + n), PAGE)));
    DENIED(FRAME(2 + n));
    ALLOWED(FRAME(3 - n));
}

TEST(a_page_walk_is_checked, IN_S | PAGED) {
    configure(0, 0, 0);
    map(window, FRAME(2), PTE_V | PTE_R | PTE_W | PTE_A);
    u64 table = (u64)entry(window, 0);
    configure(NAPOT(table, PAGE), 0, PMP_NAPOT);
    DENIED(window);
    /* Setting D is a write to the table. */
    configure(NAPOT(table, PAGE), 0, PMP_NAPOT | PMP_R);
    CHECK_OK(try_load(window));
    CHECK_TRAP(try_store(window, 0), STORE_ACCESS, window);
    CHECK_EQ(AT(u64, table) & PTE_D, 0);
}

TEST(mprv_is_checked_as_mpp, IN_M) {
    configure(NAPOT(FRAME(2), PAGE), 0, PMP_NAPOT);
    CHECK_TRAP(TRY_BETWEEN("ld t1, 0(%1); csrw mstatus, %2", "ld t1, 0(%1)", "csrw mstatus, zero",
                           "r"(FRAME(2)), "r"(MPRV | MPP(SUPERVISOR))), LOAD_ACCESS, FRAME(2));
}

/* This comes last, since only a reset unlocks. */
TEST(a_locked_entry_binds_m_mode_and_cannot_change, IN_M) {
    u64 locked = (PMP_L | PMP_TOR) << 8;
    if (!round_number) {
        REPEAT(HOT) ALLOWED(FRAME(2));
        configure(FRAME(2) / 4, FRAME(3) / 4, locked);
    }
    DENIED(FRAME(2));
    ALLOWED(FRAME(3));
    configure(0, 0, 0);
    CHECK_EQ(csr_read(pmpcfg0), locked);
    CHECK_EQ(csr_read(pmpaddr0), FRAME(2) / 4);
    CHECK_EQ(csr_read(pmpaddr1), FRAME(3) / 4);
}
