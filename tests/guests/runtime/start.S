/* The entry point of every hart, and the trap vectors. */

#define STACK_SHIFT 22

    .section .text.start, "ax"
    .globl _start
_start: /* a0 is the hart's id, and a1 the device tree or the argument of sbi_hart_start. */
    addi t0, a0, 1
    slli t0, t0, STACK_SHIFT
    lla sp, stacks
    add sp, sp, t0
    tail start

.macro each_register operation
    .irp n, 1,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \operation x\n, 8 * \n(sp)
    .endr
.endm

/* Calls the handler with the interrupted registers, which it saves on the interrupted stack. */
.macro vector name, handler, return
    .balign 4
    .globl \name
\name:
    addi sp, sp, -256
    each_register sd
    mv a0, sp
    call \handler
    each_register ld
    addi sp, sp, 256
    \return
.endm

    .text
    vector machine_vector, on_machine_trap, mret
    vector supervisor_vector, on_supervisor_trap, sret
