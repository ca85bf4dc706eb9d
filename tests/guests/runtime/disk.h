/* A driver for the virtio-blk device in the first slot. The harness gives the transport's version as VERSION. */
#pragma once

#include "test.h"

#define SLOT(n, offset) AT(u32, 0x10001000ul + 0x1000 * (n) + (offset))
#define REGISTER(offset) SLOT(0, offset)
#define SOURCE 1
#define SECTOR 512

enum {
    MAGIC = 0, TRANSPORT_VERSION = 4, DEVICE_ID = 8, DRIVER_FEATURES = 0x20, DRIVER_FEATURES_SEL = 0x24,
    GUEST_PAGE_SIZE = 0x28, QUEUE_NUM = 0x38, QUEUE_ALIGN = 0x3c, QUEUE_PFN = 0x40, QUEUE_READY = 0x44,
    QUEUE_NOTIFY = 0x50, INTERRUPT_STATUS = 0x60, INTERRUPT_ACK = 0x64, STATUS = 0x70, QUEUE_DESC = 0x80,
    QUEUE_DRIVER = 0x90, QUEUE_DEVICE = 0xa0, CAPACITY = 0x100,
};
enum { ACKNOWLEDGE_AND_DRIVER = 3, DRIVER_OK = 4, FEATURES_OK = 8, NEEDS_RESET = 64 };
enum { NEXT = 1, WRITABLE = 2 };
enum { READ = 0, WRITE = 1, FLUSH = 4, DISCARD = 11, WRITE_ZEROES = 13 };
enum { OK, IOERR, UNSUPP, PENDING = 0xff };

#define QUEUE_SIZE 16
/* Not 0, so that a used element that names it is no accident. */
#define HEAD 3

static volatile struct {
    struct { u64 address; u32 length; u16 flags, next; } descriptors[QUEUE_SIZE];
    struct { u16 flags, index, ring[QUEUE_SIZE]; } available;
    _Alignas(PAGE) struct { u16 flags, index; struct { u32 id, length; } ring[QUEUE_SIZE]; } used;
} queue;

static volatile struct { u32 type, reserved; u64 sector; } header;
static volatile u8 status;
static u16 chain_end;

static void start_device(void) {
    REGISTER(STATUS) = 0;
    queue.available.index = queue.used.index = 0;
    REGISTER(STATUS) = ACKNOWLEDGE_AND_DRIVER;
    REPEAT(VERSION) {
        REGISTER(DRIVER_FEATURES_SEL) = i;
        /* FLUSH, DISCARD and WRITE_ZEROES, and then VERSION_1. */
        REGISTER(DRIVER_FEATURES) = i ? 1 : BIT(9) | BIT(13) | BIT(14);
    }
    if (VERSION == 1) {
        REGISTER(GUEST_PAGE_SIZE) = PAGE;
        REGISTER(QUEUE_NUM) = QUEUE_SIZE;
        REGISTER(QUEUE_ALIGN) = PAGE;
        REGISTER(QUEUE_PFN) = (u64)&queue / PAGE;
    } else {
        REGISTER(STATUS) |= FEATURES_OK;
        REGISTER(QUEUE_NUM) = QUEUE_SIZE;
        REGISTER(QUEUE_DESC) = (u64)queue.descriptors;
        REGISTER(QUEUE_DRIVER) = (u64)&queue.available;
        REGISTER(QUEUE_DEVICE) = (u64)&queue.used;
        REGISTER(QUEUE_READY) = 1;
    }
    REGISTER(STATUS) |= DRIVER_OK;
    PLIC_PRIORITY(SOURCE) = 1;
    PLIC_ENABLE(0) = BIT(SOURCE);
}

static void begin(u32 type, u64 sector) {
    header.type = type;
    header.sector = sector;
    status = PENDING;
    chain_end = HEAD;
}

static void add(u64 address, u32 length, u16 flags) {
    if (chain_end != HEAD) queue.descriptors[chain_end - 1].flags |= NEXT;
    queue.descriptors[chain_end].address = address;
    queue.descriptors[chain_end].length = length;
    queue.descriptors[chain_end].flags = flags;
    queue.descriptors[chain_end].next = chain_end + 1;
    chain_end++;
}

static void notify(void) {
    queue.available.ring[queue.available.index % QUEUE_SIZE] = HEAD;
    fence();
    queue.available.index++;
    fence();
    REGISTER(QUEUE_NOTIFY) = 0;
}

/* Submits the chain, sleeps until its interrupt, and gives the used length. */
static u32 submit(void) {
    notify();
    csr_write(mie, BIT(MEI));
    do {
        while (!(csr_read(mip) & BIT(MEI))) wfi();
        CHECK_EQ(PLIC_CLAIM(0), SOURCE);
        REGISTER(INTERRUPT_ACK) = REGISTER(INTERRUPT_STATUS);
        PLIC_CLAIM(0) = SOURCE;
        fence();
    } while (queue.used.index != queue.available.index);
    fence();
    u16 last = (u16)(queue.used.index - 1) % QUEUE_SIZE;
    CHECK_EQ(queue.used.ring[last].id, HEAD);
    return queue.used.ring[last].length;
}
