/* Prints all that a guest could tell two runs apart by. In deterministic mode, none of it may differ. */
#include "runtime/tree.h"

static void report(const char *name, u64 value) {
    print(name);
    print_number(value, 16);
    print("\n");
}

static volatile u64 counter;

static void count(void) {
    REPEAT(3000000) counter++;
}

TEST(harts_race, IN_M | ONCE) {
    on_harts(2, count);
    report("count ", counter);
}

#ifndef ONLY_RACE

TEST(timers_interrupt_hot_code, IN_M | ONCE) {
    u64 digest = 0;
    csr_write(menvcfg, STCE);
    csr_set(mstatus, MIE);
    REPEAT(HOT) {
        u64 rounds = 0;
        hart->interrupts = 0;
        if (i % 2) MTIMECMP(0) = MTIME + 7 * i;
        else csr_write(stimecmp, csr_read(time) + 7 * i);
        csr_write(mie, i % 2 ? BIT(MTI) : BIT(STI));
        while (!hart->interrupts) rounds++;
        digest = 31 * digest + rounds + hart->trap.epc + csr_read(minstret) + MTIME;
    }
    report("interrupts ", digest);
}

/* Compiling the function takes away the right to write directly, and so causes misses that an interpreter lacks. */
TEST(a_translation_lasts_until_it_is_fenced, IN_S | PAGED | FEW) {
    map(window, FRAME(0), PTE_DATA);
    AT(u64, window) = 1;
    *entry(window, 0) = PTE(FRAME(1), PTE_DATA);
    write_function(FRAME(2 + round_number), 5);
    CHECK_RETURNS(FRAME(2 + round_number), 5);
    AT(u64, window) = 2;
    CHECK_EQ(AT(u64, FRAME(0)), 2);
    asm volatile("sfence.vma %0" : : "r"(window) : "memory");
    AT(u64, window) = 3;
    CHECK_EQ(AT(u64, FRAME(1)), 3);
}

TEST(an_instruction_takes_its_time, IN_M | ONCE) {
    u64 ticks = MTIME, instructions = csr_read(minstret);
    count();
    ticks = MTIME - ticks, instructions = csr_read(minstret) - instructions;
    report("nanoseconds per instruction ", (100 * ticks + instructions / 2) / instructions);
}

TEST(an_hour_passes_in_sleep, IN_M | ONCE) {
    u64 end = MTIME + 3600 * TICKS_PER_SECOND;
    MTIMECMP(0) = end;
    csr_write(mie, BIT(MTI));
    wfi();
    CHECK(MTIME - end < 10);
}

TEST(the_world_outside, IN_M | ONCE) {
    report("random ", big_endian_word(property("rng-seed")));
    u64 low = AT(u32, 0x101000), high = AT(u32, 0x101004);
    report("seconds ", (high << 32 | low) / 1000000000);
    report("time ", MTIME);
}

#endif
