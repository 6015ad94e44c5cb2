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

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

// Groups follow each other within microseconds, and waking a sleeper takes tens of them, so an idle
// thread first polls this many times. Each poll yields, so that it costs busy cores little.
enum { POLLS = 400 };

typedef struct {
  nnk_threads *pool;
  int index;
  pthread_t handle;
} worker;

struct nnk_threads {
  nnk_allocator allocator;
  pid_t process;
  int wanted, started;
  pthread_mutex_t lock;
  pthread_cond_t wake;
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
    sched_yield();
  }
  pthread_mutex_lock(&pool->lock);
  pool->sleepers++;
  while (!has_news(pool, seen)) pthread_cond_wait(&pool->wake, &pool->lock);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->lock);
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
  pool->process = getpid();
  pool->inside = pool->sleepers = pool->started = 0;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  for (; pool->started < pool->wanted; pool->started++) {
    worker *next = &pool->workers[pool->started];
    *next = (worker){.pool = pool, .index = pool->started + 1};
    if (pthread_create(&next->handle, NULL, serve, next)) break;
  }
}

static void wake_all(nnk_threads *pool) {
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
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
  if (threads->process == getpid()) {
    threads->stopping = true;
    wake_all(threads);
    for (int i = 0; i < threads->started; i++) pthread_join(threads->workers[i].handle, NULL);
    pthread_cond_destroy(&threads->wake);
    pthread_mutex_destroy(&threads->lock);
  }
  nnk_release(threads->allocator, threads);
}

void nnk_threads_run(nnk_threads *threads, nnk_task *task, void *user) {
  if (!threads) {
    task(user, 0);
    return;
  }
  if (threads->process != getpid()) start(threads);
  threads->task = task;
  threads->user = user;
  threads->round++;
  if (threads->sleepers) wake_all(threads);
  task(user, 0);
  threads->round++;
  while (threads->inside) sched_yield();
}

#endif
