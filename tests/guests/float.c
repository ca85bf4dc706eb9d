/* Floating point, above all where a host's instructions give other results or flags than RISC-V's. */
#include "runtime/test.h"

enum { NX = 1, UF = 2, OF = 4, DZ = 8, NV = 16 };
enum { RNE, RTZ, RDN, RUP, RMM };

/* The compiler works out the encodings of constants. */
#define D(value) ((union { double number; u64 bits; }){value}.bits)
#define S(value) BOX((union { float number; u32 bits; }){value}.bits)
#define BOX(bits) (0xffffffff00000000 | (bits))

#define INF __builtin_inf()
#define NAN_D 0x7ff8000000000000
#define QUIET_D 0xfff8000000000123
#define SIGNALLING_D 0x7ff0000000000001
#define MAX_D 0x7fefffffffffffff
#define NAN_S BOX(0x7fc00000)
#define QUIET_S BOX(0xffc00123)
#define SIGNALLING_S BOX(0x7f800001)

/* Runs code on f1, f2 and f3 (%1 also has the first operand), and checks %0 and the flags. */
#define RUN(code, a, b, c, expected, flags) ({ \
    u64 rd, raised; \
    asm volatile("fmv.d.x f1, %1; fmv.d.x f2, %2; fmv.d.x f3, %3; fsflags zero\n" code \
                 : "=&r"(rd) : "r"(OPAQUE(a)), "r"(OPAQUE(b)), "r"(OPAQUE(c)) : "t0"); \
    raised = csr_read(fflags); \
    CHECK_THAT(code, rd, expected); \
    CHECK_THAT("fflags", raised, flags); \
})
#define TO_F(code, ...) RUN(code "; fmv.x.d %0, f0", __VA_ARGS__)
#define UNARY(op, a, ...) TO_F(op " f0, f1", a, 0, 0, __VA_ARGS__)
#define BINARY(op, a, b, ...) ({ \
    TO_F(op " f0, f1, f2", a, b, 0, __VA_ARGS__); \
    RUN(op " f2, f1, f2; fmv.x.d %0, f2", a, b, 0, __VA_ARGS__); \
})
#define FUSED(op, ...) TO_F(op " f0, f1, f2, f3", __VA_ARGS__)
#define COMPARE(op, a, b, ...) RUN(op " %0, f1, f2", a, b, 0, __VA_ARGS__)
#define TO_INT(op, rm, a, ...) RUN(op " %0, f1, " rm, a, 0, 0, __VA_ARGS__)
#define FROM_INT(op, a, ...) TO_F(op " f0, %1", a, 0, 0, __VA_ARGS__)

/* Zfa, by funct3 and funct7, for assemblers that lack it. */
#define OP_FP(funct3, funct7) ".insn r 0x53, " #funct3 ", " #funct7 ","
#define FMINM_S OP_FP(2, 0x14)
#define FMAXM_S OP_FP(3, 0x14)
#define FMINM_D OP_FP(2, 0x15)
#define FMAXM_D OP_FP(3, 0x15)
#define FLEQ_S OP_FP(4, 0x50)
#define FLTQ_S OP_FP(5, 0x50)
#define FLEQ_D OP_FP(4, 0x51)
#define FLTQ_D OP_FP(5, 0x51)
#define FLI_S(index) OP_FP(0, 0x78) "f0, x" #index ", x1"
#define FLI_D(index) OP_FP(0, 0x79) "f0, x" #index ", x1"
#define FROUND_S(rm) OP_FP(rm, 0x20) "f0, f1, x4"
#define FROUNDNX_S(rm) OP_FP(rm, 0x20) "f0, f1, x5"
#define FROUND_D(rm) OP_FP(rm, 0x21) "f0, f1, x4"
#define FROUNDNX_D(rm) OP_FP(rm, 0x21) "f0, f1, x5"
#define FCVTMOD_W_D OP_FP(1, 0x61) "%0, f1, x8"

