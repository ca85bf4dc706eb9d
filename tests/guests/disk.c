/* virtio-blk on either transport version. The disk is raw, with a format that was probed.
 * Its byte n starts as n % 251. */
#include "runtime/disk.h"

#define SECTORS 128

static void build(u32 type, u64 sector, u64 buffer) {
    begin(type, sector);
    add((u64)&header, sizeof header, 0);
    if (type != FLUSH) add(buffer, SECTOR, type == WRITE ? 0 : WRITABLE);
    add((u64)&status, 1, WRITABLE);
}

static u8 request(u32 type, u64 sector, u64 buffer) {
    build(type, sector, buffer);
    submit();
    return status;
}

static void check_contents(u64 buffer, u64 offset, u64 length) {
    REPEAT(length) CHECK_EQ(AT(u8, buffer + i), (offset + i) % 251);
}

TEST(slots_tell_their_version_and_device, IN_M | ONCE) {
    REPEAT(8) {
        CHECK_EQ(SLOT(i, MAGIC), 0x74726976);
        CHECK_EQ(SLOT(i, TRANSPORT_VERSION), VERSION);
        CHECK_EQ(SLOT(i, DEVICE_ID), i ? 0 : 2);
    }
    CHECK_EQ(REGISTER(CAPACITY), SECTORS);
    start_device();
}

TEST(a_read_fills_separate_buffers_in_order, IN_M) {
    u64 sector = round_number % 64;
    begin(READ, sector);
    add((u64)&header, sizeof header, 0);
    REPEAT(3) add(FRAME(2 - i), SECTOR, WRITABLE);
    add((u64)&status, 1, WRITABLE);
    CHECK_EQ(submit(), 1537);
    CHECK_EQ(status, OK);
    REPEAT(3) check_contents(FRAME(2 - i), (sector + i) * SECTOR, SECTOR);
}

TEST(a_chain_may_split_a_request_at_any_byte, IN_M) {
    u64 sector = round_number % 64, in_header = 1 + round_number % 15, in_data = 1 + round_number * 5 % (SECTOR - 1);
    begin(READ, sector);
    add((u64)&header, in_header, 0);
    add((u64)&header + in_header, sizeof header - in_header, 0);
    add(FRAME(0) + 1, in_data, WRITABLE);
    /* The status shares a descriptor with the end of the data. */
    add(FRAME(1), SECTOR - in_data + 1, WRITABLE);
    CHECK_EQ(submit(), SECTOR + 1);
    check_contents(FRAME(0) + 1, sector * SECTOR, in_data);
    check_contents(FRAME(1), sector * SECTOR + in_data, SECTOR - in_data);
    CHECK_EQ(AT(u8, FRAME(1) + SECTOR - in_data), OK);
}

TEST(a_buffer_may_end_where_ram_does, IN_M | FEW) {
    CHECK_EQ(request(READ, round_number, RAM_END - SECTOR), OK);
    check_contents(RAM_END - SECTOR, round_number * SECTOR, SECTOR);
}

TEST(bad_requests_get_an_error_status, IN_M | FEW) {
    CHECK_EQ(request(READ, SECTORS - 1, FRAME(0)), OK);
    CHECK_EQ(request(READ, SECTORS, FRAME(0)), IOERR);
    CHECK_EQ(request(WRITE, BIT(55), FRAME(0)), IOERR);
    CHECK_EQ(request(0x70, 0, FRAME(0)), UNSUPP);
}

TEST(a_read_changes_compiled_code, IN_M | FEW) {
    write_function(FRAME(4), 100 + round_number);
    CHECK_EQ(request(WRITE, 100, FRAME(4)), OK);
    write_function(FRAME(5), 1);
    CHECK_RETURNS(FRAME(5), 1);
    CHECK_EQ(request(READ, 100, FRAME(5)), OK);
    fence_i();
    CHECK_RETURNS(FRAME(5), 100 + round_number);
}

/* The harness looks for this in the image. */
TEST(a_write_is_flushed, IN_M | ONCE) {
    REPEAT(SECTOR) AT(u8, FRAME(0) + i) = 'w';
    CHECK_EQ(request(WRITE, SECTORS - 1, FRAME(0)), OK);
    CHECK_EQ(request(FLUSH, 0, 0), OK);
}

/* The harness checks that the image does not start with it. */
TEST(a_qcow2_header_cannot_be_written_to_a_probed_disk, IN_M | ONCE) {
    REPEAT(SECTOR) AT(u8, FRAME(0) + i) = i < 8 ? "QFI\xfb\0\0\0\3"[i] : 0;
    CHECK_EQ(request(WRITE, 0, FRAME(0)), IOERR);
}

TEST(a_broken_chain_never_succeeds_and_a_reset_recovers, IN_M | FEW) {
    build(READ, 1, FRAME(0));
    switch (round_number) {
    case 0: queue.descriptors[HEAD + 1].next = HEAD + 1; break;
    case 1: queue.descriptors[HEAD + 1].next = QUEUE_SIZE; break;
    case 2: queue.descriptors[HEAD + 1].address = RAM_END - SECTOR + 1; break;
    case 3: queue.descriptors[HEAD + 1].address = -8; break;
    }
    notify();
    /* A legacy device has no way to say that it gave up. */
    u64 deadline = MTIME + TICKS_PER_SECOND / 10;
    WAIT_UNTIL(queue.used.index == queue.available.index || REGISTER(STATUS) & NEEDS_RESET || MTIME > deadline);
    CHECK(status != OK);
    start_device();
    CHECK_EQ(request(READ, 2 + round_number, FRAME(0)), OK);
    check_contents(FRAME(0), (2 + round_number) * SECTOR, SECTOR);
}
