/* Calls to the Supervisor Binary Interface. */
#pragma once

#include "test.h"

enum extension {
    LEGACY_SET_TIMER, LEGACY_PUTCHAR, LEGACY_GETCHAR, LEGACY_CLEAR_IPI, LEGACY_SEND_IPI, LEGACY_FENCE_I,
    LEGACY_SFENCE_VMA, LEGACY_SFENCE_VMA_ASID, LEGACY_SHUTDOWN,
    BASE = 0x10, TIME = 0x54494d45, IPI = 0x735049, RFENCE = 0x52464e43, HSM = 0x48534d, SRST = 0x53525354,
    DBCN = 0x4442434e,
};

enum { NOT_SUPPORTED = -2, INVALID_PARAM = -3, ALREADY_AVAILABLE = -6 };

struct sbiret {
    i64 error;
    u64 value;
};

static inline struct sbiret sbi_call(u64 extension, u64 function, u64 first, u64 second, u64 third, u64 fourth,
                                     u64 fifth) {
    register u64 a0 asm("a0") = first, a1 asm("a1") = second, a2 asm("a2") = third, a3 asm("a3") = fourth;
    register u64 a4 asm("a4") = fifth, a6 asm("a6") = function, a7 asm("a7") = extension;
    asm volatile("ecall" : "+r"(a0), "+r"(a1) : "r"(a2), "r"(a3), "r"(a4), "r"(a6), "r"(a7) : "memory");
    return (struct sbiret){a0, a1};
}

/* Takes an extension, a function and up to five arguments. */
#define sbi(...) sbi_padded(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define sbi_padded(extension, function, a, b, c, d, e, ...) \
    sbi_call(extension, function, (u64)(a), (u64)(b), (u64)(c), (u64)(d), (u64)(e))

#define CHECK_ERROR(expected, ...) CHECK_THAT("error", sbi(__VA_ARGS__).error, expected)
/* The value of a call that must succeed. */
#define SBI(...) ({ struct sbiret ret_ = sbi(__VA_ARGS__); CHECK_THAT("error", ret_.error, 0); ret_.value; })
