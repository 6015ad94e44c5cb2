// A small thread pool. It is rebuilt, not hung, in the child of a fork.
#pragma once

#include "base/arena.h"

typedef struct nnk_threads nnk_threads;
typedef void nnk_task(void *user, int thread);

// `count` includes the caller. Returns NULL for 1, in a build without threads, or without memory.
nnk_threads *nnk_threads_make(nnk_allocator allocator, int count);
void nnk_threads_destroy(nnk_threads *threads);

// Calls `task` on the caller, as thread 0, and on each other thread that wakes before that call has
// returned; then waits for those. So the task must share its work out dynamically. `threads` may
// be NULL.
void nnk_threads_run(nnk_threads *threads, nnk_task *task, void *user);
