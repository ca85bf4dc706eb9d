/* Jumps, calls and returns, above all those that a return stack predicts wrongly. */
#include "runtime/test.h"

TEST(jalr_reads_its_source_before_it_links_and_clears_bit_0, IN_ALL) {
    CHECK_RESULT(TRY("lla ra, 2f; jalr ra, 0(ra); 1: unimp; 2: lla %0, 1b; sub %0, %0, ra"), 0);
    CHECK_RESULT(TRY("lla t1, 2f; jalr t1, 1(t1); 1: unimp; 2: lla %0, 1b; sub %0, %0, t1"), 0);
    CHECK_RESULT(TRY("lla t1, 2f; add ra, t1, %1; c.jalr ra; 1: unimp; 2: lla %0, 1b; sub %0, %0, ra",
                     "r"(OPAQUE(1))), 0);
    /* The bit is cleared after the addition. */
    CHECK_OK(TRY("lla t1, 2f - 1; jalr zero, 1(t1); unimp; 2:"));
    CHECK_OK(TRY("jal 1f; j 9f; 1: add ra, ra, %1; ret", "r"(OPAQUE(1))));
}

#define TAKEN(branch, a, b) (TRY(branch " %1, %2, 9f; li %0, 0", "r"(OPAQUE(a)), "r"(OPAQUE(b))), hart->result != 0)

TEST(branches_compare_all_64_bits, IN_M) {
    CHECK(TAKEN("beq", -1, -1) && !TAKEN("beq", BIT(32), 0));
    CHECK(TAKEN("bne", BIT(63), 0) && !TAKEN("bne", 5, 5));
    CHECK(TAKEN("blt", BIT(63), 1) && !TAKEN("blt", BIT(31), 0) && !TAKEN("blt", 5, 5));
    CHECK(TAKEN("bge", 1, BIT(63)) && TAKEN("bge", 5, 5) && !TAKEN("bge", -1, 0));
    CHECK(TAKEN("bltu", 1, -1) && !TAKEN("bltu", BIT(32), 1) && !TAKEN("bltu", 5, 5));
    CHECK(TAKEN("bgeu", -1, 1) && TAKEN("bgeu", 5, 5) && !TAKEN("bgeu", 1, BIT(32)));
    /* A comparison that feeds a branch still writes its register. */
    CHECK_RESULT(TRY("slt %0, %1, zero; bnez %0, 9f; unimp", "r"(OPAQUE(-1))), 1);
}

static NOINLINE u64 sum_to(u64 n, void **escape) {
    if (!n && escape) __builtin_longjmp(escape, 1);
    if (!n) return 0;
    u64 sum = sum_to(n - 1, escape);
    /* Keeps the compiler from making a loop of this. */
    asm volatile("" : "+r"(sum));
    return sum + n;
}

TEST(recursion_100000_frames_deep, IN_M | FEW) {
    CHECK_EQ(sum_to(100000, 0), 5000050000);
}

TEST(longjmp_abandons_frames, IN_ALL) {
    void *escape[5];
    if (!__builtin_setjmp(escape)) {
        sum_to(round_number, escape);
        CHECK(!"longjmp returned");
    }
    CHECK_EQ(sum_to(10, 0), 55);
}

TEST(calls_that_never_return, IN_M | ONCE) {
    CHECK_RESULT(TRY("li %0, 1000000; 1: jal ra, 2f; unimp; 2: addi %0, %0, -1; bnez %0, 1b"), 0);
}

TEST(returns_that_were_never_called, IN_M | ONCE) {
    CHECK_RESULT(TRY("li %0, 100000; 1: lla ra, 2f; ret; unimp; 2: addi %0, %0, -1; bnez %0, 1b"), 0);
}

TEST(coroutines_return_to_each_other, IN_ALL) {
    /* Label 3 swaps ra with t2 and returns, as a context switch does. */
    CHECK_RESULT(TRY("li %0, 1; lla t2, 2f; li t3, 5\n"
                     "1: slli %0, %0, 4; jal 3f; addi t3, t3, -1; bnez t3, 1b; j 9f\n"
                     "2: add %0, %0, t3; jal 3f; j 2b\n"
                     "3: mv t1, ra; mv ra, t2; mv t2, t1; ret"), 0x154321);
    /* The hint for a coroutine call: pop one link register and push the other. */
    CHECK_RESULT(TRY("li %0, 1; lla t0, 2f; li t3, 5\n"
                     "1: slli %0, %0, 4; jalr ra, 0(t0); addi t3, t3, -1; bnez t3, 1b; j 9f\n"
                     "2: add %0, %0, t3; jalr t0, 0(ra); j 2b"), 0x154321);
}

TEST(an_indirect_jump_has_many_targets, IN_ALL) {
    REPEAT(8) {
        u64 target = (i * 5 + round_number) % 16;
        CHECK_RESULT(TRY("li %0, 16; lla t0, 1f; sh1add t0, %1, t0; jr t0\n"
                         "1: .rept 16; c.addi %0, -1; .endr", "r"(target)), target);
    }
}

