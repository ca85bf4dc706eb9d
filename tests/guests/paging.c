/* Address translation, and everything that must change what a TLB holds. */
#include "runtime/test.h"

#define MEGAPAGE (512 * PAGE)
#define sfence_all() asm volatile("sfence.vma" : : : "memory")

#define CHECK_LOAD(address, allowed) CHECK_THAT("cause", try_load(address), (allowed) ? NO_TRAP : LOAD_PAGE)
#define CHECK_STORE(address, allowed) CHECK_THAT("cause", try_store(address, 0), (allowed) ? NO_TRAP : STORE_PAGE)

static void label_frames(void) {
    REPEAT(3) AT(u64, FRAME(i)) = i;
}

/* This comes first, while menvcfg is as reset left it. */
TEST(the_hart_sets_a_and_d, IN_S | IN_U | PAGED) {
    volatile u64 *pte = entry(window, 0);
    map(window, FRAME(0), PTE_V | PTE_R | PTE_W);
    CHECK_OK(try_store(window, round_number));
    CHECK_EQ(*pte & (PTE_A | PTE_D), PTE_A | PTE_D);

    /* The load must not leave a cached entry through which a store passes unrecorded. */
    map(window, FRAME(0), PTE_V | PTE_R | PTE_W);
    CHECK_RESULT(try_load(window), round_number);
    CHECK_EQ(*pte & (PTE_A | PTE_D), PTE_A);
    CHECK_OK(round_number & 1 ? try_store(window, 0) : TRY("amoadd.d zero, zero, (%1)", "r"(window)));
    CHECK_EQ(*pte & (PTE_A | PTE_D), PTE_A | PTE_D);
    CHECK_EQ(*entry(window, 1) & (PTE_A | PTE_D), 0);

    if (!round_number) write_function(FRAME(4), 1);
    map(window, FRAME(4), PTE_V | PTE_X);
    CHECK_STORE(window, 0);
    CHECK_RESULT(try_call(window), 1);
    CHECK_EQ(*pte & (PTE_A | PTE_D), PTE_A);
}

TEST(without_adue_a_clear_a_or_d_faults, IN_S | PAGED) {
    if (!round_number) AS(MACHINE, csr_clear(menvcfg, ADUE); sfence_all());
    u64 bits = round_number % 4 * PTE_A, flags = PTE_V | PTE_R | PTE_W | PTE_X | bits;
    map(window, FRAME(0), flags);
    CHECK_LOAD(window, bits & PTE_A);
    CHECK_STORE(window, bits == (PTE_A | PTE_D));
    if (!(bits & PTE_A)) CHECK_TRAP_AT(try_call(window), FETCH_PAGE, window, window);
    CHECK_EQ(*entry(window, 0), PTE(FRAME(0), flags));
}

TEST(a_leaf_grants_what_it_says, IN_S | IN_U | PAGED) {
    if (!round_number) write_function(FRAME(0), 1);
    u64 rwx = round_number % 8 * PTE_R, data = window + 64;
    /* No permission at all is a pointer in the last level, and write without read is reserved. */
    u64 granted = (rwx & (PTE_R | PTE_W)) == PTE_W ? 0 : rwx;
    map(window, FRAME(0), PTE_V | PTE_A | PTE_D | rwx);
    CHECK_LOAD(data, granted & PTE_R);
    CHECK_STORE(data, granted & PTE_W);
    CHECK_EQ(TRY("amoor.w %0, zero, (%1)", "r"(data)), granted & PTE_W ? NO_TRAP : STORE_PAGE);
    CHECK_EQ(try_call(window), granted & PTE_X ? NO_TRAP : FETCH_PAGE);
}

TEST(malformed_entries_fault, IN_S | PAGED) {
    map(window, FRAME(0), PTE_DATA);
    CHECK_LOAD(window, 1);
    volatile u64 *pointer = entry(window, 1 + round_number % (levels - 1));
    static const u64 reserved[] = {BIT(62), BIT(54), BIT(60), BIT(61), BIT(63), PTE_A, PTE_D};
    *pointer ^= reserved[round_number % 7];
    sfence_all();
    CHECK_TRAP(try_load(window), LOAD_PAGE, window);
    *pointer ^= reserved[round_number % 7];

    map(window, FRAME(0), PTE_DATA | BIT(54 + round_number % 10));
    CHECK_TRAP(try_load(window), LOAD_PAGE, window);
    map(window, FRAME(0), PTE_DATA & ~PTE_V);
    CHECK_TRAP(try_store(window + 5, 0), STORE_PAGE, window + 5);
    map_at_level(1, window + MEGAPAGE, FRAME(BIT(round_number % 9)), PTE_DATA);
    CHECK_TRAP(try_load(window + MEGAPAGE), LOAD_PAGE, window + MEGAPAGE);
}

