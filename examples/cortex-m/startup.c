// The vector table for QEMU's MPS2 boards. newlib's start-up does the rest, through semihosting.

#include <stdint.h>
#include <unistd.h>

void _start(void);

static void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;  // Turns the floating-point unit on.
#endif
    _start();
}

static void fault(void) { _exit(70); }

__attribute__((section(".vectors"))) const struct {
    uintptr_t stack;
    void (*handlers[3])(void);
} vectors = {0x20400000, {reset, fault, fault}};
