/* Four harts at once. On a busy host each hand-over may cost a time slice, so there are few of them. */
#include "runtime/test.h"

#define INCREMENTS 20000

static volatile u64 by_amo, by_lr_sc, by_lock, turn, done;
static volatile u32 lock;

static void count(void) {
    CHECK_EQ(csr_read(mhartid), hart->id);
    REPEAT(INCREMENTS) {
        __atomic_fetch_add(&by_amo, 1, __ATOMIC_RELAXED);
        asm volatile("1: lr.d t0, (%0); addi t0, t0, 1; sc.d t0, t0, (%0); bnez t0, 1b" : : "r"(&by_lr_sc) : "t0");
    }
    REPEAT(INCREMENTS / 10) {
        while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) pause();
        by_lock++;
        __atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
    }
}

TEST(atomic_counters_lose_nothing, IN_M | FEW) {
    by_amo = by_lr_sc = by_lock = 0;
    on_harts(HARTS, count);
    CHECK_EQ(by_amo, HARTS * INCREMENTS);
    CHECK_EQ(by_lr_sc, HARTS * INCREMENTS);
    CHECK_EQ(by_lock, HARTS * INCREMENTS / 10);
}

/* x86 has no instruction for these, so they are loops there. */
static void toggle_own_bit(void) {
    u64 bit = BIT(hart->id);
    REPEAT(INCREMENTS / 4) {
        CHECK_EQ(__atomic_fetch_or(&by_amo, bit, __ATOMIC_RELAXED) & bit, 0);
        CHECK_EQ(__atomic_fetch_xor(&by_amo, bit, __ATOMIC_RELAXED) & bit, bit);
        CHECK_EQ(__atomic_fetch_xor(&by_amo, bit, __ATOMIC_RELAXED) & bit, 0);
        CHECK_EQ(__atomic_fetch_and(&by_amo, ~bit, __ATOMIC_RELAXED) & bit, bit);
    }
}

TEST(logical_amos_are_atomic, IN_M | FEW) {
    by_amo = 0;
    on_harts(HARTS, toggle_own_bit);
}

/* Store buffering: at step n a hart stores n, fences, and notes what the other has stored. */
#define STEPS 30000
#define STORED(id) AT(u64, FRAME(id))
#define SEEN(id, step) AT(u32, FRAME(64 + 64 * (id)) + 4 * (step))

#define STORE_THEN_LOAD(code) \
    for (u64 id = hart->id, step = 1, seen; step <= STEPS; step++) { \
        asm volatile(code : "=&r"(seen) : "r"(step), "r"(&STORED(id)), "r"(&STORED(1 - id)) : "memory"); \
        SEEN(id, step) = seen; \
    }

static void store_then_load(void) {
    switch (round_number) {
    case 0: STORE_THEN_LOAD("sd %1, (%2); fence rw, rw; ld %0, (%3)") break;
    case 1: STORE_THEN_LOAD("sd %1, (%2); fence w, r; ld %0, (%3)") break;
    case 2: STORE_THEN_LOAD("amoswap.d.aqrl zero, %1, (%2); ld %0, (%3)") break;
    case 3: STORE_THEN_LOAD("sd %1, (%2); lr.d.aqrl %0, (%3)") break;
    }
}

TEST(a_fence_orders_a_store_before_a_load, IN_M | FEW) {
    STORED(0) = STORED(1) = 0;
    on_harts(2, store_then_load);
    /* If hart 0 missed a store, then hart 1 must have seen hart 0's just after making it. */
    for (u64 step = 1; step <= STEPS; step++) {
        u64 missed = SEEN(0, step) + 1;
        if (missed <= STEPS) CHECK(SEEN(1, missed) >= step);
    }
}

static void pass_an_ipi_round(void) {
    csr_write(mie, BIT(MSI));
    REPEAT(HOT) {
        if (hart->id || i) {
            while (!(csr_read(mip) & BIT(MSI))) wfi();
            MSIP(hart->id) = 0;
            fence();
        }
        CHECK_EQ(turn++, i * HARTS + hart->id);
        fence();
        if (turn < HOT * HARTS) MSIP((hart->id + 1) % HARTS) = 1;
    }
}

TEST(no_wake_up_is_lost, IN_M | FEW) {
    turn = 0;
    on_harts(HARTS, pass_an_ipi_round);
    CHECK_EQ(turn, HOT * HARTS);
}

static void interrupt_the_others(void) {
    if (!hart->id) {
        WAIT_UNTIL(turn == HARTS - 1);
        for (u64 id = 1; id < HARTS; id++) MSIP(id) = 1;
        return;
    }
    hart->interrupts = 0;
    csr_write(mie, BIT(MSI));
    enter(USER);
    __atomic_fetch_add(&turn, 1, __ATOMIC_SEQ_CST);
    while (!hart->interrupts) {}
    MSIP(hart->id) = 0;
    CHECK_EQ(hart->interrupts, MSI);
}

TEST(an_ipi_interrupts_a_busy_hart, IN_M | FEW) {
    turn = 0;
    on_harts(HARTS, interrupt_the_others);
}

