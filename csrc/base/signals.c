// A process has one action for each signal, so this state is global.
#include "base/signals.h"

#include <stdatomic.h>

#include "base/os.h"

static atomic_flag busy = ATOMIC_FLAG_INIT;
static atomic_int holds, waiting;
static atomic_int holder;  // a process id: the holds that a fork inherits are not its own

static void put_off(int number) {
  waiting = number;
  if (!holds || holder != nnk_os_process_id()) nnk_os_end_by_signal(number);
}

void nnk_hold_signals(void) {
  while (atomic_flag_test_and_set(&busy)) continue;
  if (holder != nnk_os_process_id()) {
    holds = 0;
    waiting = 0;
    holder = nnk_os_process_id();
  }
  if (holds++ == 0) nnk_os_swap_end_handlers(NULL, put_off);
  atomic_flag_clear(&busy);
}

void nnk_release_signals(void) {
  while (atomic_flag_test_and_set(&busy)) continue;
  if (--holds == 0) {
    nnk_os_swap_end_handlers(put_off, NULL);
    int number = atomic_exchange(&waiting, 0);
    if (number) nnk_os_end_by_signal(number);
  }
  atomic_flag_clear(&busy);
}

int nnk_waiting_signal(void) { return waiting; }