TEST(arithmetic_and_its_flags, IN_ALL) {
    BINARY("fadd.d", D(0.1), D(0.2), D(0.30000000000000004), NX);
    BINARY("fsub.s", S(1.5), S(4), S(-2.5), 0);
    BINARY("fmul.d", MAX_D, D(2), D(INF), OF | NX);
    BINARY("fmul.d", 3, D(0.5), 2, UF | NX);
    BINARY("fmul.s", BOX(4), S(0.5), BOX(2), 0);
    /* This rounds to the least normal number, but would not with an unbounded exponent. The next one would. */
    BINARY("fmul.d", D(0x1p-1022), D(0x1.fffffffffffffp-1), D(0x1p-1022), UF | NX);
    BINARY("fmul.d", D(0x1.0000000000001p-1022), D(0x1.ffffffffffffep-1), D(0x1p-1022), NX);
    BINARY("fdiv.d", D(-1), D(0.0), D(-INF), DZ);
    BINARY("fdiv.s", S(1), S(3), BOX(0x3eaaaaab), NX);
    UNARY("fsqrt.d", D(-0.0), D(-0.0), 0);
    UNARY("fsqrt.s", S(2), BOX(0x3fb504f3), NX);
    UNARY("fcvt.s.d", D(1e300), S(INF), OF | NX);
    UNARY("fcvt.d.s", BOX(1), D(0x1p-149), 0);
}

TEST(every_nan_result_is_canonical, IN_M) {
    BINARY("fadd.d", QUIET_D, D(1), NAN_D, 0);
    BINARY("fmul.d", D(1), SIGNALLING_D, NAN_D, NV);
    BINARY("fsub.d", D(INF), D(INF), NAN_D, NV);
    BINARY("fdiv.s", S(0), S(0), NAN_S, NV);
    BINARY("fadd.s", S(1), QUIET_S, NAN_S, 0);
    UNARY("fsqrt.d", D(-1), NAN_D, NV);
    UNARY("fcvt.s.d", QUIET_D, NAN_S, 0);
    UNARY("fcvt.d.s", SIGNALLING_S, NAN_D, NV);
}

TEST(a_nan_is_canonical_wherever_it_escapes, IN_M) {
    TO_F("fadd.d f0, f1, f2; fneg.d f0, f0", QUIET_D, 0, 0, NAN_D | BIT(63), 0);
    TO_F("fadd.d f0, f1, f2; fsgnj.d f0, f3, f0", QUIET_D, 0, D(-2), D(2), 0);
    TO_F("fadd.d f0, f1, f2; fmul.d f3, f0, f0", QUIET_D, 0, 0, NAN_D, 0);
    RUN("fadd.d f0, f1, f2; fsd f0, 0(%3); ld %0, 0(%3)", QUIET_D, 0, FRAME(0), NAN_D, 0);
    RUN("fadd.s f0, f1, f1; fmv.x.w %0, f0", QUIET_S, 0, 0, 0x7fc00000, 0);
    /* The result is dead unless the load faults. */
    CHECK_EQ(TRY_BETWEEN("fmv.d.x f1, %1; fadd.d f0, f1, f1", "fld f0, 0(%2)", "fmv.x.d %0, f0",
                         "r"(OPAQUE(QUIET_D)), "r"(NOWHERE)), LOAD_ACCESS);
    CHECK_EQ(hart->result, NAN_D);
}

TEST(sign_injection_and_moves_keep_a_nan_as_it_is, IN_M) {
    BINARY("fsgnj.d", SIGNALLING_D, D(-1), SIGNALLING_D | BIT(63), 0);
    BINARY("fsgnjn.s", QUIET_S, S(-1), BOX(0x7fc00123), 0);
    BINARY("fsgnjx.d", QUIET_D, D(-1), QUIET_D ^ BIT(63), 0);
    FROM_INT("fmv.w.x", 0x123456787f800001, SIGNALLING_S, 0);
    TO_F("sd %1, 0(%2); flw f0, 0(%2)", 0x123456787f800001, FRAME(0), 0, SIGNALLING_S, 0);
}

