/* Litmus tests for the RISC-V memory model. Each runs many times on fresh locations, and names a forbidden outcome. */
#include "runtime/test.h"

#define TRIALS 4096
/* A hart waits this long for the others to reach its trial, so that a busy host only makes the races rarer. */
#define PATIENCE 60

/* Each location has its own cache line on the host. */
static volatile struct { u64 x, gap[7], y, other_gap[7]; } cells[TRIALS] __attribute__((aligned(64)));
static volatile struct { u64 trial, gap[7]; } progress[HARTS];
static volatile struct { u8 a, b; } seen[HARTS][TRIALS];

static void meet(u64 trial, u64 count) {
    progress[hart->id].trial = trial;
    for (u64 id = 0, spins = 0; id < count && spins < PATIENCE; spins++) id += progress[id].trial >= trial;
    /* With more harts than cores, this lets the others have a turn now and then. */
    for (u64 id = 0, turns = 0; trial % 64 == 0 && id < count && turns < PATIENCE; turns++) {
        if (progress[id].trial >= trial) id++;
        else pause();
    }
}

/* A hart's part. It has the locations X and Y, the values ONE and TWO, and the results A and B. */
#define X "(%2)"
#define Y "(%3)"
#define ONE "%4,"
#define TWO "%5,"
#define A "%0,"
#define B "%1,"
#define PART(number, count, code) \
    if (hart->id == number) REPEAT(TRIALS) { \
        u64 a = 0, b = 0; \
        meet(i, count); \
        asm volatile(code : "+&r"(a), "+&r"(b) : "r"(&cells[i].x), "r"(&cells[i].y), "r"(1), "r"(2) : "t0", "memory"); \
        seen[number][i].a = a, seen[number][i].b = b; \
    }

