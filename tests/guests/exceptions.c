/* Exceptions are exact, go to the right mode, and guard what each mode may do. */
#include "runtime/test.h"

/* A four-byte instruction may lie at any even address. */
static u32 instruction_at(u64 address) {
    u32 low = AT(u16, address);
    return (low & 3) == 3 ? low | (u32)AT(u16, address + 2) << 16 : low;
}

TEST(ecall_and_ebreak, IN_ALL) {
    CHECK_TRAP(TRY("ecall"), USER_ECALL + hart->mode, 0);
    CHECK_EQ(hart->trap.status & MPP(3), MPP(hart->mode));
    CHECK_EQ(TRY("c.ebreak"), BREAKPOINT);
    CHECK_EQ(hart->trap.epc, hart->site);
    CHECK_EQ(TRY(".4byte 0x00100073"), BREAKPOINT);
    CHECK_EQ(hart->trap.epc, hart->site);
}

#define CHECK_RESERVED(encoding) CHECK_TRAP(TRY(encoding), ILLEGAL, instruction_at(hart->site))

TEST(reserved_encodings_are_illegal, IN_ALL) {
    CHECK_RESERVED(".2byte 0");
    CHECK_RESERVED(".2byte 0x0004");     /* c.addi4spn of 0 */
    CHECK_RESERVED(".2byte 0x6101");     /* c.addi16sp of 0 */
    CHECK_RESERVED(".2byte 0x6281");     /* c.lui of 0 */
    CHECK_RESERVED(".2byte 0x4002");     /* c.lwsp to x0 */
    CHECK_RESERVED(".2byte 0x6002");     /* c.ldsp to x0 */
    CHECK_RESERVED(".2byte 0x2001");     /* c.addiw to x0 */
    CHECK_RESERVED(".2byte 0x8002");     /* c.jr x0 */
    CHECK_RESERVED(".4byte 0x0202929b"); /* slliw by 32 */
    CHECK_RESERVED(".4byte 0x00017283"); /* a load with funct3 7 */
    CHECK_RESERVED(".4byte 0x101122af"); /* lr.w with an rs2 */
    CHECK_RESERVED(".4byte 0x0000000b"); /* custom-0 */
    CHECK_RESERVED("csrr t0, 0x8ff");
}

TEST(a_fault_leaves_earlier_instructions_done_and_later_ones_not, IN_ALL) {
    u64 faults = round_number % 4 == 3, address = faults ? NOWHERE : FRAME(0);
    AT(u64, FRAME(0)) = 7;
    AT(u64, FRAME(1)) = AT(u64, FRAME(1) + 8) = 0;
    /* Each of the first writes is dead unless the load faults. */
    u64 cause = TRY_BETWEEN("li t1, 0x100; li t2, 0x20; li %0, 3; sd t1, 0(%2)",
                            "ld %0, 0(%1); li t1, 0x400; li t2, 0x50; sd t1, 8(%2)",
                            "add %0, %0, t1; add %0, %0, t2", "r"(address), "r"(FRAME(1)));
    if (faults) CHECK_TRAP(cause, LOAD_ACCESS, NOWHERE);
    CHECK_EQ(hart->result, faults ? 0x123 : 0x457);
    CHECK_EQ(AT(u64, FRAME(1)), 0x100);
    CHECK_EQ(AT(u64, FRAME(1) + 8), faults ? 0 : 0x400);
}

#define MOST_REGISTERS "1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

