/* Compiled code follows every way in which a hart can change its source. See also harts.c and disk.c. */
#include "runtime/test.h"

#define CODE FRAME(0)

static u64 new_value(void) {
    static u64 value;
    return ++value % 2048;
}

/* Compiles a function, and has `patch` change its first instruction, given as %2 with its address as %1. */
#define CHECK_PATCH(patch) ({ \
    u64 before = new_value(), after = new_value(); \
    write_function(CODE, before); \
    CHECK_RETURNS(CODE, before); \
    CHECK_OK(TRY(patch "; fence.i", "r"(CODE), "r"((u64)RET << 32 | LI_T1(after)))); \
    CHECK_RETURNS(CODE, after); \
})

TEST(every_kind_of_store_changes_code, IN_ALL | FEW) {
    CHECK_PATCH("sd %2, 0(%1)");
    CHECK_PATCH("srli t0, %2, 16; sb t0, 2(%1); srli t0, t0, 8; sb t0, 3(%1)");
    CHECK_PATCH("fmv.d.x f0, %2; fsd f0, 0(%1)");
    CHECK_PATCH("amoswap.w zero, %2, (%1)");
    CHECK_PATCH("1: lr.w t0, (%1); sc.w t0, %2, (%1); bnez t0, 1b");
    /* This one starts in the page before. */
    CHECK_PATCH("slli t0, %2, 32; sd t0, -4(%1)");
}

TEST(a_page_that_was_data_becomes_code, IN_ALL | FEW) {
    static u64 pages;
    u64 page = FRAME(16 + pages++);
    REPEAT(HOT) CHECK_OK(try_store(page, (u64)RET << 32 | LI_T1(1)));
    fence_i();
    CHECK_RETURNS(page, 1);
    CHECK_OK(try_store(page, (u64)RET << 32 | LI_T1(2)));
    fence_i();
    CHECK_RETURNS(page, 2);
}

TEST(code_changes_before_every_call, IN_ALL) {
    u64 value = new_value();
    write_function(CODE, value);
    CHECK_RESULT(try_call(CODE), value);
}

TEST(data_shares_a_page_with_code, IN_M | FEW) {
    write_function(CODE, 5);
    REPEAT(HOT) {
        CHECK_OK(try_store(CODE + 8, i));
        CHECK_RESULT(try_call(CODE), 5);
        CHECK_RESULT(try_load(CODE + 8), i);
    }
    write_function(CODE, 6);
    CHECK_RETURNS(CODE, 6);
}

TEST(running_code_changes_its_own_next_instruction, IN_ALL | FEW) {
    u64 value = new_value();
    AT(u32, CODE) = 0x01c3a023;     /* sw t3, 0(t2) */
    AT(u32, CODE + 4) = 0x0000100f; /* fence.i */
    write_function(CODE + 8, value);
    REPEAT(HOT) {
        u64 patches = i % 100 == 99;
        if (patches) value = new_value();
        CHECK_RESULT(TRY("mv t2, %2; mv t3, %3; jalr %1; mv %0, t1", "r"(CODE), "r"(patches ? CODE + 8 : FRAME(1)),
                         "r"(LI_T1(value))), value);
    }
}

TEST(a_direct_jump_reaches_a_changed_page, IN_M | FEW) {
    AT(u32, FRAME(2)) = 0x0000106f; /* j .+4096 */
    u64 value = new_value();
    write_function(FRAME(3), value);
    CHECK_RETURNS(FRAME(2), value);
}

TEST(a_callee_changes_the_code_it_returns_to, IN_M | FEW) {
    u64 value = new_value();
    AT(u32, CODE) = 0x00008293;      /* mv t0, ra */
    AT(u32, CODE + 4) = 0x000010ef;  /* jal .+4096 */
    AT(u32, CODE + 8) = LI_T1(value);
    AT(u32, CODE + 12) = 0x00028067; /* jr t0 */
    AT(u32, CODE + PAGE + 4) = 0x01c3a023;  /* sw t3, 0(t2) */
    AT(u32, CODE + PAGE + 8) = 0x0000100f;  /* fence.i */
    AT(u32, CODE + PAGE + 12) = RET;
    fence_i();
    REPEAT(HOT) {
        u64 patches = i % 100 == 99;
        if (patches) value = new_value();
        CHECK_RESULT(TRY("mv t2, %2; mv t3, %3; jalr %1; mv %0, t1", "r"(CODE), "r"(patches ? CODE + 8 : FRAME(4)),
                         "r"(LI_T1(value))), value);
    }
}

TEST(code_changes_through_another_address, IN_S | IN_U | PAGED | FEW) {
    if (!round_number) {
        map(window, CODE, PTE_CODE);
        map(window + PAGE, CODE, PTE_DATA);
    }
    u64 value = new_value();
    write_function(window + PAGE, value);
    CHECK_RETURNS(window, value);
}

TEST(cbo_zero_changes_code, IN_M | FEW) {
    write_function(CODE + 64, 1);
    CHECK_RETURNS(CODE + 64, 1);
    CHECK_OK(TRY("cbo.zero (%1); fence.i", "r"(CODE + 127)));
    REPEAT(HOT) CHECK_TRAP_AT(try_call(CODE + 64), ILLEGAL, CODE + 64, 0);
}

TEST(setting_the_dirty_bit_changes_code, IN_S | PAGED | FEW) {
    /* Read as an instruction this entry is `jalr zero, 528(t1)`, and with D set it links ra. */
    map(window, 0x840c0000, PTE_V | PTE_R | PTE_W | PTE_G | PTE_A);
    u64 code = (u64)entry(window, 0);
    CHECK_EQ(AT(u32, code), 0x21030067);
    for (u64 dirty = 0; dirty < 2; dirty++) {
        fence_i();
        REPEAT(HOT) CHECK_RESULT(TRY("li ra, 0; lla t1, 1f - 528; jr %1; 1: mv %0, ra", "r"(code)), dirty * (code + 4));
        CHECK_OK(try_store(window, 0));
    }
}