TEST(an_unboxed_single_is_a_nan_except_in_moves_and_stores, IN_M) {
    u64 unboxed = S(-1) ^ BIT(32 + round_number % 32);
    BINARY("fadd.s", unboxed, S(1), NAN_S, 0);
    BINARY("fmin.s", S(1), unboxed, S(1), 0);
    BINARY("fsgnjn.s", unboxed, S(1), BOX(0xffc00000), 0);
    BINARY("fsgnj.s", S(-2), unboxed, S(2), 0);
    UNARY("fmv.s", unboxed, NAN_S, 0);
    UNARY("fcvt.d.s", unboxed, NAN_D, 0);
    FUSED("fmadd.s", S(1), S(1), unboxed, NAN_S, 0);
    COMPARE("feq.s", unboxed, unboxed, 0, 0);
    TO_INT("fcvt.w.s", "rtz", unboxed, 0x7fffffff, NV);
    RUN("fclass.s %0, f1", unboxed, 0, 0, BIT(9), 0);
    RUN("fmv.x.w %0, f1", unboxed, 0, 0, 0xffffffffbf800000, 0);
    RUN("fsw f1, 0(%2); lwu %0, 0(%2)", unboxed, FRAME(0), 0, 0xbf800000, 0);
    /* A double result is not boxed, and a single one is a double's NaN. */
    TO_F("fadd.d f0, f1, f1; fadd.s f0, f0, f0", D(1), 0, 0, NAN_S, 0);
    TO_F("fadd.s f0, f1, f1; fadd.d f0, f0, f0", S(1), 0, 0, NAN_D, 0);
}

TEST(minimum_and_maximum, IN_M) {
    BINARY("fmin.d", D(2), 0x7ff80000ff800123, D(2), 0);
    BINARY("fmax.d", QUIET_D, D(-2), D(-2), 0);
    BINARY("fmin.d", SIGNALLING_D, D(2), D(2), NV);
    BINARY("fmax.s", QUIET_S, QUIET_S, NAN_S, 0);
    BINARY("fmin.d", D(0.0), D(-0.0), D(-0.0), 0);
    BINARY("fmin.s", S(-0.0), S(0.0), S(-0.0), 0);
    BINARY("fmax.d", D(0.0), D(-0.0), D(0.0), 0);
    BINARY("fmax.s", S(-0.0), S(0.0), S(0.0), 0);
    BINARY("fmax.d", D(-3), D(-2), D(-2), 0);
}

TEST(comparisons_and_classes, IN_M) {
    COMPARE("feq.d", D(0.0), D(-0.0), 1, 0);
    COMPARE("feq.d", QUIET_D, QUIET_D, 0, 0);
    COMPARE("feq.s", SIGNALLING_S, S(1), 0, NV);
    COMPARE("flt.d", D(-0.0), D(0.0), 0, 0);
    COMPARE("flt.s", S(-2), S(-1), 1, 0);
    COMPARE("flt.d", QUIET_D, D(1), 0, NV);
    COMPARE("fle.d", D(1), D(1), 1, 0);
    COMPARE("fle.s", S(1), QUIET_S, 0, NV);
    RUN("flt.d zero, f1, f2; li %0, 0", QUIET_D, 0, 0, 0, NV);
    static const u64 classes[] = {0xfff0000000000000, MAX_D | BIT(63), BIT(63) | 1, BIT(63), 0, 1, MAX_D, MAX_D + 1,
                                  SIGNALLING_D, QUIET_D};
    REPEAT(10) RUN("fclass.d %0, f1", classes[i], 0, 0, BIT(i), 0);
}

TEST(fused_operations_round_once, IN_M) {
    FUSED("fmadd.d", D(0x1.0000000000001p0), D(0x1.0000000000001p0), D(-0x1.0000000000002p0), D(0x1p-104), 0);
    FUSED("fmsub.s", S(2), S(3), S(1), S(5), 0);
    FUSED("fnmsub.d", D(2), D(3), D(1), D(-5), 0);
    FUSED("fnmadd.s", S(2), S(3), S(1), S(-7), 0);
    FUSED("fnmadd.d", D(1), D(1), D(-1), D(0.0), 0);
    FUSED("fmadd.d", D(0.0), D(INF), QUIET_D, NAN_D, NV);
    FUSED("fnmsub.s", S(INF), S(0), QUIET_S, NAN_S, NV);
    FUSED("fmadd.d", D(1), D(INF), QUIET_D, NAN_D, 0);
}