TEST(a_fault_leaves_every_register_exact, IN_ALL) {
    static volatile u64 x[32];
    x[0] = round_number;
    hart->trap.cause = NO_TRAP;
    asm volatile("lla gp, %0; lla t0, 1f; sd t0, 0(tp)\n"
                 ".irp n, " MOST_REGISTERS "; ld x\\n, 0(gp); addi x\\n, x\\n, \\n; .endr\n"
                 "sd zero, -8(zero)\n"
                 ".irp n, " MOST_REGISTERS "; li x\\n, -1; .endr\n"
                 "1: .irp n, " MOST_REGISTERS "; sd x\\n, 8 * \\n(gp); .endr"
                 : : "i"(x)
                 : "ra", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7",
                   "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "memory");
    CHECK_EQ(hart->trap.cause, STORE_ACCESS);
    for (u64 n = 1; n < 32; n = n == 1 ? 5 : n + 1) CHECK_EQ(x[n], round_number + n);
}

TEST(a_foldable_pair_faults_at_its_second_half, IN_ALL) {
    CHECK_TRAP(TRY_BETWEEN("lui %0, 0x18000", "ld %0, 16(%0)", ""), LOAD_ACCESS, NOWHERE + 16);
    CHECK_EQ(hart->result, NOWHERE);
    CHECK_TRAP(TRY_BETWEEN("auipc %0, 0x10000", "lw %0, 0(%0)", ""), LOAD_ACCESS, hart->site - 4 + 0x10000000);
    CHECK_EQ(hart->result, hart->site - 4 + 0x10000000);
    CHECK_TRAP(TRY_BETWEEN("lui %0, 0x18000", "sw zero, -4(%0)", ""), STORE_ACCESS, NOWHERE - 4);
    CHECK_EQ(hart->result, NOWHERE);
    /* The jump completes, and it is the fetch that faults. */
    CHECK_TRAP_AT(TRY_BETWEEN("auipc %0, 0x10000", "jalr ra, 4(%0)", "sub %0, %0, ra"), FETCH_ACCESS,
                  hart->site + 0x10000000, hart->site + 0x10000000);
    CHECK_EQ(hart->result, 0x10000000 - 8);
}

TEST(a_run_of_accesses_off_one_base_faults_where_it_leaves_the_page, IN_S | IN_U | PAGED) {
    if (!round_number) map(window, FRAME(0), PTE_DATA);
    u64 fit = 4 - round_number % 5, base = window + PAGE - 8 * fit;
    for (u64 at = base - 8; at < window + PAGE; at += 8) AT(u64, at) = 0;

    u64 cause = TRY(".option push; .option norvc; .irp at, 0, 8, 16, 24; sd %2, \\at(%1); .endr; .option pop",
                    "r"(base), "r"(1));
    if (fit == 4) CHECK_OK(cause);
    else CHECK_TRAP_AT(cause, STORE_PAGE, hart->site + 4 * fit, window + PAGE);
    REPEAT(fit) CHECK_EQ(AT(u64, base + 8 * i), 1);

    cause = TRY_BETWEEN("li %0, 0; li t1, 0; li t2, 0; li t3, 0",
                        "ld t1, 0(%1); ld t2, 8(%1); ld t3, 16(%1); ld t0, 24(%1); mv %0, t0",
                        "add %0, %0, t1; add %0, %0, t2; add %0, %0, t3", "r"(base));
    if (fit == 4) CHECK_OK(cause);
    else CHECK_TRAP_AT(cause, LOAD_PAGE, hart->site + 4 * fit, window + PAGE);
    CHECK_EQ(hart->result, fit);
}

TEST(a_load_into_x0_still_faults, IN_ALL) {
    CHECK_TRAP(TRY("lb zero, 0(%1)", "r"(NOWHERE)), LOAD_ACCESS, NOWHERE);
    CHECK_TRAP(TRY("ld zero, 0(%1)", "r"(RAM_END)), LOAD_ACCESS, RAM_END);
    CHECK_RESULT(TRY("ld zero, 0(%1); mv %0, zero", "r"(RAM)), 0);
}

TEST(ram_has_two_ends, IN_ALL) {
    CHECK_OK(try_store(RAM_END - 8, round_number));
    CHECK_RESULT(try_load(RAM_END - 8), round_number);
    CHECK_EQ(try_load(RAM_END - 4), LOAD_ACCESS);
    CHECK_TRAP(try_store(RAM_END, 0), STORE_ACCESS, RAM_END);
    CHECK_TRAP(try_load(BIT(40) | RAM), LOAD_ACCESS, BIT(40) | RAM);
    CHECK_TRAP_AT(try_call(RAM_END), FETCH_ACCESS, RAM_END, RAM_END);
}

TEST(delegated_exceptions_go_to_s_mode_but_never_from_m_mode, IN_ALL) {
    if (!round_number) AS(MACHINE, csr_write(medeleg, BIT(USER_ECALL) | BIT(LOAD_ACCESS)));
    CHECK_TRAP(try_load(NOWHERE), LOAD_ACCESS, NOWHERE);
    CHECK_EQ(hart->trap.taken_in, hart->mode == MACHINE ? MACHINE : SUPERVISOR);
    if (hart->mode != MACHINE) CHECK_EQ(hart->trap.status & SPP, hart->mode == USER ? 0 : SPP);
    CHECK_TRAP(TRY("ecall"), USER_ECALL + hart->mode, 0);
    CHECK_EQ(hart->trap.taken_in, hart->mode == USER ? SUPERVISOR : MACHINE);
}

TEST(a_trap_stacks_the_interrupt_enable, IN_M) {
    u64 on = round_number & 1;
    csr_write(mstatus, on * MIE);
    TRY("ecall");
    CHECK_EQ(hart->trap.status & (MIE | MPIE), on * MPIE);
    CHECK_EQ(csr_read(mstatus) & (MIE | MPIE | MPP(3)), on * MIE | MPIE | MPP(USER));

    csr_write(medeleg, BIT(LOAD_ACCESS));
    enter(SUPERVISOR);
    csr_write(sstatus, on * SIE);
    try_load(NOWHERE);
    CHECK_EQ(hart->trap.status & (SIE | SPIE), on * SPIE);
    CHECK_EQ(csr_read(sstatus) & (SIE | SPIE | SPP), on * SIE | SPIE);
    enter(MACHINE);
}

/* The ecall tells which mode the return went to, and its trap records mstatus there. */
#define RETURN(x, status) \
    TRY_BETWEEN("lla t0, 1f; csrw " #x "epc, t0; csrw mstatus, %1", #x "ret; 1: ecall", "csrw mstatus, zero", \
                "r"(status))

TEST(a_return_to_a_lower_mode_clears_mprv, IN_M) {
    CHECK_EQ(RETURN(s, MPRV | SPP), USER_ECALL + SUPERVISOR);
    CHECK_EQ(hart->trap.status & MPRV, 0);
    CHECK_EQ(RETURN(s, MPRV), USER_ECALL);
    CHECK_EQ(hart->trap.status & MPRV, 0);
    for (enum mode mode = USER; mode <= MACHINE; mode = 2 * mode + 1) {
        CHECK_EQ(RETURN(m, MPRV | MPP(mode)), USER_ECALL + mode);
        CHECK_EQ(hart->trap.status & MPRV, mode == MACHINE ? MPRV : 0);
    }
}

TEST(each_mode_has_its_own_csrs_and_instructions, IN_ALL) {
    CHECK_ILLEGAL_IF(hart->mode < MACHINE, "csrr %0, mscratch");
    CHECK_ILLEGAL_IF(hart->mode < MACHINE, "csrr zero, mstatus");
    CHECK_ILLEGAL_IF(hart->mode == USER, "csrr %0, sstatus");
    CHECK_ILLEGAL_IF(hart->mode == USER, "csrci sstatus, 2");
    CHECK_ILLEGAL_IF(hart->mode == USER, "csrrw %0, sscratch, zero");
    CHECK_ILLEGAL_IF(hart->mode == USER, "csrr %0, sepc");
    CHECK_ILLEGAL_IF(hart->mode == USER, "csrr %0, scause");
    CHECK_ILLEGAL_IF(hart->mode == USER, "csrw stval, zero");
    CHECK_ILLEGAL_IF(hart->mode == USER, "sfence.vma");
    if (hart->mode < MACHINE) CHECK_ILLEGAL("mret");
    if (hart->mode == USER) CHECK_ILLEGAL("sret");
    if (hart->mode == USER) CHECK_ILLEGAL("wfi");
}

TEST(tvm_tw_and_tsr_trap_s_mode, IN_S) {
    u64 on = round_number & 1;
    AS(MACHINE, csr_write(mstatus, on * (TVM | TW | TSR)); CHECK_OK(TRY("csrr %0, satp; sfence.vma")));
    CHECK_ILLEGAL_IF(on, "csrr %0, satp");
    CHECK_ILLEGAL_IF(on, "csrw satp, zero");
    CHECK_ILLEGAL_IF(on, "sfence.vma");
    CHECK_ILLEGAL_IF(on, "lla t0, 9f; csrw sepc, t0; csrs sstatus, %1; sret", "r"(SPP));
    if (on) CHECK_ILLEGAL("wfi");
}

TEST(a_read_only_csr_refuses_any_instruction_that_writes, IN_M) {
    CHECK_RESULT(TRY("csrrs %0, mhartid, zero"), 0);
    CHECK_RESULT(TRY("csrrci %0, mhartid, 0"), 0);
    CHECK_ILLEGAL("csrrs %0, mhartid, %1", "r"(OPAQUE(0)));
    CHECK_EQ(hart->result, UNTOUCHED);
    CHECK_ILLEGAL("csrw mhartid, zero");
    CHECK_ILLEGAL("csrwi time, 0");
}

TEST(csr_instructions_read_and_then_write, IN_S | IN_M) {
    csr_write(sscratch, 0xf0);
    CHECK_RESULT(TRY("li %0, 0x0f; csrrs %0, sscratch, %0"), 0xf0);
    CHECK_RESULT(TRY("li %0, 0x3c; csrrc %0, sscratch, %0"), 0xff);
    CHECK_RESULT(TRY("li %0, -1; csrrw %0, sscratch, %0"), 0xc3);
    CHECK_RESULT(TRY("csrrwi %0, sscratch, 31"), -1);
    CHECK_RESULT(TRY("csrrci %0, sscratch, 17"), 31);
    CHECK_RESULT(TRY("csrrsi %0, sscratch, 16"), 14);
    CHECK_EQ(csr_read(sscratch), 30);
    CHECK_RESULT(TRY("csrwi sepc, 7; csrr %0, sepc"), 6);
}

TEST(supervisor_csrs_are_windows_on_machine_ones, IN_M) {
    u64 supervisor_fields = SIE | SPIE | SPP | FS(DIRTY) | SUM | MXR | SD;
    u64 machine_fields = MIE | MPIE | MPP(3) | MPRV | TVM | TW | TSR;
    csr_write(mstatus, 0);
    csr_write(sstatus, supervisor_fields | machine_fields);
    /* UXL and SXL say that both lower modes are 64-bit. */
    CHECK_EQ(csr_read(mstatus), supervisor_fields | 0xaul << 32);
    csr_set(mstatus, TW | MPIE);
    CHECK_EQ(csr_read(sstatus), supervisor_fields | 2ul << 32);

    csr_write(mstatus, 0);
    csr_write(mideleg, BIT(SSI) | BIT(STI));
    csr_write(mie, BIT(MTI));
    csr_write(sie, -1);
    CHECK_EQ(csr_read(mie), BIT(MTI) | BIT(SSI) | BIT(STI));
    CHECK_EQ(csr_read(sie), BIT(SSI) | BIT(STI));
    csr_write(sip, -1);
    CHECK_EQ(csr_read(mip), BIT(SSI));
}
