/* A guest that does to its machine whatever SEED says, ROUNDS times over, and then keeps it as busy as it can.
 *
 * It drives each device well enough to get requests served, with a mistake in any field now and then. No decision
 * depends on what a device answers, and no address that it hands out is its own, so that it lives to say "survived".
 * With ON_SBI it makes calls to the SBI instead. Build it without compressed instructions: a trap skips four bytes. */
#include "runtime/riscv.h"

#define TABLES 0x81000000ul
#define DATA 0x81200000ul
#define END 0x81600000ul
#define PICK(...) ({ const u64 choices_[] = {__VA_ARGS__}; choices_[below(sizeof choices_ / 8)]; })

static u8 stacks[2][4096] __attribute__((used, aligned(16)));
static volatile u64 companion_must_rest, companion_rests;
register u64 state asm("tp");

#ifdef ON_SBI
#define MODE "s"
#else
#define MODE "m"
#endif

asm(".text; .globl _start; _start:"
#ifndef ON_SBI
    "csrr a0, mhartid;"
#endif
    "lla t0, 1f; csrw " MODE "tvec, t0; addi t0, a0, 1; slli t0, t0, 12; lla sp, stacks; add sp, sp, t0; j start;"
    "1: csrr gp, " MODE "epc; addi gp, gp, 4; csrw " MODE "epc, gp; " MODE "ret");

static u64 random(void) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state * 0x9e3779b97f4a7c15;
}

static u64 below(u64 limit) {
    return (random() >> 16) % limit;
}

/* A number, a length or an address, most often at an edge. */
static u64 odd(void) {
    u64 value = random();
    switch (below(10)) {
    case 0 ... 2: return value >> 61;
    case 3: return -(value >> 62);
    case 4: value = BIT(value >> 58) - below(2); break;
    case 5: return DATA + (value >> 48);
    case 6: return END - (value >> 58);
    case 7: return TABLES + (value >> 43);
    case 8: value >>= below(64);
    }
    return (u32)value >> 24 == RAM >> 24 ? value | BIT(24) : value;
}

static u64 mostly(u64 value) {
    return below(48) ? value : odd();
}

static void say(const char *text) {
    UART(3) = UART(4) = 0;
    while (*text) UART(THR) = *text++;
}

#ifdef ON_SBI

extern char _start[];

/* Any call but those that end the machine, stop hart 0 or leave a hart asleep. */
static void call(u64 hart) {
    enum { HSM = 0x48534d, DBCN = 0x4442434e };
    u64 extension = PICK(below(8), 0x10, 0x54494d45, 0x735049, 0x52464e43, HSM, DBCN, 0x53525354, odd() | 16);
    u64 function = mostly(below(4)), x[5] = {odd(), odd(), odd(), odd(), odd()};
    if (extension == 0x53525354) x[0] |= 4;
    if (extension == DBCN && function == 0) x[0] %= 64;
    if (extension == HSM && function == 0) x[1] = PICK((u64)_start, 0, END, DATA + 1);
    if (extension == HSM && function == 1 && hart == 0) return;
    if (extension == HSM && function == 3) x[0] |= 1;
    register u64 a0 asm("a0") = x[0], a1 asm("a1") = x[1], a2 asm("a2") = x[2], a3 asm("a3") = x[3];
    register u64 a4 asm("a4") = x[4], a6 asm("a6") = function, a7 asm("a7") = extension;
    asm volatile("ecall" : "+r"(a0), "+r"(a1) : "r"(a2), "r"(a3), "r"(a4), "r"(a6), "r"(a7) : "memory");
}

void start(u64 hart, u64 argument) {
    state = (SEED + (hart ? argument : 0)) << 1 | 1;
    for (u64 round = 0; hart ? !companion_must_rest : round < ROUNDS; round++) call(hart);
    if (!hart) companion_must_rest = 1, say("survived\n");
    for (;;) asm volatile("li a0, 0; li a7, 5; ecall" : : : "a0", "a7");
}

#else

/* Each kind is there twice: in virtio-mmio slots 0 to 4, and in PCI slots 1 to 5. */
enum { DISK, NET, RNG, CONSOLE, SHARE, KINDS, DEVICES = 2 * KINDS, QUEUES = 4 };
enum { NEXT = 1, WRITE = 2, INDIRECT = 4 };