TEST(conversions_to_integers_saturate, IN_M) {
    TO_INT("fcvt.w.d", "rtz", D(2147483648.0), 0x7fffffff, NV);
    TO_INT("fcvt.w.d", "rtz", D(-2147483648.5), 0xffffffff80000000, NX);
    TO_INT("fcvt.w.d", "rne", D(2147483647.5), 0x7fffffff, NV);
    TO_INT("fcvt.w.d", "rtz", QUIET_D, 0x7fffffff, NV);
    TO_INT("fcvt.w.s", "rtz", S(-INF), 0xffffffff80000000, NV);
    TO_INT("fcvt.wu.d", "rtz", D(3e9), 0xffffffffb2d05e00, 0);
    TO_INT("fcvt.wu.d", "rtz", D(4294967296.5), -1, NV);
    TO_INT("fcvt.wu.d", "rtz", D(-0.5), 0, NX);
    TO_INT("fcvt.wu.s", "rtz", S(-1.5), 0, NV);
    TO_INT("fcvt.l.d", "rtz", D(0x1p63), 0x7fffffffffffffff, NV);
    TO_INT("fcvt.l.d", "rtz", D(-0x1p63), BIT(63), 0);
    TO_INT("fcvt.l.s", "dyn", QUIET_S, 0x7fffffffffffffff, NV);
    TO_INT("fcvt.lu.d", "rtz", D(0x1.8p63), 0xc000000000000000, 0);
    TO_INT("fcvt.lu.d", "rdn", D(-0.5), 0, NV);
    TO_INT("fcvt.lu.s", "rtz", S(0x1p64), -1, NV);
}

TEST(conversions_from_integers, IN_M) {
    FROM_INT("fcvt.d.w", 0x1ffffffff, D(-1), 0);
    FROM_INT("fcvt.d.wu", -1, D(4294967295.0), 0);
    FROM_INT("fcvt.s.wu", -1, S(0x1p32), NX);
    FROM_INT("fcvt.s.w", 0x1000001, S(0x1p24), NX);
    FROM_INT("fcvt.d.l", BIT(63), D(-0x1p63), 0);
    FROM_INT("fcvt.d.lu", BIT(63) + 0x401, D(0x1.0000000000001p63), NX);
    FROM_INT("fcvt.s.lu", -1, S(0x1p64), NX);
    /* Going through a double would round twice. */
    FROM_INT("fcvt.s.l", BIT(60) + BIT(36) + 1, S(0x1.000002p60), NX);
}

/* Checks a mode, given both by name and in frm, on ties and on an overflow. */
#define CHECK_MODE(name, number, up, down, finite) ({ \
    csr_write(frm, (number + 1) % 5); \
    CHECK_ROUNDING(name, number, up, down, finite); \
    csr_write(frm, number); \
    CHECK_ROUNDING("dyn", number, up, down, finite); \
})
#define CHECK_ROUNDING(rm, number, up, down, finite) ({ \
    TO_F("fadd.d f0, f1, f2, " rm, D(1), D(0x1p-53), 0, D(1) + up, NX); \
    TO_F("fmadd.s f0, f1, f1, f2, " rm, S(0x1p-12), S(1), 0, S(1) + up, NX); \
    TO_F("fmul.d f0, f1, f1, " rm, MAX_D, 0, 0, MAX_D + !finite, OF | NX); \
    TO_F("fsub.d f0, f1, f1, " rm, D(1), 0, 0, number == RDN ? D(-0.0) : D(0.0), 0); \
    TO_F("fcvt.s.d f0, f1, " rm, D(-0x1.000001p0), 0, 0, S(-1) + down, NX); \
    TO_INT("fcvt.w.d", rm, D(2.5), 2 + up, NX); \
    TO_INT("fcvt.l.s", rm, S(-2.5), -2 - down, NX); \
})