/* Counts the trials that end in `outcome`, in which a(n) and b(n) are hart n's results and x and y the final values. */
#define a(n) seen[n][i].a
#define b(n) seen[n][i].b
#define RACE(name, verdict, count, outcome, code0, code1, code2, code3) \
    static void name##_job(void) { \
        PART(0, count, code0) PART(1, count, code1) PART(2, count, code2) PART(3, count, code3) \
    } \
    TEST(name, IN_M | ONCE) { \
        u64 times = 0; \
        for (u64 round = 0; round < ROUNDS; round++) { \
            REPEAT(TRIALS) cells[i].x = cells[i].y = 0; \
            REPEAT(HARTS) progress[i].trial = 0; \
            on_harts(count, name##_job); \
            REPEAT(TRIALS) { \
                __attribute__((unused)) u64 x = cells[i].x, y = cells[i].y; \
                times += (outcome); \
            } \
        } \
        verdict(times); \
    }

static void forbidden(u64 times) {
    CHECK_EQ(times, 0);
}

/* That allowed outcomes do turn up shows that the harts really race. */
static void allowed(u64 times) {
    print("    allowed, and seen ");
    print_number(times, 10);
    print(" times\n");
}

#define TWO_HARTS(name, outcome, first, second) RACE(name, forbidden, 2, outcome, first, second, "", "")

#define ST(value, place) "sd " value place ";"
#define LD(result, place) "ld " result place ";"
#define SWAP(order, result, value, place) "amoswap.d" order " " result value place ";"
#define READ(order, result, place) "amoor.d" order " " result "zero," place ";"
#define LR(order, result, place) "lr.d" order " " result place ";"
#define LR_SC(load, store, result, value, place) \
    "1:" LR(load, result, place) "sc.d" store " t0," value place "; bnez t0, 1b;"
#define NONE "zero,"

/* Store buffering: each hart writes one location and reads the other. */
#define SB(name, verdict, part) RACE(sb_##name, verdict, 2, !a(0) && !a(1), part(X, Y), part(Y, X), "", "")
#define PLAIN(own, other) ST(ONE, own) LD(A, other)
#define FULL_FENCE(own, other) ST(ONE, own) "fence rw, rw;" LD(A, other)
#define WRITE_READ_FENCE(own, other) ST(ONE, own) "fence w, r;" LD(A, other)
#define SWAP_ACQUIRE(own, other) SWAP(".aq", NONE, ONE, own) LD(A, other)
#define AMO_RELEASE(own, other) ST(ONE, own) READ(".rl", A, other)
#define RELEASE_THEN_ACQUIRE(own, other) SWAP(".rl", NONE, ONE, own) LR(".aq", A, other)
#define ORDERED_LR(own, other) ST(ONE, own) LR(".aqrl", A, other)
#define ORDERED_SC(own, other) LR_SC("", ".aqrl", B, ONE, own) LD(A, other)
SB(plain, allowed, PLAIN)
SB(full_fence, forbidden, FULL_FENCE)
SB(write_read_fence, forbidden, WRITE_READ_FENCE)
SB(swap_acquire, forbidden, SWAP_ACQUIRE)
SB(amo_release, forbidden, AMO_RELEASE)
SB(release_then_acquire, forbidden, RELEASE_THEN_ACQUIRE)
SB(ordered_lr, forbidden, ORDERED_LR)
SB(ordered_sc, forbidden, ORDERED_SC)

/* Message passing: the flag Y is seen, but not the data X. */
#define MP(name, writer, reader) TWO_HARTS(mp_##name, a(1) && !b(1), ST(ONE, X) writer, reader LD(B, X))
MP(fences, "fence w, w;" ST(ONE, Y), LD(A, Y) "fence r, r;")
MP(tso, "fence.tso;" ST(ONE, Y), LD(A, Y) "fence.tso;")
MP(amos, SWAP(".rl", NONE, ONE, Y), READ(".aq", A, Y))
MP(lr_sc, LR_SC("", ".rl", A, ONE, Y), LR(".aq", A, Y))
TWO_HARTS(mp_address_dependency, a(1) && !b(1), ST(ONE, X) "fence w, w;" ST(ONE, Y),
          LD(A, Y) "xor t0, %0, %0; add t0, t0, %2;" LD(B, "(t0)"))

/* Load buffering: each hart reads what the other writes later. */
#define LB(name, between) TWO_HARTS(lb_##name, a(0) && a(1), LD(A, X) between ST(ONE, Y), LD(A, Y) between ST(ONE, X))
LB(fences, "fence r, w;")
LB(control_dependency, "bnez %0, 1f; 1:")

/* Writes to two locations, which must fit one order. */
TWO_HARTS(two_plus_two_writes, x == 1 && y == 1,
          ST(ONE, X) "fence w, w;" ST(TWO, Y), ST(ONE, Y) "fence w, w;" ST(TWO, X))
TWO_HARTS(r, y == 2 && !a(1), ST(ONE, X) "fence w, w;" ST(ONE, Y), ST(TWO, Y) "fence w, r;" LD(A, X))
TWO_HARTS(s, x == 2 && a(1), ST(TWO, X) "fence w, w;" ST(ONE, Y), LD(A, Y) "fence r, w;" ST(ONE, X))

/* Coherence: one location, with no fences. */
TWO_HARTS(read_read, a(1) > b(1) || x != 2, ST(ONE, X) ST(TWO, X), LD(A, X) LD(B, X))
TWO_HARTS(read_write, a(1) == 2 || (a(1) == 1 && x == 1), ST(ONE, X), LD(A, X) ST(TWO, X))
TWO_HARTS(write_read, !a(1) || (a(1) == 1 && x == 2), ST(ONE, X), ST(TWO, X) LD(A, X))

/* Atomicity: nothing comes between the read and the write. */
TWO_HARTS(swaps, !a(0) == !a(1), SWAP("", A, ONE, X), SWAP("", A, TWO, X))
TWO_HARTS(reservations, !a(0) == !a(1), LR_SC("", "", A, ONE, X), LR_SC("", "", A, TWO, X))
TWO_HARTS(store_against_reservation, !a(0) && x == 1, LR_SC("", "", A, ONE, X), ST(TWO, X))
TWO_HARTS(store_against_maximum, x != 2, "amomaxu.d " A ONE X, ST(TWO, X))
TWO_HARTS(store_beside_word_amo, x != (2ul << 32 | 1), "amoor.w " A ONE X, "sw %5, 4(%2)")

/* A write reaches all other harts at once. */
RACE(write_to_read_causality, forbidden, 3, a(1) && a(2) && !b(2),
     ST(ONE, X), LD(A, X) "fence r, w;" ST(ONE, Y), LD(A, Y) "fence r, r;" LD(B, X), "")
RACE(read_to_write_causality, forbidden, 3, a(1) && !b(1) && !a(2),
     ST(ONE, X), LD(A, X) "fence r, r;" LD(B, Y), ST(ONE, Y) "fence w, r;" LD(A, X), "")
#define IRIW(name, reader) \
    RACE(iriw_##name, forbidden, 4, a(1) && !b(1) && a(3) && !b(3), ST(ONE, X), reader(X, Y), ST(ONE, Y), reader(Y, X))
#define FENCED_READS(first, second) LD(A, first) "fence r, r;" LD(B, second)
#define ACQUIRING_READS(first, second) LR(".aq", A, first) LD(B, second)
IRIW(fences, FENCED_READS)
IRIW(acquire, ACQUIRING_READS)

/* Hart 1 stores to X twice, strictly between hart 0's lr and sc. */
static volatile u64 last_value, sc_failed;

static void intrude(void) {
    volatile u64 *x = &cells[0].x, *step = &cells[0].y;
    if (hart->id == 0) {
        asm volatile("lr.d.aq zero, (%0)" : : "r"(x) : "memory");
        *step = 1;
        WAIT_UNTIL(*step == 2);
        asm volatile("sc.d %0, zero, (%1)" : "=r"(sc_failed) : "r"(x) : "memory");
    } else {
        WAIT_UNTIL(*step == 1);
        *x = 1;
        *x = last_value;
        fence();
        *step = 2;
    }
}

TEST(sc_notices_a_changed_value_and_a_restored_one, IN_M | FEW) {
    cells[0].x = cells[0].y = 0;
    last_value = round_number % 2;
    on_harts(2, intrude);
    CHECK_EQ(sc_failed, 1);
}

/* A stack without locks, whose pop is right only if sc notices a restored value. */
#define POPS 20000
static struct node { struct node *volatile next; volatile u64 uses; } nodes[HARTS + 1], *volatile top;

static void pop_and_push(void) {
    REPEAT(POPS) {
        struct node *node;
        u64 scratch;
        asm volatile("1: lr.d.aq %0, (%2); ld %1, (%0); li t0, 40; 2: addi t0, t0, -1; bnez t0, 2b;"
                     "sc.d.rl %1, %1, (%2); bnez %1, 1b"
                     : "=&r"(node), "=&r"(scratch) : "r"(&top) : "t0", "memory");
        node->uses++;
        struct node *old = top;
        do node->next = old;
        while (!__atomic_compare_exchange_n(&top, &old, node, 1, __ATOMIC_RELEASE, __ATOMIC_RELAXED));
    }
}

TEST(a_stack_that_relies_on_sc_loses_nothing, IN_M | ONCE) {
    REPEAT(HARTS) nodes[i].next = &nodes[i + 1];
    top = nodes;
    on_harts(HARTS, pop_and_push);
    u64 count = 0, uses = 0;
    for (struct node *node = top; node && count <= HARTS + 1; node = node->next) count++, uses += node->uses;
    CHECK_EQ(count, HARTS + 1);
    CHECK_EQ(uses, HARTS * POPS);
}
