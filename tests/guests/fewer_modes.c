/* A hart without S-mode. The harness defines MODES as those that it has. */
#include "runtime/test.h"

enum { HAS_U = (MODES & IN_U) != 0 };

TEST(misa_has_the_modes, IN_M) {
    CHECK_EQ(HAS('S'), 0);
    CHECK_EQ(HAS('U'), HAS_U);
}

TEST(what_belongs_to_a_missing_mode_is_illegal, IN_M) {
    CHECK_ILLEGAL("sret");
    CHECK_ILLEGAL("sfence.vma");
    CHECK_ILLEGAL("csrr %0, sstatus");
    CHECK_ILLEGAL("csrw sscratch, zero");
    CHECK_ILLEGAL("csrr %0, satp");
    CHECK_ILLEGAL("csrr %0, medeleg");
    CHECK_ILLEGAL("csrr %0, mideleg");
    CHECK_ILLEGAL_IF(!HAS_U, "csrr %0, mcounteren");
    CHECK_ILLEGAL_IF(!HAS_U, "csrr %0, menvcfg");
}

TEST(its_fields_are_zero, IN_M) {
    u64 for_user = HAS_U ? MPRV | TW | 2ul << 32 : 0;
    CHECK_RESULT(TRY("csrrw t1, mstatus, %1; csrrw %0, mstatus, t1", "r"(~MIE)),
                 MPIE | MPP(MACHINE) | FS(DIRTY) | SD | for_user);
    CHECK_RESULT(TRY("csrw mie, %1; csrrw %0, mie, zero", "r"(0xfff)), BIT(MSI) | BIT(MTI) | BIT(MEI));
    CHECK_RESULT(TRY("csrw mip, %1; csrr %0, mip", "r"(0xfff)), 0);
}

TEST(mpp_holds_only_modes_that_exist, IN_M) {
    u64 lowest = HAS_U ? USER : MACHINE;
    TRY("ecall");
    CHECK_EQ(csr_read(mstatus) & MPP(3), MPP(lowest));
    csr_write(mstatus, MPP(USER));
    csr_write(mstatus, MPP(SUPERVISOR));
    CHECK_EQ(csr_read(mstatus) & MPP(3), MPP(lowest));
}

TEST(m_mode_alone_decides_what_u_mode_may_do, MODES & IN_U) {
    u64 allowed = round_number & 1;
    AS(MACHINE, csr_write(mcounteren, allowed); csr_write(menvcfg, allowed * CBZE); csr_write(mstatus, !allowed * TW));
    CHECK_ILLEGAL_IF(!allowed, "rdcycle %0");
    CHECK_ILLEGAL_IF(!allowed, "cbo.zero (%1)", "r"(FRAME(0)));
    if (!allowed) CHECK_ILLEGAL("wfi");
}

TEST(u_mode_may_wait, MODES & IN_U) {
    /* The trap goes straight to the end, so it cannot come too early and leave the hart asleep. */
    enter(MACHINE);
    csr_write(mstatus, MPP(USER));
    csr_write(mie, BIT(MTI));
    MTIMECMP(0) = MTIME + 1000;
    CHECK_RESULT(TRY("lla t2, 2f; csrrw t2, mtvec, t2; lla t1, 1f; csrw mepc, t1; mret; 1: wfi; j 1b\n"
                     ".balign 4; 2: csrw mtvec, t2; csrr %0, mcause"), INTERRUPT(MTI));
}

#ifdef NO_PMP
TEST(without_pmp_everything_is_allowed, MODES) {
    CHECK_OK(try_store(FRAME(0), 1));
    AS(MACHINE, CHECK_ILLEGAL("csrr %0, pmpcfg0"); CHECK_ILLEGAL("csrw pmpaddr0, zero"));
}
#endif
