#include "runtime/threads.h"

#ifdef NNK_NO_THREADS

nnk_threads *nnk_threads_make(nnk_allocator allocator, int count) {
  (void)allocator, (void)count;
  return NULL;
}

void nnk_threads_destroy(nnk_threads *threads) { (void)threads; }

void nnk_threads_run(nnk_threads *threads, nnk_task *task, void *user) {
  (void)threads;
  task(user, 0);
}

#else

#include <stdatomic.h>

#include "base/os.h"

// Groups follow each other within microseconds, and waking a sleeper takes tens of them, so an idle
// thread first polls this many times. Each poll yields, so that it costs busy cores little.
enum { POLLS = 400 };

typedef struct {
  nnk_threads *pool;
  int index;
  nnk_os_thread handle;
} worker;

struct nnk_threads {
  nnk_allocator allocator;
  int process;
  int wanted, started;
  nnk_os_monitor monitor;
  nnk_task *task;
  void *user;
  atomic_uint round;  // odd while a task is open to join
  atomic_int inside, sleepers;
  atomic_bool stopping;
  worker workers[];
};

static bool has_news(nnk_threads *pool, unsigned seen) {
  unsigned round = pool->round;
  return pool->stopping || (round % 2 && round != seen);
}

static void await_news(nnk_threads *pool, unsigned seen) {
  for (int poll = 0; poll < POLLS; poll++) {
    if (has_news(pool, seen)) return;
    nnk_os_yield();
  }
  nnk_os_lock(&pool->monitor);
  pool->sleepers++;
  while (!has_news(pool, seen)) nnk_os_wait(&pool->monitor);
  pool->sleepers--;
  nnk_os_unlock(&pool->monitor);
}

static void *serve(void *argument) {
  worker *self = argument;
  nnk_threads *pool = self->pool;
  for (unsigned seen = 0; await_news(pool, seen), !pool->stopping;) {
    pool->inside++;  // before looking, so that the task cannot close and be replaced unseen
    unsigned round = pool->round;
    if (round % 2 && round != seen) pool->task(pool->user, self->index);
    seen = round;
    pool->inside--;
  }
  return NULL;
}

// If the system refuses a thread, the others do its share.
static void start(nnk_threads *pool) {
  pool->process = nnk_os_process_id();
  pool->inside = pool->sleepers = pool->started = 0;
  nnk_os_monitor_init(&pool->monitor);
  for (; pool->started < pool->wanted; pool->started++) {
    worker *next = &pool->workers[pool->started];
    *next = (worker){.pool = pool, .index = pool->started + 1};
    if (!nnk_os_start_thread(&next->handle, serve, next)) break;
  }
}

static void wake_all(nnk_threads *pool) {
  nnk_os_lock(&pool->monitor);
  nnk_os_wake_all(&pool->monitor);
  nnk_os_unlock(&pool->monitor);
}

nnk_threads *nnk_threads_make(nnk_allocator allocator, int count) {
  if (count < 2) return NULL;
  nnk_threads *pool = nnk_allocate(allocator, sizeof *pool + (size_t)count * sizeof(worker));
  if (!pool) return NULL;
  *pool = (nnk_threads){.allocator = allocator, .wanted = count - 1};
  start(pool);
  return pool;
}

void nnk_threads_destroy(nnk_threads *threads) {
  if (!threads) return;
  if (threads->process == nnk_os_process_id()) {
    threads->stopping = true;
    wake_all(threads);
    for (int i = 0; i < threads->started; i++) nnk_os_join_thread(&threads->workers[i].handle);
    nnk_os_monitor_destroy(&threads->monitor);
  }
  nnk_release(threads->allocator, threads);
}

void nnk_threads_run(nnk_threads *threads, nnk_task *task, void *user) {
  if (!threads) {
    task(user, 0);
    return;
  }
  if (threads->process != nnk_os_process_id()) start(threads);
  threads->task = task;
  threads->user = user;
  threads->round++;
  if (threads->sleepers) wake_all(threads);
  task(user, 0);
  threads->round++;
  while (threads->inside) nnk_os_yield();
}

#endif