#define MMIO(device) (0x10001000 + PAGE * (device))
#define CONFIG(device) (0x30000000 + 8 * PAGE * ((device) - KINDS + 1))
#define PORTS(device) (0x3000000 + 0x200ul * (device))
#define BAR(device) (0x40000000 + 4 * PAGE * (device))
#define TABLE(device, queue) (TABLES + 8 * PAGE * ((device) * QUEUES + (queue)))
#define AVAIL(device, queue) (TABLE(device, queue) + 16 * drivers[device].size)
#define USED(device, queue) ((AVAIL(device, queue) + 4 + 2 * drivers[device].size + PAGE - 1) & -PAGE)

static struct {
    u64 size, is_modern, was_served;
    u16 next[QUEUES];
} drivers[DEVICES];

static void touch(u64 address, u64 may_write) {
    u64 size = BIT(PICK(0, 1, 2, 2, 2, 3)), value = odd();
    if (below(8)) address &= -size;
    switch (may_write && below(3) ? size : -size) {
    case 1: AT(u8, address) = value; break;
    case 2: AT(u16, address) = value; break;
    case 4: AT(u32, address) = value; break;
    case 8: AT(u64, address) = value; break;
    case -1: (void)AT(u8, address); break;
    case -2: (void)AT(u16, address); break;
    case -4: (void)AT(u32, address); break;
    default: (void)AT(u64, address);
    }
}

/* In the ROM, the finisher beyond its register, the RTC, the CLINT, the SSWI, the PLIC or the UART. */
static u64 plain_register(void) {
    static const u32 windows[][2] = {
        {0x1000, 0xf008}, {0x100008, 0xff8}, {0x101000, 0x28}, {0x2000000, 16}, {0x2004000, 24}, {0x200bff0, 24},
        {0x2f00000, 16}, {0xc000000, 0x190}, {0xc001000, 16}, {0xc002000, 0x290}, {0xc200000, 16}, {0xc201000, 16},
        {0xc000000, 0x600008}, {0x10000000, 9}, {0x10000000, 0x108},
    };
    const u32 *window = windows[below(sizeof windows / 8)];
    return window[0] + below(window[1]);
}

static u64 virtio_register(u64 device) {
    if (!below(16)) return PICK(MMIO(below(9)), 0x30000000 + PAGE * below(0x10000), 0x300f000) + below(PAGE);
    if (device < KINDS) return MMIO(device) + below(0x120);
    return PICK(CONFIG(device) + below(0xa0), PORTS(device) + below(40), BAR(device) + PAGE * below(4) + below(64));
}

static void set_up(u64 device, u64 size, u32 features) {
    u64 is_pci = device >= KINDS, base = is_pci ? BAR(device) : MMIO(device), ports = PORTS(device);
    u64 is_modern = drivers[device].is_modern = is_pci ? below(2) : AT(u32, base + 4) == 2;
    drivers[device].size = is_pci && !is_modern ? 256 : size;
    if (is_pci) {
        AT(u32, CONFIG(device) + 0x10) = ports & 0xffff, AT(u64, CONFIG(device) + 0x20) = base;
        AT(u16, CONFIG(device) + 4) = 7, AT(u8, base + 20) = 0;
        AT(u32, is_modern ? base + 12 : ports + 4) = features;
    } else {
        AT(u32, base + 0x70) = 0, AT(u32, base + 0x20) = features, AT(u32, base + 0x28) = PAGE;
    }
    for (u64 queue = 0; queue < QUEUES; queue++) {
        u64 table = TABLE(device, queue), avail = AVAIL(device, queue), used = USED(device, queue);
        AT(u32, avail) = AT(u32, used) = drivers[device].next[queue] = 0;
        if (is_pci && is_modern) {
            AT(u16, base + 22) = queue, AT(u16, base + 24) = size;
            AT(u64, base + 32) = table, AT(u64, base + 40) = avail, AT(u64, base + 48) = used, AT(u16, base + 28) = 1;
        } else if (is_pci) {
            AT(u16, ports + 14) = queue, AT(u32, ports + 8) = table / PAGE;
        } else {
            AT(u32, base + 0x30) = queue, AT(u32, base + 0x38) = size, AT(u32, base + 0x40) = table / PAGE;
            AT(u64, base + 0x80) = table, AT(u64, base + 0x90) = avail, AT(u64, base + 0xa0) = used;
            AT(u32, base + 0x44) = 1;
        }
    }
    if (is_pci) AT(u8, base + 20) = 15;
    else AT(u32, base + 0x70) = 15;
}

