// Functions with known lines and frames, for the tests of src/formats/debug. It never runs.
volatile int sink;

static inline __attribute__((always_inline)) void inlined(void) {
  __asm__ volatile(".globl in_inlined\nin_inlined: nop");
}

void holder(void) {
  inlined();
  sink = 1;
}

// `outer` calls `inner`, which calls `leaf`. None keeps a frame pointer.
__asm__(".globl _start, outer, inner, leaf\n"
        "_start: .cfi_startproc\n.cfi_undefined ra\njal outer\nafter_start: .cfi_endproc\n"
        "outer: .cfi_startproc\naddi sp, sp, -32\n.cfi_def_cfa_offset 32\nsd ra, 24(sp)\n.cfi_offset ra, -8\n"
        "jal inner\nafter_outer: .cfi_endproc\n"
        "inner: .cfi_startproc\naddi sp, sp, -16\n.cfi_def_cfa_offset 16\nsd ra, 0(sp)\n.cfi_offset ra, -16\n"
        "jal leaf\nafter_inner: nop\n.cfi_endproc\n"
        "leaf: .cfi_startproc\nret\n.cfi_endproc");
