/* Writes functions into memory, runs each for a while and reuses the space, as a JIT compiler does. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { FUNCTIONS = 4000, LENGTH = 100, CALLS = 1000, BUFFER_WORDS = 1 << 16 };
enum { ADDI_A0 = 0x00050513, XORI_A0 = 0x00054513, RET = 0x00008067 };

int main(void) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    uint32_t *buffer = mmap(NULL, 4 * BUFFER_WORDS, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), state = 1;
    if (buffer == MAP_FAILED) return 1;
    long value = 0;
    for (int number = 0; number < FUNCTIONS; number++) {
        uint32_t *code = buffer + number % (BUFFER_WORDS / LENGTH) * LENGTH;
        for (int i = 0; i < LENGTH - 1; i++) {
            state = state * 69069 + 1;
            code[i] = (i % 2 ? ADDI_A0 : XORI_A0) | (state & 0xfff00000);
        }
        code[LENGTH - 1] = RET;
        __builtin___clear_cache(code, code + LENGTH);
        for (int call = 0; call < CALLS; call++) value = ((long (*)(long))code)(value);
    }
    printf("%ld\n", value);
}
