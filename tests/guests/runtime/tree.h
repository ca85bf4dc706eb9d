/* Reads the device tree. */
#pragma once

#include "test.h"

static inline u32 big_endian_word(u64 address) {
    u32 word = 0;
    REPEAT(4) word = word << 8 | AT(u8, address + i);
    return word;
}

static inline int is_at(u64 address, const char *text) {
    do if (AT(char, address++) != *text) return 0;
    while (*text++);
    return 1;
}

/* The address of the value of the first property with this name. Its length is the word 8 bytes before. */
static inline u64 property(const char *name) {
    enum { BEGIN_NODE = 1, PROPERTY = 3, END = 9 };
    CHECK_EQ(big_endian_word(device_tree), 0xd00dfeed);
    u64 at = device_tree + big_endian_word(device_tree + 8), names = device_tree + big_endian_word(device_tree + 12);
    for (;; at = (at + 3) & -4) {
        u32 token = big_endian_word(at);
        at += 4;
        CHECK(token != END);
        if (token == BEGIN_NODE) while (AT(char, at++)) {}
        if (token != PROPERTY) continue;
        if (is_at(names + big_endian_word(at + 4), name)) return at + 8;
        at += 8 + big_endian_word(at);
    }
}

/* Whether the tree gives the first hart this extension. */
static inline int lists(const char *extension) {
    u64 at = property("riscv,isa-extensions"), end = at + big_endian_word(at - 8);
    while (at < end && !is_at(at, extension))
        while (AT(char, at++)) {}
    return at < end;
}