TEST(rounding_modes, IN_M) {
    CHECK_MODE("rtz", RTZ, 0, 0, 1);
    CHECK_MODE("rdn", RDN, 0, 1, 1);
    CHECK_MODE("rup", RUP, 1, 0, 0);
    CHECK_MODE("rmm", RMM, 1, 1, 0);
    CHECK_MODE("rne", RNE, 0, 0, 0);
}

TEST(the_same_code_follows_frm, IN_M) {
    for (u64 mode = RMM; mode <= RMM; mode--) {
        csr_write(frm, mode);
        BINARY("fadd.d", D(1), D(0x1p-53), D(1) + (mode >= RUP), NX);
    }
}

TEST(a_reserved_rounding_mode_is_illegal, IN_ALL) {
    u64 mode = round_number % 8;
    CHECK_ILLEGAL(OP_FP(5, 1) "f0, f1, f2");
    CHECK_ILLEGAL(OP_FP(6, 1) "f0, f1, f2");
    csr_write(frm, mode);
    CHECK_ILLEGAL_IF(mode > RMM, "fadd.d f0, f1, f2");
    CHECK_ILLEGAL_IF(mode > RMM, "fcvt.w.s %0, f1");
    /* fcvt.d.w is exact, and checks the mode all the same. */
    CHECK_ILLEGAL_IF(mode > RMM, OP_FP(7, 0x69) "f0, x0, x0");
    CHECK_OK(TRY("fadd.d f0, f1, f2, rtz; fmin.d f0, f1, f2; feq.d %0, f1, f2"));
    csr_write(frm, RNE);
}

TEST(flags_accrue_until_written, IN_ALL) {
    TO_F("fdiv.d f0, f1, f2; fsqrt.d f0, f3; fadd.d f0, f1, f1", D(1), D(0.0), D(2), D(2), DZ | NX);
    RUN("fdiv.d f0, f1, f2; csrrci %0, fflags, 8; fsqrt.d f0, f3", D(1), D(0.0), D(2), DZ, NX);
    RUN("fdiv.d f0, f1, f2; fsrmi 3; frcsr %0; fsrmi 0", D(1), D(0.0), 0, RUP << 5 | DZ, DZ);
    RUN("fdiv.d f0, f1, f2; fscsr %0, zero", D(1), D(0.0), 0, DZ, 0);
    RUN("fscsr %1; frcsr %0; fsrmi 0", -1, 0, 0, 0xff, 0x1f);
    /* They also survive a trap, and an instruction after a fault raises none. */
    TRY_BETWEEN("fsflags zero; fmv.d.x f1, %1; fsqrt.d f0, f1", "ld t1, 0(%2); fsqrt.s f0, f1; fle.s t1, f0, f0",
                "frflags %0", "r"(D(2)), "r"(NOWHERE));
    CHECK_EQ(hart->result, NX);
}

TEST(the_emulators_own_work_changes_neither_mode_nor_flags, IN_M) {
    csr_write(frm, RUP);
    TO_F("fadd.d f0, f1, f1; rdtime t0; sd t0, 0(%2); ld t0, 0(%2); sfence.vma", D(1), &MTIMECMP(0), 0, D(2), 0);
    TO_F("ld t0, 0(%3); fadd.d f0, f1, f1, rmm; fadd.d f0, f1, f2", D(1), D(0x1p-60), &MTIME, D(1) + 1, NX);
    csr_write(fflags, 0);
    csr_write(mie, BIT(MTI));
    MTIMECMP(0) = MTIME + 33;
    wfi();
    CHECK_EQ(csr_read(fcsr), RUP << 5);
    csr_write(frm, RNE);
}

