// Two harts in M-mode, for debugging. Hart 0 counts, asks hart 1 a question, and exits with the answer.
asm(".globl _start\n"
    "_start: la sp, stacks + 4096\n"
    "  slli t0, a0, 12\n"
    "  add sp, sp, t0\n"
    "  li t0, 1 << 13\n"
    "  csrs mstatus, t0\n"
    "  j main\n");

char stacks[2][4096] __attribute__((aligned(16)));
volatile long question, answer, laps, total;
volatile int limit = 100000;

double scale(double value, long factor) { return value * factor; }

void count(int i) { total += i; }

void reply(long value) { answer = value + 1; }

void ask(void) {
  question = 6; while (!answer) {}
  *(volatile int *)0x100000 = answer << 16 | 0x3333;
}

void main(long hart) {
  if (hart == 0) {
    for (int i = 0; i < limit; i++) count(i);
    ask();
  }
  while (!question) laps++;
  reply(question);
  for (;;) asm("wfi");
}
