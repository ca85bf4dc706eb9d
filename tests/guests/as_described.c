/* A hart has what its device tree says and nothing more, whatever `-cpu` made of it. */
#include "runtime/tree.h"

/* Asks the tree only once, since the checks repeat. */
#define LISTS(extension) ({ static int listed; if (!round_number) listed = lists(extension); listed; })
#define CHECK_BRINGS(extension, instruction) CHECK_ILLEGAL_IF(!LISTS(extension), instruction, "r"(FRAME(0)))

TEST(the_harness_checks_this_line, IN_M | ONCE) {
    print((const char *)property("riscv,isa"));
    print(" ");
    print((const char *)property("mmu-type"));
    print("\n");
}

TEST(misa_has_the_single_letters, IN_M | ONCE) {
    for (char name[2] = "a"; *name <= 'z'; ++*name)
        if (*name != 's' && *name != 'u') CHECK_EQ(HAS(*name - 'a' + 'A'), lists(name));
}

TEST(each_extension_brings_its_instructions, IN_M) {
    CHECK_BRINGS("f", "fmv.w.x f0, zero");
    CHECK_BRINGS("f", "frcsr %0");
    CHECK_BRINGS("d", "fmv.d.x f0, zero");
    CHECK_BRINGS("zfa", ".4byte 0xf0108053"); /* fli.s */
    CHECK_BRINGS("zca", ".2byte 1, 1");       /* c.nop */
    CHECK_BRINGS("zcd", ".2byte 0x2002, 1");  /* c.fldsp */
    CHECK_BRINGS("zcb", ".2byte 0x9d75, 0x9d75"); /* c.not */
    CHECK_BRINGS("zicbom", "cbo.flush (%1)");
    CHECK_BRINGS("zicboz", "cbo.zero (%1)");
    CHECK_BRINGS("zicond", ".insn r 0x33, 5, 7, %0, %1, %1");
    CHECK_BRINGS("zicntr", "rdtime %0");
    CHECK_BRINGS("zihpm", "csrr %0, hpmcounter3");
    CHECK_BRINGS("zifencei", "fence.i");
    CHECK_BRINGS("zawrs", ".4byte 0x01d00073"); /* wrs.sto */
    CHECK_BRINGS("zba", "sh1add %0, %1, %1");
    CHECK_BRINGS("zbb", "clz %0, %1");
    CHECK_BRINGS("zbc", "clmul %0, %1, %1");
    CHECK_BRINGS("zbs", "bset %0, %1, %1");
    CHECK_BRINGS("sstc", "csrr %0, stimecmp");
    CHECK_BRINGS("svinval", ".4byte 0x18000073"); /* sfence.w.inval */
}

TEST(each_extension_brings_its_fields, IN_M) {
    csr_write(menvcfg, -1);
    CHECK_EQ(csr_read(menvcfg) & ~1, LISTS("zicbom") * (CBIE | CBCFE) | LISTS("zicboz") * CBZE | LISTS("svadu") * ADUE
                                         | LISTS("svpbmt") * PBMTE | LISTS("sstc") * STCE);
    csr_set(sstatus, FS(DIRTY));
    CHECK_EQ(csr_read(mstatus) & FS(DIRTY), LISTS("f") * FS(DIRTY));
}

static u64 deepest_paging(void) {
    static const char *const types[] = {"riscv,sv39", "riscv,sv48", "riscv,sv57"};
    REPEAT(3) if (is_at(property("mmu-type"), types[i])) return 3 + i;
    return 0;
}

TEST(satp_takes_the_modes_up_to_the_mmu_type, IN_M | FEW) {
    for (u64 depth = 3; depth <= 5; depth++) {
        u64 satp = (5 + depth) << 60 | 1;
        CHECK_RESULT(TRY("csrw satp, zero; csrw satp, %1; csrr %0, satp", "r"(satp)),
                     depth <= deepest_paging() ? satp : 0);
    }
}

TEST(each_extension_brings_its_page_table_rules, IN_M | FEW) {
    if (!deepest_paging()) return;
    csr_write(satp, new_address_space(deepest_paging()));
    enter(SUPERVISOR);
    map(window, FRAME(8), BIT(63) | PTE_DATA);
    CHECK_EQ(try_load(window), lists("svnapot") ? NO_TRAP : LOAD_PAGE);
    map(window, FRAME(0), BIT(61) | PTE_DATA);
    CHECK_EQ(try_load(window), lists("svpbmt") ? NO_TRAP : LOAD_PAGE);
    map(window, FRAME(0), PTE_DATA & ~PTE_D);
    CHECK_EQ(try_store(window, 0), lists("svade") ? STORE_PAGE : NO_TRAP);
    CHECK_EQ(*entry(window, 0) & PTE_D, lists("svade") ? 0 : PTE_D);
    enter(MACHINE);
}
