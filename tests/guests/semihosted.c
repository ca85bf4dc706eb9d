/* Uses each semihosting call, as a C library's start-up and stdio would. It exits 42, or with the failed line. */

#define CALL(operation, ...) call(operation, (long[]){__VA_ARGS__})
#define TEXT(literal) (long)literal, sizeof literal - 1
#define CHECK(condition) ((condition) || CALL(EXIT_EXTENDED, APPLICATION_EXIT, __LINE__))

enum {
    OPEN = 1, CLOSE, WRITEC, WRITE0, WRITE, READ, READC, ISERROR, ISTTY, SEEK, FLEN = 0xc, TMPNAM, REMOVE, RENAME,
    CLOCK, TIME, SYSTEM, ERRNO, GET_CMDLINE = 0x15, HEAPINFO, EXIT = 0x18, EXIT_EXTENDED = 0x20, ELAPSED = 0x30,
    TICKFREQ, APPLICATION_EXIT = 0x20026,
};
enum { R = 0, W = 4, W_PLUS = 6, A = 8 };
enum { ENOENT = 2, EBADF = 9, EFAULT = 14 };

extern char _end[];
static char buffer[200000];

asm(".section .text.startup; .globl _start; _start: li sp, 0x80100000; j main; .text");

static long call(long operation, const void *argument)
{
    register long a0 asm("a0") = operation;
    register const void *a1 asm("a1") = argument;
    asm volatile(".balign 16; .option push; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop"
                 : "+r"(a0)
                 : "r"(a1)
                 : "memory");
    return a0;
}

static void files(void)
{
    long file = CALL(OPEN, (long)":semihosting-features", R, 21);
    CHECK(CALL(FLEN, file) == 5 && CALL(READ, file, (long)buffer, 8) == 3 && buffer[0] == 'S' && buffer[4] == 3);
    CHECK(CALL(CLOSE, file) == 0 && CALL(CLOSE, file) == -1 && call(ERRNO, 0) == EBADF);
    CHECK(CALL(OPEN, (long)"gone", R, 4) == -1 && call(ERRNO, 0) == ENOENT && CALL(ISERROR, -1) && !CALL(ISERROR, 3));

    file = CALL(OPEN, (long)"big", W_PLUS, 3);
    buffer[sizeof buffer - 1] = 'z';
    CHECK(file > 0 && CALL(WRITE, file, (long)buffer, sizeof buffer) == 0 && CALL(FLEN, file) == sizeof buffer);
    CHECK(CALL(SEEK, file, 1) == 0 && CALL(READ, file, (long)buffer, sizeof buffer) == 1);
    CHECK(buffer[sizeof buffer - 2] == 'z' && CALL(READ, file, (long)buffer, 7) == 7 && CALL(ISTTY, file) == 0);
    CHECK(CALL(WRITE, file, 0, -1) == -1 && call(ERRNO, 0) == EFAULT && CALL(REMOVE, TEXT("big")) == 0);

    CHECK(CALL(SYSTEM, TEXT("printf one >old")) == 0 && CALL(RENAME, TEXT("old"), TEXT("new")) == 0);
    CHECK(CALL(WRITE, CALL(OPEN, (long)"new", A, 3), TEXT(" two")) == 0);
    CHECK(CALL(TMPNAM, (long)buffer, 1, 4096) == 0 && buffer[0] == '/' && CALL(TMPNAM, (long)buffer, 1, 2) == -1);
}

int main(void)
{
    long heap[4], ticks, line[] = {(long)buffer, 100};
    CHECK(CALL(HEAPINFO, (long)heap) == 0 && heap[0] >= (long)_end && heap[1] - heap[0] > 100 << 20);
    CHECK(call(ELAPSED, &ticks) == 0 && ticks > 0 && call(CLOCK, 0) >= ticks / (call(TICKFREQ, 0) / 100));
    CHECK(call(TIME, 0) > 1700000000 && call(0x99, 0) == -1);
    files();

    CHECK(call(GET_CMDLINE, line) == 0 && CALL(WRITE, CALL(OPEN, (long)":tt", W, 3), (long)buffer, line[1]) == 0);
    call(WRITE0, "?");
    buffer[0] = call(READC, 0);
    CHECK(CALL(READ, CALL(OPEN, (long)":tt", R, 3), (long)buffer + 1, 9) == 8);
    call(WRITEC, buffer + 1);
    call(WRITEC, buffer);
    CHECK(CALL(WRITE, CALL(OPEN, (long)":tt", A, 3), TEXT("!")) == 0);
    return CALL(EXIT, APPLICATION_EXIT, 42);
}
