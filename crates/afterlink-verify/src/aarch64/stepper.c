// Runs single instructions for `tests.rs`. It reads a state, runs its instruction, and writes the state in which the next
// signal finds the thread. All words around the instruction are `udf`, and nothing else is within a branch's reach.
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define CODE ((uint32_t *)0x1000000800)
#define DATA ((uint8_t *)0x2000000000)
#define DATA_SIZE 4096

// `position` is the instruction on the way in, and the program counter on the way out.
static struct {
    uint64_t registers[32], flags, position, data_hash;
} state;

static void step(int signal, siginfo_t *info, void *interrupted) {
    static mcontext_t first;
    static int has_started;
    mcontext_t *context = &((ucontext_t *)interrupted)->uc_mcontext;
    if (has_started++) {
        memcpy(state.registers, context->regs, sizeof context->regs);
        state.registers[31] = context->sp;
        state.flags = context->pstate >> 28 & 15;
        state.position = context->pc;
        state.data_hash = 0;
        for (int i = 0; i < DATA_SIZE / 8; i++) state.data_hash = 31 * state.data_hash + ((uint64_t *)DATA)[i];
        write(1, &state, sizeof state);
    } else {
        first = *context;
    }
    if (read(0, &state, sizeof state) != sizeof state) _exit(0);
    for (uint64_t i = 0; i < DATA_SIZE / 8; i++) ((uint64_t *)DATA)[i] = (i + 1) * 0x9e3779b97f4a7c15;
    *CODE = state.position;
    __builtin___clear_cache((char *)CODE, (char *)(CODE + 1));
    *context = first;
    memcpy(context->regs, state.registers, sizeof context->regs);
    context->sp = state.registers[31];
    context->pstate = state.flags << 28;
    context->pc = (uint64_t)CODE;
}

int main(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    int kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    mmap((char *)CODE - 0x800, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, kind, -1, 0);
    mmap(DATA, DATA_SIZE, PROT_READ | PROT_WRITE, kind, -1, 0);
    int signals[] = {SIGILL, SIGSEGV, SIGBUS, SIGTRAP};
    struct sigaction action = {.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (int i = 0; i < 4; i++) sigaction(signals[i], &action, 0);
    __asm__ volatile("udf #0");
}