/* Copied to a page of its own: calls the function in a0, and gives a value that the test patches in. */
extern const u32 caller[], caller_value[], caller_end[];
asm(".pushsection .rodata; .option push; .option norvc; .balign 4\n"
    "caller: addi sp, sp, -16; sd ra, 0(sp); jalr a0\n"
    "caller_value: li a0, 0; ld ra, 0(sp); addi sp, sp, 16; ret\n"
    "caller_end: .option pop; .popsection");

static u64 next_frame;

static void remap_the_caller(void) {
    if (next_frame) map(window, next_frame, PTE_CODE);
}

TEST(a_return_goes_to_what_the_page_is_now, IN_S | IN_U | PAGED | ONCE) {
    for (u64 n = 0; n < 2; n++) {
        REPEAT((u64)(caller_end - caller)) AT(u32, FRAME(n) + 4 * i) = caller[i];
        AT(u32, FRAME(n) + 4 * (caller_value - caller)) |= n << 20;
    }
    fence_i();
    map(window, FRAME(0), PTE_CODE);
    u64 mapped = 0;
    REPEAT(3 * HOT) {
        u64 remaps = i % 3 == 2;
        mapped ^= remaps;
        next_frame = remaps ? FRAME(mapped) : 0;
        CHECK_EQ(((u64 (*)(void (*)(void)))window)(remap_the_caller), mapped);
    }
}

TEST(a_page_that_unmaps_itself_faults_at_the_next_fetch, IN_S | PAGED) {
    if (!round_number) {
        AT(u32, FRAME(0)) = 0x0003b023;     /* sd zero, 0(t2) */
        AT(u32, FRAME(0) + 4) = 0x120e0073; /* sfence.vma t3 */
        write_function(FRAME(0) + 8, 1);
    }
    map(window, FRAME(0), PTE_CODE);
    u64 unmaps = round_number % 4 == 3;
    u64 cause = TRY("mv t2, %1; mv t3, %2; jalr t3", "r"(unmaps ? (u64)entry(window, 0) : FRAME(1)), "r"(window));
    if (unmaps) CHECK_TRAP_AT(cause, FETCH_PAGE, window + 8, window + 8);
    else CHECK_OK(cause);
}

TEST(code_sees_the_address_it_runs_at, IN_S | IN_U | PAGED) {
    if (!round_number) {
        AT(u32, FRAME(0)) = 0x00000317;     /* auipc t1, 0 */
        AT(u32, FRAME(0) + 4) = RET;
        AT(u32, FRAME(0) + 8) = 0x0040036f; /* jal t1, .+4 */
        AT(u32, FRAME(0) + 12) = 0x00000073; /* ecall */
        fence_i();
        REPEAT(2) map(window + i * PAGE, FRAME(0), PTE_CODE);
    }
    REPEAT(3) {
        u64 alias = i == 2 ? FRAME(0) : window + i * PAGE;
        CHECK_RESULT(try_call(alias), alias);
        CHECK_TRAP_AT(try_call(alias + 8), USER_ECALL + hart->mode, alias + 12, 0);
        CHECK_EQ(hart->result, alias + 12);
    }
}

/* Writes the upper half of `li t1, value`, and a return. */
static void write_second_half(u64 frame, u32 value) {
    AT(u16, frame) = LI_T1(value) >> 16;
    AT(u16, frame + 2) = 0x8082;
    fence_i();
}

TEST(an_instruction_straddles_pages, IN_S | IN_U | PAGED | ONCE) {
    u64 second = window + PAGE, start = second - 4;
    AT(u16, FRAME(1) - 4) = 0x4305; /* c.li t1, 1 */
    AT(u16, FRAME(1) - 2) = (u16)LI_T1(0);
    write_second_half(FRAME(1), 10);
    write_second_half(FRAME(5), 20);
    map(window, FRAME(0), PTE_CODE);
    map(second, FRAME(1), PTE_CODE);
    CHECK_RETURNS(start, 10);

    map(second, FRAME(5), PTE_CODE);
    CHECK_RETURNS(start, 20);
    CHECK_RETURNS(FRAME(1) - 4, 10);

    write_second_half(FRAME(5), 30);
    CHECK_RETURNS(start, 30);

    map(second, FRAME(5), PTE_DATA);
    REPEAT(HOT) {
        CHECK_TRAP_AT(try_call(start), FETCH_PAGE, second - 2, second);
        CHECK_EQ(hart->result, 1);
    }

    /* A two-byte instruction in the same place needs nothing of the next page. */
    AT(u16, FRAME(1) - 2) = 0x8082;
    fence_i();
    CHECK_RETURNS(start, 1);
    AT(u16, FRAME(1) - 2) = 0x4309; /* c.li t1, 2 */
    fence_i();
    REPEAT(HOT) {
        CHECK_TRAP_AT(try_call(start), FETCH_PAGE, second, second);
        CHECK_EQ(hart->result, 2);
    }
}
