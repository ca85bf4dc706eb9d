/* Names from the RISC-V specifications, and the addresses of the virt board. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef long i64;

/* The compiler keeps to RV64IMAC, so only a test's own assembly touches these extensions and the f registers. */
asm(".option arch, +f, +d, +zba, +zbb, +zbc, +zbs, +zicbom, +zicbop, +zicboz, +zihintpause");

#define BIT(n) (1ul << (n))
#define PAGE 4096ul

#define csr_read(csr) ({ u64 value_; asm volatile("csrr %0, " #csr : "=r"(value_) : : "memory"); value_; })
#define csr_write(csr, value) asm volatile("csrw " #csr ", %0" : : "r"((u64)(value)) : "memory")
#define csr_set(csr, bits) asm volatile("csrs " #csr ", %0" : : "r"((u64)(bits)) : "memory")
#define csr_clear(csr, bits) asm volatile("csrc " #csr ", %0" : : "r"((u64)(bits)) : "memory")

/* Whether misa has this capital letter. */
#define HAS(letter) (csr_read(misa) >> ((letter) - 'A') & 1)

#define fence() asm volatile("fence" : : : "memory")
#define fence_i() asm volatile("fence.i" : : : "memory")
#define wfi() asm volatile("wfi" : : : "memory")
#define pause() asm volatile("pause" : : : "memory")

enum mode { USER = 0, SUPERVISOR = 1, MACHINE = 3 };

enum exception {
    FETCH_MISALIGNED, FETCH_ACCESS, ILLEGAL, BREAKPOINT, LOAD_MISALIGNED, LOAD_ACCESS, STORE_MISALIGNED, STORE_ACCESS,
    USER_ECALL, FETCH_PAGE = 12, LOAD_PAGE, STORE_PAGE = 15,
};

enum interrupt { SSI = 1, MSI = 3, STI = 5, MTI = 7, SEI = 9, MEI = 11 };
#define INTERRUPT(n) (BIT(63) | (n))

/* mstatus */
#define SIE BIT(1)
#define MIE BIT(3)
#define SPIE BIT(5)
#define MPIE BIT(7)
#define SPP BIT(8)
#define MPP(mode) ((u64)(mode) << 11)
#define FS(state) ((u64)(state) << 13)
#define MPRV BIT(17)
#define SUM BIT(18)
#define MXR BIT(19)
#define TVM BIT(20)
#define TW BIT(21)
#define TSR BIT(22)
#define SD BIT(63)
enum { OFF, INITIAL, CLEAN, DIRTY };

/* menvcfg and senvcfg */
#define CBIE (3ul << 4)
#define CBCFE BIT(6)
#define CBZE BIT(7)
#define ADUE BIT(61)
#define PBMTE BIT(62)
#define STCE BIT(63)

enum { PTE_V = 1, PTE_R = 2, PTE_W = 4, PTE_X = 8, PTE_U = 16, PTE_G = 32, PTE_A = 64, PTE_D = 128 };
#define PTE(address, flags) ((u64)(address) >> 2 | (flags))

enum { PMP_R = 1, PMP_W = 2, PMP_X = 4, PMP_TOR = 8, PMP_NA4 = 16, PMP_NAPOT = 24, PMP_L = 128 };

#define AT(type, address) (*(volatile type *)(address))

#define FINISHER AT(u32, 0x100000)
#define MSIP(hart) AT(u32, 0x2000000 + 4ul * (hart))
#define MTIMECMP(hart) AT(u64, 0x2004000 + 8ul * (hart))
#define MTIME AT(u64, 0x200bff8)
#define TICKS_PER_SECOND 10000000ul

/* Context 2n is hart n's M-mode, and 2n + 1 its S-mode. */
#define PLIC_PRIORITY(source) AT(u32, 0xc000000 + 4ul * (source))
#define PLIC_PENDING AT(u32, 0xc001000)
#define PLIC_ENABLE(context) AT(u32, 0xc002000 + 0x80ul * (context))
#define PLIC_THRESHOLD(context) AT(u32, 0xc200000 + 0x1000ul * (context))
#define PLIC_CLAIM(context) AT(u32, 0xc200004 + 0x1000ul * (context))

#define UART(offset) AT(u8, 0x10000000ul + (offset))
#define UART_SOURCE 10
enum { RBR = 0, THR = 0, IER = 1, IIR = 2, FCR = 2, LSR = 5 };
enum { IER_RECEIVE = 1, IER_TRANSMIT = 2, LSR_DATA_READY = 1, LSR_THR_EMPTY = 32 };

#define RAM 0x80000000ul
#define RAM_END (RAM + (128 << 20))
/* An address at which there is neither RAM nor a device. */
#define NOWHERE 0x18000000ul
