/* LOAD_ADDRESS comes from the command line. Code and data never share a page, so that code stays compiled. */
OUTPUT_ARCH(riscv)
ENTRY(_start)

SECTIONS {
    . = LOAD_ADDRESS;
    .text : { *(.text.start) *(.text .text.*) }
    .rodata : ALIGN(16) {
        first_test = .;
        KEEP(*(.tests))
        end_of_tests = .;
        *(.rodata .rodata.* .srodata .srodata.*)
    }
    . = ALIGN(4096);
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.sbss .sbss.* .bss .bss.*) }
    stacks = ALIGN(4096);
    /DISCARD/ : { *(.eh_frame .note.* .comment) }
}
