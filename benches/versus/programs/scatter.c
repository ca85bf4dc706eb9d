/* Updates random words of a 256 MiB table, so that nearly every access is to another page. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 32 << 20, UPDATES = 20000000 };

int main(void) {
    uint64_t *table = calloc(WORDS, sizeof *table), state = 1, sum = 0;
    if (!table) return 1;
    for (int i = 0; i < UPDATES; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        sum += table[(state >> 32) % WORDS] ^= state;
    }
    printf("%lu\n", sum);
}
