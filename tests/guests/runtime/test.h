/* What a guest program is written with.
 *
 * A program is a list of TESTs. Hart 0 runs each in every variant that it asks for, from a fresh privileged state,
 * and repeats it until its code is compiled. A failed check prints its place and ends that test. The program ends
 * through the test finisher, after printing "passed" if nothing failed.
 *
 * Programs start in M-mode, except with ON_SBI defined: those start in S-mode and stay there.
 * NO_PMP is for a hart that has no PMP. */
#pragma once

#include "riscv.h"

/* Well past the number of entries at which code is compiled. */
#define HOT 200
#define REPEAT(count) for (u64 i = 0; i < (count); i++)
#define NOINLINE __attribute__((noipa))

enum variants {
    IN_U = BIT(USER), IN_S = BIT(SUPERVISOR), IN_M = BIT(MACHINE), IN_ALL = IN_U | IN_S | IN_M,
    PAGED = 16, /* under each of Sv39, Sv48 and Sv57 */
    ONCE = 32,  /* one round and not HOT, for a test that has its own loop or cannot be repeated */
    FEW = 64,   /* four rounds */
};

struct test {
    const char *name;
    void (*body)(void);
    u64 variants;
};

#define TEST(name, variants) \
    static void name(void); \
    static const struct test name##_test __attribute__((used, section(".tests"))) = {#name, name, variants}; \
    static void name(void)

/* Counts from 0 in each variant. */
extern u64 round_number;
extern u64 device_tree;

/* Checks */

void print(const char *text);
void print_number(u64 number, u64 base);
_Noreturn void fail(const char *file, int line, const char *what, u64 actual, u64 expected);

#define CHECK_THAT(what, actual, expected) ({ \
    u64 actual_ = (u64)(actual), expected_ = (u64)(expected); \
    if (actual_ != expected_) fail(__FILE_NAME__, __LINE__, what, actual_, expected_); \
})
#define CHECK_EQ(actual, expected) CHECK_THAT(#actual, actual, expected)
#define CHECK(condition) CHECK_THAT(#condition, !!(condition), 1)

/* Hides a value from the C compiler, and from a JIT that folds constants. */
#define OPAQUE(value) ({ volatile u64 opaque_ = (u64)(value); opaque_; })

/* Harts and traps */

#define HARTS 4
#define NO_TRAP (~0ul)
#define UNTOUCHED 0x5a5a5a5a5a5a5a5aul

struct hart {
    u64 resume, site; /* TRY's assembly knows the offsets of these two. */
    u64 result;
    u64 id;
    enum mode mode;
    struct {
        u64 cause, epc, tval, status;
        enum mode taken_in;
    } trap;
    /* The numbers of the interrupts taken, a byte each, with the latest lowest. A taken interrupt is masked. */
    u64 interrupts;
    void (*job)(void);
};

register volatile struct hart *hart asm("tp");

/* Runs three pieces of assembly, and gives the cause of the trap taken, or NO_TRAP. An exception resumes at `after`
 * (label 9) in the mode that the C code was in. hart->site is the address of `instruction`. %0 starts UNTOUCHED and
 * ends in hart->result, the inputs are %1 onwards, and ra and t0-t3 are free. */
#define TRY_BETWEEN(before, instruction, after, ...) ({ \
    u64 result_ = UNTOUCHED; \
    hart->trap.cause = NO_TRAP; \
    asm volatile("lla t0, 9f; sd t0, 0(tp); lla t0, 8f; sd t0, 8(tp)\n" \
                 before "\n8: " instruction "\n9: " after "\nsd zero, 0(tp)" \
                 : "+&r"(result_) : __VA_ARGS__ : "ra", "t0", "t1", "t2", "t3", "memory"); \
    hart->result = result_; \
    hart->trap.cause; \
})
#define TRY(instruction, ...) TRY_BETWEEN("", instruction, "", __VA_ARGS__)

/* Checks the cause, epc and tval of a TRY's trap. */
#define CHECK_TRAP_AT(attempt, cause, address, value) ({ \
    CHECK_THAT("cause", attempt, cause); \
    CHECK_THAT("epc", hart->trap.epc, address); \
    CHECK_THAT("tval", hart->trap.tval, value); \
})
#define CHECK_TRAP(attempt, cause, value) CHECK_TRAP_AT(attempt, cause, hart->site, value)
#define CHECK_OK(attempt) CHECK_THAT("cause", attempt, NO_TRAP)
#define CHECK_RESULT(attempt, value) ({ CHECK_OK(attempt); CHECK_THAT("result", hart->result, value); })
#define CHECK_ILLEGAL_IF(condition, ...) CHECK_THAT("cause", TRY(__VA_ARGS__), (condition) ? ILLEGAL : NO_TRAP)
#define CHECK_ILLEGAL(...) CHECK_ILLEGAL_IF(1, __VA_ARGS__)

/* Shared by all tests, so the code that faults is code that was compiled while it succeeded. */
u64 try_load(u64 address);
u64 try_store(u64 address, u64 value);
u64 try_call(u64 address);

/* Changes privilege. It uses ebreak, which tests therefore must not delegate. */
void enter(enum mode mode);
#define AS(other, ...) ({ enum mode mode_ = hart->mode; enter(other); __VA_ARGS__; enter(mode_); })

/* Runs a job in M-mode on harts 0 to count - 1, and waits for them all. */
void on_harts(u64 count, void (*job)(void));
#define WAIT_UNTIL(condition) ({ while (!(condition)) pause(); fence(); })

/* Memory */

/* Pages of RAM that are for the tests alone. Frame 0 is aligned to 2 MiB. */
#define FRAME(n) (RAM + (32 << 20) + (n) * PAGE)

#define PTE_DATA (PTE_V | PTE_R | PTE_W | PTE_A | PTE_D)
#define PTE_CODE (PTE_V | PTE_X | PTE_A)

/* In a PAGED test: the depth of the tables, and the lowest address of the upper half, where nothing is mapped yet. */
extern u64 levels, window;

/* Makes an address space in which only RAM is mapped, to itself, and gives its satp. */
u64 new_address_space(u64 depth);
/* Lets `mode` use that mapping of RAM. */
void give_ram_to(enum mode mode);
void forget_address_spaces(void);
/* The entry for an address in the newest address space, after making the tables above it. Level 0 maps 4 KiB. */
volatile u64 *entry(u64 address, u64 level);
/* Sets an entry, adding PTE_U when called in U-mode, and runs sfence.vma for that address. */
void map_at_level(u64 level, u64 address, u64 frame, u64 flags);
#define map(...) map_at_level(0, __VA_ARGS__)

/* Code that tests write */

#define RET 0x00008067
#define LI_T1(value) ((u32)(value) << 20 | 0x00000313)

/* Writes a function that returns an 11-bit value in t1, which is where try_call finds its result. */
static inline void write_function(u64 address, u32 value) {
    AT(u32, address) = LI_T1(value);
    AT(u32, address + 4) = RET;
    fence_i();
}

/* Calls such a function until it is compiled. */
#define CHECK_RETURNS(address, value) REPEAT(HOT) CHECK_RESULT(try_call(address), value)

/* The host */

/* Has the harness wait, and then send `count` bytes to the UART: input_byte(0), input_byte(1) and so on. */
void request_input(u64 count, u64 delay_in_milliseconds);

static inline u8 input_byte(u64 index) {
    return ' ' + (index + index / 95) % 95;
}
