/* The integer instructions against known values. */
#include "runtime/test.h"

#define X 0xfedcba9876543210
#define Y 0x0123456789abcdef
#define MIN 0x8000000000000000
#define MIN_W 0xffffffff80000000

#define CZERO_EQZ ".insn r 0x33, 5, 7,"
#define CZERO_NEZ ".insn r 0x33, 7, 7,"

/* The operands are in registers as %1 and %2, and constants as %3 and %4. */
#define FORM(code, a, b, expected) ({ \
    u64 rd; \
    asm volatile(code : "=&r"(rd) : "r"(OPAQUE(a)), "r"(OPAQUE(b)), "i"((i64)(a)), "i"((i64)(b)) : "t3", "t4"); \
    CHECK_THAT(code, rd, expected); \
})

/* Each instruction runs with the operands that a compiler treats apart: shared with rd, constant, and in registers
 * that are seldom used. */
#define WITH_SOURCES(op, rest, a, b, expected) \
    FORM(op " %0, %1" rest, a, b, expected); \
    FORM("mv t3, %1; " op " t3, t3" rest "; mv %0, t3", a, b, expected); \
    FORM("li %0, %3; " op " %0, %0" rest, a, b, expected)
#define UNARY(op, a, expected) WITH_SOURCES(op, "", a, 0, expected)
#define IMMEDIATE(op, a, b, expected) WITH_SOURCES(op, ", %4", a, b, expected)
#define BINARY(op, a, b, expected) \
    WITH_SOURCES(op, ", %2", a, b, expected); \
    FORM("mv %0, %2; " op " %0, %1, %0", a, b, expected); \
    FORM("li t4, %4; " op " %0, %1, t4", a, b, expected); \
    FORM("li t3, %3; li t4, %4; " op " %0, t3, t4", a, b, expected)

TEST(base, IN_M) {
    BINARY("add", X, Y, -1);
    BINARY("add", -1, 1, 0);
    BINARY("sub", Y, X, 0x2468acf13579bdf);
    BINARY("sub", 0, MIN, MIN);
    BINARY("and", X, -256, 0xfedcba9876543200);
    BINARY("or", X, Y, -1);
    BINARY("xor", X, -1, Y);
    BINARY("slt", -1, 0, 1);
    BINARY("slt", 0, MIN, 0);
    BINARY("sltu", -1, 0, 0);
    BINARY("sltu", 0, MIN, 1);
    BINARY("sll", Y, 68, 0x123456789abcdef0);
    BINARY("srl", X, -1, 1);
    BINARY("sra", X, 68, 0xffedcba987654321);
    IMMEDIATE("addi", Y, -2048, 0x123456789abc5ef);
    IMMEDIATE("andi", X, -2048, 0xfedcba9876543000);
    IMMEDIATE("ori", Y, 2047, 0x123456789abcfff);
    IMMEDIATE("xori", X, -1, Y);
    IMMEDIATE("slti", -2, -1, 1);
    IMMEDIATE("sltiu", 5, -1, 1);
    IMMEDIATE("sltiu", 0, 1, 1);
    IMMEDIATE("slli", Y, 63, MIN);
    IMMEDIATE("srli", X, 32, 0xfedcba98);
    IMMEDIATE("srai", X, 63, -1);
}

TEST(word_operations_sign_extend, IN_M) {
    BINARY("addw", 0x7fffffff, 1, MIN_W);
    BINARY("addw", X, Y, -1);
    BINARY("subw", 0, MIN_W, MIN_W);
    BINARY("sllw", 1, 63, MIN_W);
    BINARY("srlw", Y, 0, 0xffffffff89abcdef);
    BINARY("srlw", Y, 33, 0x44d5e6f7);
    BINARY("sraw", Y, 36, 0xfffffffff89abcde);
    IMMEDIATE("addiw", Y, 0, 0xffffffff89abcdef);
    IMMEDIATE("addiw", 0x7fffffff, 1, MIN_W);
    IMMEDIATE("slliw", X, 1, 0xffffffffeca86420);
    IMMEDIATE("srliw", Y, 0, 0xffffffff89abcdef);
    IMMEDIATE("srliw", Y, 1, 0x44d5e6f7);
    IMMEDIATE("sraiw", Y, 31, -1);
    IMMEDIATE("sraiw", X, 4, 0x7654321);
    BINARY("mulw", X, Y, 0xffffffffe5618cf0);
    BINARY("mulw", 0x10000, 0x8000, MIN_W);
}

