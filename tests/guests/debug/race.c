// Two harts in M-mode. Hart 0 checks that `balance` is even, and it is until hart 1 writes one element too far.
asm(".globl _start\n"
    "_start: la sp, stacks + 4096\n"
    "  slli t0, a0, 12\n"
    "  add sp, sp, t0\n"
    "  j main\n");

char stacks[2][4096] __attribute__((aligned(16)));
volatile struct { long slots[8], balance; } shared;

void put(int slot, long value) {
  shared.slots[slot] = value;
}

void corrupted(void) {
  *(volatile int *)0x100000 = 7 << 16 | 0x3333;
}

void main(long hart) {
  if (hart == 1) {
    for (long i = 0; i < 3000000; i++)
      put(i == 2500000 ? 8 : i % 8, 2 * i + 1);
    for (;;) asm("wfi");
  }
  for (;;) {
    for (int i = 0; i < 1000000; i++) {}
    if (shared.balance % 2) corrupted();
  }
}
