// Frequent asynchronous signals.
#pragma once

#include <signal.h>
#include <sys/time.h>

static volatile sig_atomic_t ticks;
static void (*volatile tick_action)(void);

static void on_tick(int signal) {
    (void)signal;
    tick_action();
    ticks++;
}

// Calls `action` from a signal handler every half millisecond, and counts in `ticks`.
static void start_timer(void (*action)(void)) {
    tick_action = action;
    signal(SIGALRM, on_tick);
    struct itimerval period = {{0, 500}, {0, 500}};
    setitimer(ITIMER_REAL, &period, NULL);
}