TEST(multiplication, IN_M) {
    BINARY("mul", X, Y, 0x2236d88fe5618cf0);
    BINARY("mulh", X, Y, 0xfffeb49923cc0953);
    BINARY("mulh", MIN, MIN, 0x4000000000000000);
    BINARY("mulhu", X, Y, 0x121fa00ad77d742);
    BINARY("mulhu", -1, -1, -2);
    BINARY("mulhsu", X, X, 0xfede05ff528828bc);
    BINARY("mulhsu", Y, X, 0x121fa00ad77d742);
    BINARY("mulhsu", -1, -1, -1);
}

TEST(division_never_traps, IN_M) {
    BINARY("div", -7, 2, -3);
    BINARY("div", X, 0, -1);
    BINARY("div", MIN, -1, MIN);
    BINARY("div", 5, -1, -5);
    BINARY("rem", -7, 2, -1);
    BINARY("rem", X, 0, X);
    BINARY("rem", MIN, -1, 0);
    BINARY("rem", 7, -2, 1);
    BINARY("divu", X, 3, 0x54f43e32d21c10b0);
    BINARY("divu", X, 0, -1);
    BINARY("divu", MIN, -1, 0);
    BINARY("remu", X, Y, 0xf0);
    BINARY("remu", X, 0, X);
    BINARY("remu", MIN, -1, MIN);
    BINARY("divw", -7, 2, -3);
    BINARY("divw", Y, 0x100000000, -1);
    BINARY("divw", 0x80000000, 0xffffffff, MIN_W);
    BINARY("remw", -7, 2, -1);
    BINARY("remw", Y, 0x100000000, 0xffffffff89abcdef);
    BINARY("remw", MIN_W, -1, 0);
    BINARY("divuw", Y, 1, 0xffffffff89abcdef);
    BINARY("divuw", Y, 0x100000000, -1);
    BINARY("divuw", -1, 2, 0x7fffffff);
    BINARY("remuw", Y, -1, 0xffffffff89abcdef);
    BINARY("remuw", Y, 0x100000000, 0xffffffff89abcdef);
    BINARY("remuw", Y, 16, 15);
}

TEST(zba, IN_M) {
    BINARY("add.uw", Y, X, 0xfedcba98ffffffff);
    BINARY("add.uw", -1, 0, 0xffffffff);
    BINARY("sh1add", X, Y, 0xfedcba987654320f);
    BINARY("sh2add", X, Y, 0xfc962fc962fc962f);
    BINARY("sh3add", X, Y, 0xf8091a2b3c4d5e6f);
    BINARY("sh1add.uw", Y, 1, 0x113579bdf);
    BINARY("sh2add.uw", Y, X, 0xfedcba9a9d0369cc);
    BINARY("sh3add.uw", -1, -1, 0x7fffffff7);
    IMMEDIATE("slli.uw", Y, 4, 0x89abcdef0);
    IMMEDIATE("slli.uw", -1, 40, 0xffffff0000000000);
}