static void describe(u64 table, u64 index, u64 address, u32 len, u16 flags, u16 next) {
    AT(u64, table + 16 * index) = address;
    AT(u64, table + 16 * index + 8) = len | (u64)flags << 32 | (u64)next << 48;
}

static void offer(u64 device, u64 queue, u16 head) {
    AT(u16, AVAIL(device, queue) + 4 + 2 * (drivers[device].next[queue]++ % drivers[device].size)) = head;
    AT(u16, AVAIL(device, queue) + 2) = drivers[device].next[queue];
}

static void notify(u64 device, u64 queue) {
    if (device < KINDS) AT(u32, MMIO(device) + 0x50) = queue;
    else AT(u16, drivers[device].is_modern ? BAR(device) + 3 * PAGE + 4 * queue : PORTS(device) + 16) = queue;
}

/* Writes the start of a request that the device might understand. */
static void compose(u64 kind, u64 at) {
    static const char arp[] = "\0\0\0\0\0\0\0\0\0\0\0\0BCAST!CARD..\x08\x06\0\1\x08\0\6\4\0\1CARD..\12\0\2\17......\12\0\2\2";
    static const char version[] = "\x15\0\0\0d\0\0\0\x20\0\0\x08\0" "9P2000.L";
    const char *text = kind == NET ? arp + 2 * below(2) : version;
    for (u64 i = 0; i < 64; i += 8) AT(u64, at + i) = mostly(0);
    if (kind == DISK) AT(u64, at) = PICK(0, 0, 1, 1, 4, 8, 11, 13), AT(u64, at + 8) = mostly(below(64));
    if (kind == CONSOLE) AT(u64, at) = below(2) | below(8) << 32 | BIT(48);
    if (kind == SHARE && below(8)) AT(u64, at) = 64 | PICK(104, 110, 12, 40, 24, 116, 120, 2 * below(64)) << 32;
    else if (kind == NET || kind == SHARE)
        for (u64 i = 0; i < (kind == NET ? sizeof arp - 3 : sizeof version); i++) AT(u8, at + i) = text[i];
}

static void request(u64 device) {
    u64 kind = device % KINDS, queue = kind == NET ? below(2) : kind == CONSOLE ? below(QUEUES) : 0;
    u64 size = drivers[device].size, head = below(size), table = TABLE(device, queue), index = head;
    u64 is_receiving = kind == RNG || ((kind == NET || kind == CONSOLE) && queue % 2 == 0), count = 2 + below(3);
    if (!below(4)) {
        u64 indirect = DATA + 0x10000 + 64 * below(64);
        describe(table, head, mostly(indirect), mostly(16 * count), mostly(INDIRECT), 0);
        table = indirect, index = 0, size = count;
    }
    for (u64 i = 0; i < count; i++, index = (index + 1) % size) {
        u64 at = DATA + 8 * below(0x1000), len = i == 0 ? (kind == DISK ? 16 : 64) : PICK(512, 512, 4096, 0);
        u64 flags = (is_receiving || (i && (i == count - 1 || kind != DISK)) ? WRITE : 0) | (i < count - 1 ? NEXT : 0);
        if (i == 0) compose(kind, at);
        if (kind == DISK && i) len = i == count - 1 ? 1 : len, flags |= WRITE * (i > 1 || below(2));
        describe(table, index, mostly(at), mostly(len), mostly(flags), mostly((index + 1) % size));
    }
    offer(device, queue, mostly(head));
    if (!below(64)) AT(u32, AVAIL(device, queue)) = odd();
    u16 before = AT(u16, USED(device, queue) + 2);
    notify(device, queue);
    drivers[device].was_served |= AT(u16, USED(device, queue) + 2) == (u16)(before + 1);
}

