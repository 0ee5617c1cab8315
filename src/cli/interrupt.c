/* Ctrl-C sets a hook that raises an error, which is all that Lua lets a signal handler do.
 *
 * No hook runs during a wait for the device, and no device can cancel a kernel. So Ctrl-C also
 * starts a timer, and the process ends if that runs out first. The timer sends SIGINT too, which
 * leaves the other signals to scripts. None of this costs anything until the key is pressed.
 *
 * The prompt has a state to lose and no hurry, so there waits poll for the key and can fail. */
#include "interrupt.h"

#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "lugra.h"

/* In milliseconds: to reach the hook, and to close everything after its error. */
enum { TO_RAISE = 500, TO_CLOSE = 2000 };
enum { MOST_FRAMES = 12 };

typedef enum stage {
  OUTSIDE, /* any call */
  CALLING,
  HOOKED, /* the key has been pressed */
  RAISED,
  CLOSING /* as the script has not caught the error */
} stage;

/* These are global, as a signal handler takes no argument. */
static lua_State *running;
static volatile sig_atomic_t now, prompting;
static timer_t timer;
static pid_t timer_owner; /* a forked child inherits no timer */

/* 0 stops it. */
static void set_timer(long milliseconds) {
  struct itimerspec once = {.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000000}};
  if (timer_owner == getpid()) timer_settime(timer, 0, &once, NULL);
}

/* Is true once for a press of the key, and the caller then raises. */
static bool take_interrupt(void) {
  if (now != HOOKED) return false;
  now = RAISED;
  set_timer(0);
  return true;
}

/* It may be late: a wait has raised already, or a coroutine has inherited it. */
static void raise_interrupt(lua_State *L, lua_Debug *where) {
  (void)where;
  lua_sethook(L, NULL, 0, 0);
  if (take_interrupt()) luaL_error(L, "interrupted!");
}

/* The stack has stood still since the hook was set, and reading it so allocates nothing. */
static void print_stack(void) {
  lua_Debug frame;
  fputs("stack traceback:\n", stderr);
  for (int level = 0; level < MOST_FRAMES && lua_getstack(running, level, &frame); level++) {
    lua_getinfo(running, "Sln", &frame);
    fprintf(stderr, frame.currentline > 0 ? "\t%s:%d:" : "\t%s:", frame.short_src,
            frame.currentline);
    if (frame.name)
      fprintf(stderr, " in '%s'\n", frame.name);
    else
      fputs(*frame.what == 'm' ? " in main chunk\n" : " in ?\n", stderr);
  }
}

/* Dies of the signal, so that a shell knows to stop too. Streams are not meant for a handler, but
 * what the script has written is worth the try: should that block, the timer ends it. */
static void give_up(const char *message, bool with_stack) {
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, SIGINT);
  signal(SIGINT, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &own, NULL);
  set_timer(TO_RAISE);
  fflush(NULL);
  fprintf(stderr, "%slugra: %s\n", isatty(STDERR_FILENO) ? "\n" : "", message);
  if (with_stack) print_stack();
  raise(SIGINT);
  _exit(128 + SIGINT); /* a container's first process does not die of it */
}

static void on_timeout(void) {
  static const char busy[] =
      "\nlugra: this call cannot be cancelled; Ctrl-C again ends the process\n";
  if (now == HOOKED && prompting && write(STDERR_FILENO, busy, sizeof busy - 1) > 0) return;
  if (now == HOOKED)
    give_up(
        "interrupted in a call that cannot be cancelled, so the process ends, and any work on "
        "the device with it",
        true);
  if (now == CLOSING) give_up("interrupted; not waiting any longer for work on the device", false);
}

static void on_key(void) {
  if (now == CALLING) {
    now = HOOKED;
    lua_sethook(running, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
    set_timer(TO_RAISE);
  } else if (now != OUTSIDE) {
    give_up("interrupted again", false);
  } else if (!prompting) {
    give_up("interrupted; not waiting any longer for input, or for work on the device", false);
  }
}

static void on_signal(int number, siginfo_t *about, void *context) {
  (void)number, (void)context;
  if (about->si_code == SI_TIMER)
    on_timeout();
  else
    on_key();
}

/* Each time, as a C module may have taken the signal. With no SA_RESTART, it breaks off a read. */
static void take_signal(void) {
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGINT};
  if (!timer_owner && !timer_create(CLOCK_MONOTONIC, &event, &timer)) timer_owner = getpid();
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  sigemptyset(&action.sa_mask);
  sigaction(SIGINT, &action, NULL);
}

int cli_interruptible_pcall(lua_State *L, int arguments, int results, int handler) {
  running = L;
  now = CALLING;
  take_signal();
  int status = lua_pcall(L, arguments, results, handler);
  if (now != CLOSING) now = OUTSIDE;
  if (lua_gethook(L) == raise_interrupt) lua_sethook(L, NULL, 0, 0);
  return status;
}

/* Closing a context waits for its work, which may be what the user has tired of. */
void cli_unwinding(void) {
  if (now != RAISED || prompting) return;
  now = CLOSING;
  set_timer(TO_CLOSE);
}

void cli_set_prompting(bool on) {
  prompting = on;
  lugra_interrupt_waits(on ? take_interrupt : NULL);
  take_signal();
}
