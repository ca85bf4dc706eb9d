/* Reboots through the SBI, cold and then warm, and ends with the call that the harness gives as SHUTDOWN. */
#include "runtime/sbi.h"

#define BOOTS AT(u64, FRAME(0))

extern char _start[];

/* The call is made on hart 1, while hart 0 sleeps. */
void secondary_hart(u64 boots) {
    if (boots < 3) {
        sbi(SRST, 0, boots, 0);
    } else {
        print("shutting down after 3 boots\n");
        sbi(SHUTDOWN);
    }
    CHECK(!"the call returned");
}

TEST(reboot_and_shut_down, IN_S | ONCE) {
    SBI(HSM, 0, 1, _start, ++BOOTS);
    for (;;) wfi();
}