TEST(zbb, IN_M) {
    BINARY("andn", X, 0xff, 0xfedcba9876543200);
    BINARY("orn", 1, X, Y);
    BINARY("xnor", X, Y, 0);
    UNARY("clz", 0, 64);
    UNARY("clz", Y, 7);
    UNARY("clz", -1, 0);
    UNARY("clzw", MIN, 32);
    UNARY("clzw", X, 1);
    UNARY("clzw", 1, 31);
    UNARY("ctz", 0, 64);
    UNARY("ctz", X, 4);
    UNARY("ctz", MIN, 63);
    UNARY("ctzw", MIN, 32);
    UNARY("ctzw", X, 4);
    UNARY("cpop", -1, 64);
    UNARY("cpop", Y, 32);
    UNARY("cpopw", -1, 32);
    UNARY("cpopw", X, 12);
    BINARY("max", X, Y, Y);
    BINARY("maxu", X, Y, X);
    BINARY("min", X, Y, X);
    BINARY("minu", X, Y, Y);
    UNARY("sext.b", Y, -17);
    UNARY("sext.b", X, 16);
    UNARY("sext.h", Y, 0xffffffffffffcdef);
    UNARY("sext.h", X, 0x3210);
    UNARY("zext.h", Y, 0xcdef);
    BINARY("rol", X, 68, 0xedcba9876543210f);
    BINARY("rol", X, 0, X);
    BINARY("ror", X, 68, 0xfedcba987654321);
    BINARY("rolw", X, 36, 0x65432107);
    BINARY("rolw", Y, 32, 0xffffffff89abcdef);
    BINARY("rorw", Y, 36, 0xfffffffff89abcde);
    IMMEDIATE("rori", Y, 60, 0x123456789abcdef0);
    IMMEDIATE("roriw", Y, 0, 0xffffffff89abcdef);
    IMMEDIATE("roriw", Y, 4, 0xfffffffff89abcde);
    UNARY("orc.b", 0x100800000100001, 0xff00ff0000ff00ff);
    UNARY("rev8", Y, 0xefcdab8967452301);
}

TEST(zbc, IN_M) {
    BINARY("clmul", X, Y, 0x40a0789828c810f0);
    BINARY("clmul", -1, -1, 0x5555555555555555);
    BINARY("clmulh", X, Y, 0xe038d8688850b0);
    BINARY("clmulh", MIN, MIN, 0x4000000000000000);
    BINARY("clmulr", X, Y, 0x1c071b0d110a160);
    BINARY("clmulr", MIN, MIN, MIN);
}

TEST(zbs, IN_M) {
    BINARY("bclr", -1, 127, 0x7fffffffffffffff);
    BINARY("bclr", X, 0, X);
    BINARY("bset", 0, 95, 0x80000000);
    BINARY("binv", X, 63, 0x7edcba9876543210);
    BINARY("binv", X, 64, 0xfedcba9876543211);
    BINARY("bext", X, 68, 1);
    BINARY("bext", X, 3, 0);
    IMMEDIATE("bclri", -1, 31, 0xffffffff7fffffff);
    IMMEDIATE("bclri", -1, 63, 0x7fffffffffffffff);
    IMMEDIATE("bseti", 0, 31, 0x80000000);
    IMMEDIATE("bseti", 0, 63, MIN);
    IMMEDIATE("binvi", Y, 32, 0x123456689abcdef);
    IMMEDIATE("bexti", X, 63, 1);
    IMMEDIATE("bexti", Y, 63, 0);
}

TEST(zicond, IN_M) {
    BINARY(CZERO_EQZ, X, 0, 0);
    BINARY(CZERO_EQZ, X, MIN, X);
    BINARY(CZERO_NEZ, X, 0, X);
    BINARY(CZERO_NEZ, X, MIN, 0);
}

TEST(x0_stays_zero, IN_M) {
    FORM("add zero, %1, %2; div zero, %1, zero; lui zero, 1; add %0, zero, zero", X, Y, 0);
    FORM("sub %0, zero, %1", 1, 0, -1);
    FORM("divu %0, %1, zero", 1, 0, -1);
}

TEST(foldable_sequences, IN_M) {
    FORM("lui %0, 0x80000; addiw %0, %0, -1", 0, 0, 0x7fffffff);
    FORM("lui %0, 0x80000; addi %0, %0, -1", 0, 0, 0xffffffff7fffffff);
    FORM("slli %0, %1, 32; srli %0, %0, 32", Y, 0, 0x89abcdef);
    FORM("slli %0, %1, 32; srli %0, %0, 30", Y, 0, 0x226af37bc);
    FORM("slli %0, %1, 48; srai %0, %0, 48", Y, 0, 0xffffffffffffcdef);
    /* What the first of a pair wrote is still there. */
    FORM("slli t3, %1, 32; srli t4, t3, 32; or %0, t3, t4", Y, 0, 0x89abcdef89abcdef);
    FORM("lui t3, 1; addi t4, t3, 1; add %0, t3, t4", 0, 0, 0x2001);
    /* Only the last instruction needs the sign extension. */
    FORM("addw t3, %1, %2; addw t4, t3, t3; srli %0, t3, 32", 0x7fffffff, 1, 0xffffffff);
}