TEST(an_address_must_be_sign_extended, IN_S | IN_U | PAGED) {
    if (!round_number) map(window, FRAME(0), PTE_DATA);
    CHECK_LOAD(window, 1);
    u64 address = window ^ BIT(12 + 9 * levels + round_number % (52 - 9 * levels));
    CHECK_TRAP(try_load(address), LOAD_PAGE, address);
    CHECK_TRAP(try_store(BIT(63) | FRAME(0), 0), STORE_PAGE, BIT(63) | FRAME(0));
    CHECK_TRAP_AT(try_call(BIT(62) | RAM), FETCH_PAGE, BIT(62) | RAM, BIT(62) | RAM);
}

TEST(a_walk_or_a_leaf_outside_memory_is_an_access_fault, IN_S | PAGED) {
    map(window, NOWHERE, PTE_DATA | PTE_CODE);
    map_at_level(1, window + MEGAPAGE, NOWHERE, PTE_V);
    REPEAT(2) {
        u64 address = window + i * MEGAPAGE;
        CHECK_TRAP(try_load(address), LOAD_ACCESS, address);
        CHECK_TRAP(try_store(address, 0), STORE_ACCESS, address);
        CHECK_TRAP_AT(try_call(address), FETCH_ACCESS, address, address);
    }
}

TEST(every_level_can_hold_a_leaf, IN_S | PAGED) {
    u64 level = round_number % levels, size = PAGE << 9 * level, address = window + size;
    AT(u64, FRAME(3) + 8) = round_number;
    map_at_level(level, address, FRAME(3) & -size, PTE_DATA);
    CHECK_RESULT(try_load(address + FRAME(3) % size + 8), round_number);
}

TEST(every_form_of_sfence_vma_drops_a_page, IN_S | PAGED) {
    label_frames();
    volatile u64 *pte = entry(window, 0);
#define CHECK_DROPS(sfence) ({ \
    map(window, FRAME(0), PTE_DATA); \
    CHECK_RESULT(try_load(window), 0); \
    CHECK_OK(try_store(window + 8, 0)); \
    *pte = PTE(FRAME(1), PTE_DATA & ~PTE_W); \
    CHECK_RESULT(TRY(sfence "; ld %0, -123(%1)", "r"(window + 123), "r"(OPAQUE(0))), 1); \
    CHECK_STORE(window + 8, 0); \
})
    CHECK_DROPS("sfence.vma");
    CHECK_DROPS("sfence.vma %1");
    CHECK_DROPS("sfence.vma zero, %2");
    CHECK_DROPS("sfence.vma %1, %2");
}

TEST(an_access_is_translated_again_after_a_fence_in_the_same_block, IN_S | PAGED) {
    label_frames();
    map(window, FRAME(1), PTE_DATA);
    CHECK_RESULT(TRY("ld t1, 0(%1); sd %3, 0(%2); sfence.vma %1; ld t2, 0(%1); sh3add %0, t1, t2",
                     "r"(window), "r"(entry(window, 0)), "r"(PTE(FRAME(2), PTE_DATA))), 8 + 2);
}

TEST(a_fence_for_one_address_drops_its_whole_superpage, IN_S | PAGED) {
    static const u64 pieces[] = {0, 1, 77, 256, 511};
    u64 half = round_number & 1;
    if (!round_number) REPEAT(10) {
        u64 frame = FRAME(i / 5 * 512 + pieces[i % 5]);
        write_function(frame, i);
    }
    *entry(window, 1) = PTE(FRAME(half * 512), PTE_DATA | PTE_CODE);
    CHECK_OK(TRY("sfence.vma %1", "r"(window + 300 * PAGE)));
    REPEAT(5) {
        u64 address = window + pieces[i] * PAGE;
        CHECK_EQ(AT(u32, address), LI_T1(5 * half + i));
        CHECK_RESULT(try_call(address), 5 * half + i);
    }

    /* The same for stores, and for a gigapage. */
    u64 giga = window + BIT(30);
    *entry(giga, 2) = PTE(RAM, half ? PTE_DATA : PTE_DATA & ~PTE_W);
    CHECK_OK(TRY("sfence.vma %1", "r"(giga)));
    REPEAT(3) CHECK_STORE(giga + FRAME(2 + 512 * i) - RAM, half);
}

TEST(a_full_fence_drops_cached_pointers, IN_S | PAGED) {
    label_frames();
    u64 table = FRAME(8 + round_number % 2);
    AT(u64, table) = PTE(FRAME(round_number % 2), PTE_DATA);
    *entry(window, 1) = PTE(table, PTE_V);
    sfence_all();
    CHECK_RESULT(try_load(window), round_number % 2);
}

