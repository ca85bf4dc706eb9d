/* Makes the disk requests that the harness has loaded at REQUESTS, and prints . for each success and E for each error.
 * Each word of a written sector holds the number of the request, from 1, above the number of the sector. */
#include "runtime/disk.h"

#define END (~0ul)

TEST(the_requests_are_made, IN_M | ONCE) {
    static volatile struct { u64 sector; u32 count, flags; } segment;
    const struct { u64 type, sector, count; } *request = (void *)REQUESTS;
    start_device();
    for (u64 number = 1; request->type != END; request++, number++) {
        begin(request->type, request->sector);
        add((u64)&header, sizeof header, 0);
        if (request->type == WRITE) {
            REPEAT(request->count * SECTOR / 8) AT(u64, FRAME(0) + 8 * i) = number << 32 | (request->sector + i / 64);
        }
        if (request->type == READ || request->type == WRITE) {
            add(FRAME(0), request->count * SECTOR, request->type == READ ? WRITABLE : 0);
        } else if (request->type != FLUSH) {
            segment.sector = request->sector;
            segment.count = request->count;
            segment.flags = request->type == WRITE_ZEROES && number % 2;
            add((u64)&segment, sizeof segment, 0);
        }
        add((u64)&status, 1, WRITABLE);
        submit();
        print(status == OK ? "." : "E");
    }
}