static void sleep_on_own_timer(void) {
    csr_write(mie, BIT(MTI));
    u64 deadline = MTIMECMP(hart->id) = MTIME + 10000 * (1 + hart->id);
    while (!(csr_read(mip) & BIT(MTI))) wfi();
    CHECK(MTIME >= deadline);
}

TEST(each_hart_has_its_own_timer, IN_M | FEW) {
    on_harts(HARTS, sleep_on_own_timer);
}

static void break_a_reservation(void) {
    if (hart->id) {
        WAIT_UNTIL(turn);
        STORED(0) = 1;
        fence();
        done = 1;
        return;
    }
    CHECK_OK(TRY("lr.d t1, (%1); sd %1, (%2); 1: ld t1, (%3); beqz t1, 1b; fence; sc.d %0, %1, (%1)",
                 "r"(&STORED(0)), "r"(&turn), "r"(&done)));
    CHECK(hart->result != 0);
    CHECK_EQ(STORED(0), 1);
}

TEST(another_harts_store_fails_an_sc, IN_M | FEW) {
    turn = done = STORED(0) = 0;
    on_harts(2, break_a_reservation);
}

static void wait_on_a_reservation(void) {
    if (hart->id) {
        WAIT_UNTIL(turn);
        done = 1;
        return;
    }
    /* wrs.nto */
    CHECK_OK(TRY("1: lr.d t1, (%1); bnez t1, 9f; sd %1, (%2); .4byte 0x00d00073; j 1b", "r"(&done), "r"(&turn)));
}

TEST(another_harts_store_ends_a_wrs, IN_M | FEW) {
    turn = done = 0;
    on_harts(2, wait_on_a_reservation);
}

#define CODE FRAME(256 + round_number)

/* The writer holds the page in its write TLB from before the other harts compile it. */
static void change_code_under_others(void) {
    for (u64 version = 1; version <= 5; version++) {
        if (!hart->id) {
            REPEAT(HOT) try_store(CODE, (u64)RET << 32 | LI_T1(version));
            fence();
            turn = version;
            WAIT_UNTIL(done == version * (HARTS - 1));
        } else {
            WAIT_UNTIL(turn == version);
            fence_i();
            CHECK_RETURNS(CODE, version);
            __atomic_fetch_add(&done, 1, __ATOMIC_SEQ_CST);
        }
    }
}

TEST(one_hart_changes_the_code_of_others, IN_M | FEW) {
    turn = done = 0;
    on_harts(HARTS, change_code_under_others);
}

/* The same with no hand-over, so that writes race with compilation. */
static void race_with_the_compiler(void) {
    if (!hart->id) {
        for (u64 version = 1; version < 1000; version++) {
            AT(u32, CODE) = LI_T1(version);
            fence();
            turn = version;
            REPEAT(version) asm volatile("");
        }
        done = 1;
    }
    while (!done) {
        u64 published = turn;
        fence();
        fence_i();
        CHECK_OK(try_call(CODE));
        CHECK(hart->result >= published);
    }
}

TEST(code_changes_while_it_is_being_compiled, IN_M | FEW) {
    turn = done = 0;
    write_function(CODE, 0);
    on_harts(2, race_with_the_compiler);
}

static void patch_a_running_loop(void) {
    if (hart->id) {
        CHECK_RESULT(TRY("mv t2, %2; li t1, 0; jalr %1; mv %0, zero", "r"(CODE), "r"(&turn)), 0);
        return;
    }
    WAIT_UNTIL(turn > 10 * HOT);
    AT(u32, CODE + 12) = RET;
}

TEST(a_loop_with_fence_i_notices_a_patch, IN_M | FEW) {
    turn = 0;
    AT(u32, CODE) = 0x00130313;      /* addi t1, t1, 1 */
    AT(u32, CODE + 4) = 0x0063b023;  /* sd t1, 0(t2) */
    AT(u32, CODE + 8) = 0x0000100f;  /* fence.i */
    AT(u32, CODE + 12) = 0xff5ff06f; /* j .-12 */
    on_harts(2, patch_a_running_loop);
}

/* Hart 1 keeps flipping a software bit of an entry in which hart 0's stores keep setting A and D. */
static void share_an_entry(void) {
    volatile u64 *pte = entry(window, 0);
    if (hart->id) {
        for (u64 bit = *pte & BIT(8); !done; bit ^= BIT(8))
            CHECK_EQ(__atomic_fetch_xor(pte, BIT(8), __ATOMIC_SEQ_CST) & BIT(8), bit);
        return;
    }
    enter(SUPERVISOR);
    REPEAT(5000) {
        __atomic_fetch_and(pte, ~(u64)(PTE_A | PTE_D), __ATOMIC_SEQ_CST);
        CHECK_OK(TRY("sfence.vma %1; sd zero, (%1)", "r"(window)));
        CHECK_EQ(*pte & (PTE_A | PTE_D), PTE_A | PTE_D);
    }
    done = 1;
}

TEST(a_and_d_are_set_atomically, IN_M | PAGED | ONCE) {
    done = 0;
    map(window, FRAME(0), PTE_DATA);
    on_harts(2, share_an_entry);
}