/* Svvptc */
TEST(an_entry_that_becomes_valid_needs_no_fence, IN_S | PAGED) {
    label_frames();
    map(window, FRAME(1), 0);
    volatile u64 *pte = entry(window, round_number % levels), valid;
    *entry(window, 0) = PTE(FRAME(1), PTE_DATA);
    valid = *pte;
    *pte = 0;
    sfence_all();
    CHECK_LOAD(window, 0);
    CHECK_STORE(window, 0);
    *pte = valid;
    CHECK_RESULT(try_load(window), 1);
    CHECK_STORE(window, 1);
}

static u64 spaces[2];

/* Makes two address spaces with different ASIDs. The one numbered n has frames n and 4 + n at the window. */
static void make_two_spaces(void) {
    label_frames();
    REPEAT(2) {
        spaces[i] = new_address_space(levels) | (i + 1) << 44;
        write_function(FRAME(4 + i), i);
        map(window, FRAME(i), PTE_DATA);
        map(window + PAGE, FRAME(4 + i), PTE_CODE);
    }
}

static void switch_to(u64 space) {
    csr_write(satp, space);
    /* A hart without ASIDs relies on a fence. */
    if (csr_read(satp) != space) sfence_all();
}

TEST(satp_switches_address_spaces, IN_S | PAGED) {
    if (!round_number) make_two_spaces();
    REPEAT(2) {
        switch_to(spaces[i]);
        CHECK_RESULT(try_load(window), i);
        CHECK_RESULT(try_call(window + PAGE), i);
    }
}

TEST(a_global_pointer_makes_all_below_it_global, IN_S | PAGED) {
    u64 shared = window + MEGAPAGE, table = FRAME(8);
    if (!round_number) {
        label_frames();
        REPEAT(2) {
            spaces[i] = new_address_space(levels) | (i + 1) << 44;
            map(window, FRAME(i), PTE_DATA);
            *entry(shared, 1) = PTE(table, PTE_V | PTE_G);
        }
    }
    /* A fence in one address space drops the page from the other too. The neighbour stays private. */
    AT(u64, table) = PTE(FRAME(round_number % 3), PTE_DATA);
    CHECK_OK(round_number & 1 ? TRY("sfence.vma %1", "r"(shared)) : TRY("sfence.vma"));
    REPEAT(2) {
        switch_to(spaces[i]);
        CHECK_RESULT(try_load(shared), round_number % 3);
        CHECK_RESULT(try_load(window), i);
    }
}

TEST(satp_ignores_an_unknown_mode_and_0_turns_paging_off, IN_S | PAGED) {
    u64 satp = csr_read(satp), address = FRAME(0) + BIT(30);
    map(address, FRAME(0), PTE_DATA | PTE_G);
    static const u64 unknown[] = {1, 7, 11, 12, 15};
    CHECK_OK(TRY("csrw satp, %1", "r"(unknown[round_number % 5] << 60 | 0x1234)));
    CHECK_EQ(csr_read(satp), satp);
    CHECK_LOAD(address, 1);
    csr_write(satp, 0);
    CHECK_TRAP(try_load(address), LOAD_ACCESS, address);
    CHECK_OK(try_load((u64)&MTIME));
    csr_write(satp, satp);
    CHECK_LOAD(address, 1);
    CHECK_LOAD((u64)&MTIME, 0);
}

TEST(sum_and_mxr_take_effect_at_once, IN_S | PAGED) {
    u64 user = window, code = window + PAGE, user_code = window + 2 * PAGE;
    if (!round_number) {
        write_function(FRAME(4), 1);
        map(user, FRAME(0), PTE_DATA | PTE_U);
        map(code, FRAME(4), PTE_CODE);
        map(user_code, FRAME(4), PTE_CODE | PTE_U);
    }
    u64 status = round_number % 4 * SUM;
    csr_write(sstatus, status);
    CHECK_LOAD(user, status & SUM);
    CHECK_STORE(user, status & SUM);
    CHECK_LOAD(code, status & MXR);
    CHECK_LOAD(user_code, status == (SUM | MXR));
    CHECK_EQ(try_call(user_code), FETCH_PAGE);

    csr_write(sstatus, 0);
    CHECK_TRAP(TRY_BETWEEN("csrs sstatus, %2; ld t1, 0(%1); csrc sstatus, %2", "ld t1, 8(%1)", "",
                           "r"(user), "r"(SUM)), LOAD_PAGE, user + 8);
    CHECK_TRAP(TRY_BETWEEN("csrs sstatus, %2; sd zero, 0(%1); csrc sstatus, %2", "sd zero, 8(%1)", "",
                           "r"(user), "r"(SUM)), STORE_PAGE, user + 8);
    CHECK_TRAP(TRY_BETWEEN("csrs sstatus, %2; ld t1, 0(%1); csrc sstatus, %2", "ld t1, 8(%1)", "",
                           "r"(code), "r"(MXR)), LOAD_PAGE, code + 8);
}

