/* Starting threads, and counters for them to wait on. */
#include "cpu/thread.h"

#include <fenv.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cpu/include/lg_switch.h"

/* About what it costs to put a thread to sleep and wake it again. */
static const double SPIN_SECONDS = 30e-6;

double lg_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

lugra_status lg_thread_start(pthread_t *thread, void *(*run)(void *), void *data) {
  /* A new thread inherits both of these, so it is never without them. */
  sigset_t all, signals;
  fenv_t environment;
  sigfillset(&all);
  /* A kernel's own faults cannot be held back, and a debugger or sanitizer should see them. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  for (int i = 0; i < LG_COUNT(faults); i++) sigdelset(&all, faults[i]);
  pthread_sigmask(SIG_SETMASK, &all, &signals);
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  int error = pthread_create(thread, NULL, run, data);
  fesetenv(&environment);
  pthread_sigmask(SIG_SETMASK, &signals, NULL);
  if (error) return lg_fail(LUGRA_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(error));
  return LUGRA_OK;
}

static bool at_least(unsigned value, unsigned wanted) { return value - wanted <= INT_MAX; }

bool lg_counter_reached(lg_counter *counter, unsigned value) {
  return at_least(counter->value, value);
}

static bool watch(lg_counter *counter, unsigned value) {
  for (double deadline = lg_now() + SPIN_SECONDS; lg_now() < deadline;) {
    /* Each look takes the counter's cache line from the thread that is raising it. */
    for (int i = 0; i < 8; i++) lg_relax();
    if (lg_counter_reached(counter, value)) return true;
  }
  return false;
}

void lg_counter_await(lg_counter *counter, unsigned value, bool spin) {
  if (lg_counter_reached(counter, value) || (spin && watch(counter, value))) return;
  counter->wanted = value;
  for (;;) {
    counter->asleep = true;
    if (lg_counter_reached(counter, value)) return;
    syscall(SYS_futex, &counter->asleep, FUTEX_WAIT_PRIVATE, true, NULL, NULL, 0);
  }
}

void lg_counter_set(lg_counter *counter, unsigned value) {
  counter->value = value;
  if (!counter->asleep || !at_least(value, counter->wanted)) return;
  counter->asleep = false;
  syscall(SYS_futex, &counter->asleep, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