/* Accesses through page tables that point anywhere, at devices and at each other. PMP keeps them off this program. */
static void misuse_paging(void) {
    csr_write(pmpaddr0, (TABLES | (BIT(23) - 1)) >> 2);
    csr_write(pmpaddr1, (0xc000000 | (BIT(25) - 1)) >> 2);
    csr_write(pmpcfg0, 0x101 * (PMP_NAPOT | PMP_R | PMP_W));
    for (u64 round = 0; round < ROUNDS; round++) {
        u64 frame = PICK(DATA + PAGE * below(4), DATA + PAGE * below(4), DATA, plain_register(), odd()) & -PAGE;
        AT(u64, DATA + PAGE * below(4) + 8 * below(4)) = mostly(PTE(frame, below(2) ? PTE_V : below(256) | PTE_V));
        if (!below(8)) csr_write(satp, mostly((8 + below(3)) << 60 | DATA / PAGE));
        if (!below(8)) csr_write(menvcfg, random() & (ADUE | PBMTE));
        if (!below(4)) asm volatile("sfence.vma");
        u64 address = mostly(random() & 0x0003018180c0603f & (BIT(39) - 1)), value = odd();
        u64 status = MPRV | MPP(below(2)) | (random() & (SUM | MXR));
        /* A trap's return leaves U-mode in MPP, so no access is made with M-mode's rights. */
        asm volatile("csrw mstatus, %2; ld gp, 0(%0); sh %1, 7(%0); amoadd.d zero, %1, (%0); csrw mstatus, zero"
                     : : "r"(address), "r"(value), "r"(status) : "memory");
    }
}

/* Any call that neither ends the machine, waits for input, runs a command, nor names a file outside the folder. */
static void misuse_semihosting(void) {
    static const char names[][24] = {"scratch", "none/such", ":semihosting-features", "."};
    for (u64 round = 0; round < ROUNDS / 8; round++) {
        u64 operation = PICK(1, 1, 2, 3, 4, 5, 6, 8, 9, 10, 12, 13, 16, 17, 19, 21, 22, 48, 49, 64 + below(64));
        volatile u64 block[] = {mostly(below(16)), odd(), mostly(below(PAGE))};
        if (operation == 1) block[0] = (u64)names[below(4)], block[1] = mostly(below(12)), block[2] = mostly(24);
        u64 argument = operation == 1 ? (u64)block : mostly((u64)block);
        register u64 a0 asm("a0") = operation, a1 asm("a1") = argument;
        asm volatile(".balign 16; slli zero, zero, 31; ebreak; srai zero, zero, 7" : "+r"(a0) : "r"(a1) : "memory");
    }
}

/* A full queue of the longest chains, which is terabytes. */
static void flood(u64 device, u64 queue) {
    set_up(device, 1024, 0);
    for (u64 i = 0; i < 1024; i++) {
        describe(TABLE(device, queue), i, DATA, END - DATA - 1, i < 1023 ? NEXT : 0, i + 1);
        offer(device, queue, 0);
    }
    notify(device, queue);
}

void start(u64 hart) {
    state = (2 * SEED + hart) << 1 | 1;
    if (hart) {
        while (!companion_must_rest) touch(plain_register(), 1), touch(virtio_register(below(DEVICES)), 0);
        for (companion_rests = 1;;) wfi();
    }
    for (u64 device = 0; device < DEVICES; device++) set_up(device, 8, -1);
    for (u64 round = 0; round < ROUNDS; round++) {
        u64 device = below(DEVICES), choice = below(16);
        if (choice == 0) set_up(device, PICK(1, 5, 8, 16, 256, 1024), random());
        else if (choice < 4) touch(plain_register(), 1);
        else if (choice < 8) touch(virtio_register(device), 1);
        else request(device);
    }
    for (companion_must_rest = 1; !companion_rests;) pause();
    for (u64 device = 0; device < DEVICES; device++) set_up(device, 8, 0);
    misuse_paging();
    misuse_semihosting();
    for (u64 device = 0; device < DEVICES; device++)
        if (!drivers[device].was_served) say("a device served no request\n");
    say("survived\n");
    for (;;) flood(CONSOLE, 1);
}

#endif
