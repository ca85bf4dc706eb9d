/* usage: disk DEVICE read|write sequential|random BLOCK_SIZE COUNT. It goes past the guest's page cache. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Alignas(4096) char buffer[1 << 20];

int main(int argc, char **argv) {
    int device = argc == 6 ? open(argv[1], O_RDWR | O_DIRECT) : -1;
    if (device < 0) return 2;
    int writes = !strcmp(argv[2], "write"), scattered = !strcmp(argv[3], "random");
    long size = atol(argv[4]), count = atol(argv[5]), blocks = lseek(device, 0, SEEK_END) / size;
    memset(buffer, 'x', sizeof buffer);
    for (long i = 0; i < count; i++) {
        long at = (scattered ? random() : i) % blocks * size;
        if ((writes ? pwrite(device, buffer, size, at) : pread(device, buffer, size, at)) != size) return 1;
    }
}