/* Goes to U-mode with no fence on the way, with an address in t2. */
static u64 try_as_user(u64 code, u64 address) {
    return TRY("csrw sepc, %1; mv t2, %2; csrc sstatus, %3; sret", "r"(code), "r"(address), "r"(SPP));
}

TEST(u_mode_cannot_use_what_s_mode_cached, IN_S | PAGED) {
    u64 data = window, code = window + PAGE, user = window + 2 * PAGE;
    if (!round_number) {
        AT(u32, FRAME(4)) = 0x0003b303;     /* ld t1, 0(t2) */
        AT(u32, FRAME(4) + 4) = 0x0003b023; /* sd zero, 0(t2) */
        write_function(FRAME(4) + 8, 1);
        map(data, FRAME(0), PTE_DATA);
        map(code, FRAME(4), PTE_CODE);
        map(user, FRAME(4), PTE_CODE | PTE_U);
    }
    CHECK_OK(TRY("mv t2, %2; jalr %1", "r"(code), "r"(data)));
    CHECK_TRAP_AT(try_as_user(user, data), LOAD_PAGE, user, data);
    CHECK_TRAP_AT(try_as_user(user + 4, data), STORE_PAGE, user + 4, data);
    CHECK_TRAP_AT(try_as_user(code, data), FETCH_PAGE, code, code);
    CHECK_TRAP_AT(try_call(user), FETCH_PAGE, user, user);
}

#define WITH_MPRV(status, access, address) \
    TRY_BETWEEN("csrw mstatus, %2", access, "csrw mstatus, zero", "r"(address), "r"(MPRV | (status)))

TEST(mprv_lends_m_mode_the_translation_of_mpp, IN_M | PAGED) {
    label_frames();
    u64 user = window, kernel = window + PAGE;
    if (!round_number) {
        map(user, FRAME(1), PTE_DATA | PTE_U);
        map(kernel, FRAME(2), PTE_DATA);
    }
    REPEAT(2) {
        u64 status = MPP(i), own = i == USER ? user : kernel, other = i == USER ? kernel : user;
        CHECK_RESULT(WITH_MPRV(status, "ld %0, 0(%1)", own), 1 + i);
        CHECK_TRAP(WITH_MPRV(status, "sd zero, 8(%1)", other), STORE_PAGE, other + 8);
    }
    CHECK_RESULT(WITH_MPRV(MPP(SUPERVISOR) | SUM, "ld %0, 0(%1)", user), 1);
    CHECK_TRAP(WITH_MPRV(MPP(MACHINE), "ld %0, 0(%1)", kernel), LOAD_ACCESS, kernel);
    CHECK_TRAP(try_load(kernel), LOAD_ACCESS, kernel);
}

TEST(a_misaligned_access_crosses_pages_whole_or_not_at_all, IN_S | IN_U | PAGED) {
    u64 before = 1 + round_number % 7, second = window + PAGE, address = second - before, value = 0x8877665544332211;
    volatile u64 *low = &AT(u64, FRAME(3) - 8), *high = &AT(u64, FRAME(0));
    *low = *high = 0;
    map(window, FRAME(2), PTE_DATA);
    map(second, FRAME(0), PTE_DATA & ~PTE_W);
    CHECK_TRAP(try_store(address, value), STORE_PAGE, second);
    CHECK_EQ(*low | *high, 0);

    map(second, FRAME(0), PTE_DATA);
    CHECK_OK(try_store(address, value));
    CHECK_EQ(*low, value << (64 - 8 * before));
    CHECK_EQ(*high, value >> 8 * before);
    CHECK_RESULT(try_load(address), value);

    map(window, FRAME(2), 0);
    CHECK_TRAP(try_store(address, 0), STORE_PAGE, address);
    CHECK_EQ(*high, value >> 8 * before);
    CHECK_TRAP(try_load(second + PAGE - before), LOAD_PAGE, second + PAGE);
    CHECK_EQ(hart->result, UNTOUCHED);
}

TEST(more_pages_than_a_tlb_holds, IN_S | PAGED | ONCE) {
    label_frames();
    for (u64 pass = 0; pass < 2; pass++) {
        /* 512 tables' worth of addresses, all through one table. */
        REPEAT(512) AT(u64, FRAME(8) + 8 * i) = PTE(FRAME((i + pass) % 3), PTE_DATA);
        REPEAT(20) *entry(window + i * MEGAPAGE, 1) = PTE(FRAME(8), PTE_V);
        sfence_all();
        REPEAT(20 * 512) CHECK_EQ(AT(u64, window + i * PAGE), (i % 512 + pass) % 3);
    }
}
