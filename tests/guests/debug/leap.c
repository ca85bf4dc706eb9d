// One hart in M-mode, with a `longjmp` of its own. `caught` has one land within it, and `thrown` has one leave it.
asm(".globl _start, setjmp, longjmp\n"
    "_start: li sp, 0x80100000; j main\n"
    "setjmp: sd s0, (a0); sd sp, 96(a0); sd ra, 104(a0); li a0, 0; ret\n"
    "longjmp: ld s0, (a0); ld sp, 96(a0); ld ra, 104(a0); mv a0, a1; ret\n");

int setjmp(void *buffer);
void longjmp(void *buffer, int value);

long inner[14], outer[14];

void caught(void) {
  if (!setjmp(inner)) longjmp(inner, 1);
}

void thrown(void) {
  caught();
  longjmp(outer, 1);
}

void finish(void) { *(volatile int *)0x100000 = 0x5555; }

void main(void) {
  caught();
  if (!setjmp(outer))
    thrown();
  if (!setjmp(outer))
    thrown();
  finish();
}