TEST(fs_off_makes_all_floating_point_illegal, IN_ALL) {
    u64 off = round_number & 1;
    AS(MACHINE, csr_write(mstatus, FS(off ? OFF : DIRTY)));
    CHECK_ILLEGAL_IF(off, "fadd.d f0, f1, f2");
    CHECK_ILLEGAL_IF(off, "fmv.x.d %0, f0");
    CHECK_ILLEGAL_IF(off, "flw f0, 0(%1)", "r"(FRAME(0)));
    CHECK_ILLEGAL_IF(off, "c.fldsp f0, 0(sp)");
    CHECK_ILLEGAL_IF(off, "fsd f0, 0(%1)", "r"(FRAME(0)));
    CHECK_ILLEGAL_IF(off, "frflags %0");
    CHECK_ILLEGAL_IF(off, "fsrmi 0");
    CHECK_ILLEGAL_IF(off, FLI_D(16));
}

#define CHECK_DIRTIES(code) \
    CHECK_RESULT(TRY("fmv.d.x f1, %3; fsflags zero; csrw sstatus, %1; " code "; csrr %0, sstatus; and %0, %0, %2", \
                     "r"(FS(round_number & 1 ? CLEAN : INITIAL)), "r"(FS(DIRTY) | SD), "r"(QUIET_D)), FS(DIRTY) | SD)

TEST(any_write_makes_fs_dirty, IN_S | IN_M) {
    CHECK_DIRTIES("fadd.d f0, f1, f1");
    CHECK_DIRTIES("fmv.w.x f0, zero");
    CHECK_DIRTIES("fld f0, 0(sp)");
    CHECK_DIRTIES("fsrmi 0");
    CHECK_DIRTIES("fsflagsi 1");
    CHECK_DIRTIES(FLI_S(16));
    CHECK_EQ(TRY_BETWEEN("fmv.d f0, f1; csrw sstatus, zero", "fmv.d f0, f1", "csrw sstatus, %1", "r"(FS(CLEAN))),
             ILLEGAL);
    CHECK_EQ(csr_read(sstatus) & (FS(DIRTY) | SD), FS(CLEAN));
}

TEST(raising_a_flag_makes_fs_dirty, IN_S | IN_M) {
    CHECK_DIRTIES("flt.d t1, f1, f1");
    CHECK_DIRTIES("fcvt.w.d t1, f1");
}

TEST(zfa, IN_M) {
    TO_F(FLI_S(0), 0, 0, 0, S(-1), 0);
    TO_F(FLI_S(1), 0, 0, 0, S(0x1p-126), 0);
    TO_F(FLI_S(31), 0, 0, 0, NAN_S, 0);
    TO_F(FLI_D(1), 0, 0, 0, D(0x1p-1022), 0);
    TO_F(FLI_D(9), 0, 0, 0, D(0.3125), 0);
    TO_F(FLI_D(30), 0, 0, 0, D(INF), 0);
    BINARY(FMINM_S, S(1), QUIET_S, NAN_S, 0);
    BINARY(FMAXM_S, S(-0.0), S(0.0), S(0.0), 0);
    BINARY(FMINM_D, D(0.0), D(-0.0), D(-0.0), 0);
    BINARY(FMAXM_D, SIGNALLING_D, D(1), NAN_D, NV);
    COMPARE(FLEQ_S, S(1), S(1), 1, 0);
    COMPARE(FLTQ_S, QUIET_S, S(1), 0, 0);
    COMPARE(FLEQ_D, SIGNALLING_D, D(1), 0, NV);
    COMPARE(FLTQ_D, D(1), D(2), 1, 0);
    TO_F(FROUND_S(0), S(2.5), 0, 0, S(2), 0);
    TO_F(FROUND_D(4), D(2.5), 0, 0, D(3), 0);
    TO_F(FROUND_D(3), D(-0.5), 0, 0, D(-0.0), 0);
    TO_F(FROUND_D(7), SIGNALLING_D, 0, 0, NAN_D, NV);
    TO_F(FROUNDNX_S(2), S(-2.5), 0, 0, S(-3), NX);
    TO_F(FROUNDNX_D(1), D(1e300), 0, 0, D(1e300), 0);
    RUN(FCVTMOD_W_D, D(-1.5), 0, 0, -1, NX);
    RUN(FCVTMOD_W_D, D(0x180000005p0), 0, 0, 0xffffffff80000005, NV);
    RUN(FCVTMOD_W_D, D(INF), 0, 0, 0, NV);
}
