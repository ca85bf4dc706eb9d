/* usage: tcp PORT CONNECTIONS BYTES_UP BYTES_DOWN. Each connection to the host starts with the two sizes. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

static char buffer[1 << 17];

static void transfer(int connection, long left, int up) {
    for (long done; left > 0; left -= done) {
        size_t size = left < (long)sizeof buffer ? (size_t)left : sizeof buffer;
        if ((done = up ? write(connection, buffer, size) : read(connection, buffer, size)) <= 0) exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    struct sockaddr_in host = {AF_INET, htons(atoi(argv[1])), {inet_addr("10.0.2.2")}};
    long sizes[2] = {atol(argv[3]), atol(argv[4])};
    for (int i = atoi(argv[2]); i > 0; i--) {
        int connection = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(connection, (struct sockaddr *)&host, sizeof host)) return 1;
        if (write(connection, sizes, sizeof sizes) != sizeof sizes) return 1;
        transfer(connection, sizes[0], 1);
        transfer(connection, sizes[1], 0);
        close(connection);
    }
}
