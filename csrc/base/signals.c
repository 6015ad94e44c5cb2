// A process has one action for each signal, so this state is global.
#include "base/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/status.h"

static const int FATAL[] = {SIGHUP, SIGINT, SIGTERM};

static atomic_flag busy = ATOMIC_FLAG_INIT;
static atomic_int holds, waiting;
static atomic_int holder;  // a process id: the holds that a fork inherits are not its own

static void end_by(int number) {
  signal(number, SIG_DFL);
  kill(getpid(), number);
}

static void put_off(int number) {
  waiting = number;
  if (!holds || holder != getpid()) end_by(number);
}

static void swap_handlers(void (*from)(int), void (*to)(int)) {
  for (size_t i = 0; i < NNK_COUNT(FATAL); i++) {
    struct sigaction found, wanted = {.sa_handler = to};
    if (!sigaction(FATAL[i], NULL, &found) && found.sa_handler == from)
      sigaction(FATAL[i], &wanted, NULL);
  }
}

void nnk_hold_signals(void) {
  while (atomic_flag_test_and_set(&busy)) continue;
  if (holder != getpid()) {
    holds = 0;
    waiting = 0;
    holder = getpid();
  }
  if (holds++ == 0) swap_handlers(SIG_DFL, put_off);
  atomic_flag_clear(&busy);
}

void nnk_release_signals(void) {
  while (atomic_flag_test_and_set(&busy)) continue;
  if (--holds == 0) {
    swap_handlers(put_off, SIG_DFL);
    int number = atomic_exchange(&waiting, 0);
    if (number) end_by(number);
  }
  atomic_flag_clear(&busy);
}

int nnk_waiting_signal(void) { return waiting; }
