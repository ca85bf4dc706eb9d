/* Page tables. They live in RAM that is mapped to itself, so every mode can edit them. */
#include "test.h"

#define TABLES (RAM + (28 << 20))

u64 levels, window;

static u64 root, tables_used;
static volatile u64 *ram_entry;

static u64 new_table(void) {
    u64 table = TABLES + PAGE * tables_used++;
    CHECK(table < FRAME(0));
    REPEAT(512) AT(u64, table + 8 * i) = 0;
    return table;
}

volatile u64 *entry(u64 address, u64 level) {
    u64 table = root;
    for (u64 at = levels - 1;; at--) {
        volatile u64 *pte = &AT(u64, table + 8 * (address >> (12 + 9 * at) & 511));
        if (at == level) return pte;
        if ((*pte & (PTE_V | PTE_R | PTE_W | PTE_X)) != PTE_V) *pte = PTE(new_table(), PTE_V);
        table = *pte << 10 >> 20 << 12;
    }
}

static void sfence_vma(u64 address) {
    asm volatile("sfence.vma %0" : : "r"(address) : "memory");
}

void map_at_level(u64 level, u64 address, u64 frame, u64 flags) {
    *entry(address, level) = PTE(frame, flags | (hart->mode == USER ? PTE_U : 0));
    if (hart->mode == USER) AS(MACHINE, sfence_vma(address));
    else sfence_vma(address);
}

u64 new_address_space(u64 depth) {
    levels = depth;
    window = -BIT(11 + 9 * depth);
    root = new_table();
    ram_entry = entry(RAM, 2);
    *ram_entry = PTE(RAM, PTE_DATA | PTE_CODE);
    return (5 + depth) << 60 | root / PAGE;
}

void give_ram_to(enum mode mode) {
    if (!levels || mode == MACHINE || !!(*ram_entry & PTE_U) == (mode == USER)) return;
    *ram_entry ^= PTE_U;
    asm volatile("sfence.vma" : : : "memory");
}

void forget_address_spaces(void) {
    levels = tables_used = 0;
}
