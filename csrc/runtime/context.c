// Contexts: the memory and threads of one execution.
#include <stdatomic.h>
#include <string.h>

#include "base/limits.h"
#include "base/os.h"
#include "runtime/ports/screen.h"
#include "runtime/record.h"
#include "runtime/threads.h"

enum { WORK_BETWEEN_ASKING = 1 << 22 };

typedef struct {
  nnk_context *context;
  nnk_executor executor;
  nnk_status status;
  nnk_diag diag;
  _Atomic int64_t next_job;  // of its share of the group
  int64_t end_of_jobs;
} worker;

struct nnk_context {
  nnk_arena arena;  // holds the context itself
  const nnk_program *program;
  const nnk_input_screen *screens;  // NULL takes any values
  nnk_threads *threads;
  int worker_count;
  worker *workers;
  nnk_tape tape;  // in the first worker's memory
  const nnk_recorded_group *recorded;
  const nnk_group *group;  // the one being run
  int64_t parts;           // of each of its jobs
  int (*stop)(void *user);
  void *user;
  double unasked;  // operations of the first worker since it asked `stop`
  _Atomic bool stopped;
  double *seconds;  // of each layer, while profiling
};

static int64_t aligned(int64_t bytes) { return nnk_round_up(bytes, NNK_ALIGNMENT); }

static int usable_threads(int threads) {
#ifdef NNK_NO_THREADS
  threads = 1;
#endif
  return (int)nnk_clamp(threads, 1, NNK_MAX_THREADS);
}

size_t nnk_program_workspace_bytes(const nnk_program *program, int threads) {
  int64_t each = aligned(program->sizes.ring_buffers) + aligned(program->private_bytes) +
                 aligned(program->workspace_bytes);
  int64_t all = NNK_ALIGNMENT + aligned(program->sizes.residents) +
                aligned(program->sizes.spilled) + each * usable_threads(threads);
  return (uint64_t)all > SIZE_MAX / 2 ? SIZE_MAX : (size_t)all;
}

static unsigned char *carve(unsigned char **next, int64_t bytes) {
  *next += aligned(bytes);
  return *next - aligned(bytes);
}

static nnk_status find_workspace(nnk_context *context, const nnk_context_options *options,
                                 unsigned char **workspace, nnk_diag *diag) {
  size_t bytes = nnk_program_workspace_bytes(context->program, context->worker_count);
  if (options->workspace && options->workspace_bytes < bytes)
    return nnk_fail(diag, NNK_BAD_INPUT, "the workspace has %zu bytes, but the program needs %zu",
                    options->workspace_bytes, bytes);
  *workspace = options->workspace ? options->workspace : nnk_arena_raw(&context->arena, bytes);
  if (!*workspace)
    return nnk_fail(diag, NNK_NO_MEMORY, "out of memory: running this program takes %zu bytes",
                    bytes);
  *workspace += -(uintptr_t)*workspace % NNK_ALIGNMENT;
  return NNK_OK;
}

static nnk_status set_up(nnk_context *context, const nnk_context_options *options, nnk_diag *diag) {
  const nnk_program *program = context->program;
  nnk_memories memories = {.shared = program->packed};
  unsigned char *next = NULL;
  NNK_TRY(find_workspace(context, options, &next, diag));
  context->workers = NNK_NEW(&context->arena, worker, context->worker_count);
  context->screens = nnk_input_screens(program, &context->arena);
  if (!context->workers || !context->screens) return nnk_out_of_memory(diag);
  memories.residents = carve(&next, program->sizes.residents);
  memories.spilled = carve(&next, program->sizes.spilled);
  for (int i = 0; i < context->worker_count; i++) {
    memories.ring_buffers = carve(&next, program->sizes.ring_buffers);
    memories.workspace = carve(&next, program->workspace_bytes);
    memories.own = memset(carve(&next, program->private_bytes), 0, (size_t)program->private_bytes);
    context->workers[i].context = context;
    nnk_executor *executor = &context->workers[i].executor;
    *executor =
        (nnk_executor){.program = program, .memories = memories, .user = &context->workers[i]};
    // One item more than is used keeps the threads' states on separate cache lines.
    executor->walk.stages = NNK_NEW(&context->arena, nnk_stage_state, program->most_stages + 1);
    executor->walk.ring_buffers =
        NNK_NEW(&context->arena, nnk_ring_buffer_state, program->most_buffers + 1);
    if (!executor->walk.stages || !executor->walk.ring_buffers) return nnk_out_of_memory(diag);
  }
  const nnk_executor *first = &context->workers->executor;
  context->tape = (nnk_tape){&context->arena, program->isa, first->memories.workspace};
  context->recorded = nnk_record_groups(*first, &context->tape);
  if (!context->recorded) return nnk_out_of_memory(diag);
  context->threads = nnk_threads_make(context->arena.allocator, context->worker_count);
  return context->threads || context->worker_count == 1 ? NNK_OK : nnk_out_of_memory(diag);
}

nnk_status nnk_context_create(const nnk_program *program, const nnk_context_options *options,
                              nnk_context **context, nnk_diag *diag) {
  *context = NULL;
  nnk_context_options chosen;
  NNK_TRY(NNK_READ_OPTIONS(nnk_context_options, &chosen, options, diag));
  if (chosen.threads < 0 || chosen.threads > NNK_MAX_THREADS)
    return nnk_fail(diag, NNK_BAD_INPUT, "threads is %d, but must be from 1 to %d", chosen.threads,
                    NNK_MAX_THREADS);
  nnk_arena arena = nnk_arena_make(program->arena.allocator);
  nnk_context *made = NNK_NEW(&arena, nnk_context, 1);
  if (!made) return nnk_out_of_memory(diag);
  made->arena = arena;
  made->program = program;
  made->stop = chosen.stop;
  made->user = chosen.user;
  made->worker_count = usable_threads(chosen.threads);
  nnk_status status = set_up(made, &chosen, diag);
  if (status == NNK_OK)
    *context = made;
  else
    nnk_context_release(made);
  return status;
}

void nnk_context_release(nnk_context *context) {
  if (!context) return;
  nnk_threads_destroy(context->threads);
  nnk_arena_release(&context->arena);
}

void nnk_context_take_any_values(nnk_context *context) { context->screens = NULL; }

static int64_t job_count(const nnk_context *context) {
  return nnk_job_count(&context->group->tiling) * context->parts;
}

static void run_alone(nnk_context *context) {
  worker *own = context->workers;
  nnk_enter_group(&own->executor, context->group);
  for (int64_t job = 0, jobs = job_count(context); own->status == NNK_OK && job < jobs; job++)
    own->status = nnk_execute_job(&own->executor, job, context->parts, &own->diag);
}

// A thread's share is the same rows or channels in every group, whichever way the group runs, so it
// finds its last results, or a recurrence's weights, in its own cache.
static void deal_jobs(nnk_context *context) {
  int64_t jobs = job_count(context), count = context->worker_count;
  for (int64_t i = 0; i < count; i++) {
    worker *each = &context->workers[context->group->tiling.backward ? count - 1 - i : i];
    atomic_store_explicit(&each->next_job, jobs / count * i + jobs % count * i / count,
                          memory_order_relaxed);
    each->end_of_jobs = jobs / count * (i + 1) + jobs % count * (i + 1) / count;
  }
}

// Its own share, and then what is left of the others'.
static void take_jobs(void *user, int thread) {
  nnk_context *context = user;
  worker *own = &context->workers[thread];
  nnk_enter_group(&own->executor, context->group);
  for (int i = 0; i < context->worker_count; i++) {
    worker *owner = &context->workers[(thread + i) % context->worker_count];
    while (own->status == NNK_OK && owner->next_job < owner->end_of_jobs) {
      int64_t job = owner->next_job++;
      if (job < owner->end_of_jobs)
        own->status = nnk_execute_job(&own->executor, job, context->parts, &own->diag);
    }
  }
}

// Enough for every thread to get the same number, unless jobs are many already. Where more cost
// little, there are more, so that a slow core can take fewer.
static int64_t parts_for(const nnk_tiling *tiling, int64_t threads) {
  int64_t jobs = nnk_job_count(tiling), parts = threads / nnk_gcd(jobs, threads);
  if (threads == 1 || jobs >= 8 * threads) return 1;
  while (jobs * parts < 4 * threads && 32 * parts <= tiling->parts) parts *= 2;
  return nnk_clamp(tiling->parts, 1, parts);
}

static nnk_status run_timed(double *seconds, const nnk_command *command, nnk_diag *diag) {
  double start = nnk_os_seconds();
  nnk_status status = command->stage->kind->run(command, diag);
  seconds[command->stage->layer] += nnk_os_seconds() - start;
  return status;
}

// Before so much more work of the first thread's.
static void ask_now_and_then(nnk_context *context, double work) {
  if (context->stop && context->unasked >= WORK_BETWEEN_ASKING) {
    context->unasked = 0;
    if (context->stop(context->user)) context->stopped = true;
  }
  context->unasked += work;
}

static nnk_status unless_stopped(const nnk_context *context, nnk_diag *diag) {
  return context->stopped ? nnk_fail(diag, NNK_CANCELLED, "the run was stopped") : NNK_OK;
}

static nnk_status run_watched(void *user, const nnk_command *command, nnk_diag *diag) {
  const worker *own = user;
  nnk_context *context = own->context;
  if (own == context->workers) {
    const nnk_box *box = &command->box;
    const nnk_stage *stage = command->stage;
    double elements = (double)(nnk_length(box->y) * nnk_length(box->x) * nnk_length(box->c));
    ask_now_and_then(context, elements * stage->plan->work);
  }
  NNK_TRY(unless_stopped(context, diag));
  return context->seconds ? run_timed(context->seconds, command, diag)
                          : command->stage->kind->run(command, diag);
}

static nnk_status run_groups(nnk_context *context, nnk_threads *threads, const nnk_binding *inputs,
                             const nnk_binding *outputs, nnk_diag *diag) {
  const nnk_program *program = context->program;
  NNK_TRY(nnk_check_bindings(program, inputs, outputs, diag));
  if (context->screens) NNK_TRY(nnk_screen_inputs(program, context->screens, inputs, false, diag));
  for (worker *each = context->workers; each < context->workers + context->worker_count; each++) {
    each->executor.memories.inputs = inputs;
    each->executor.memories.outputs = outputs;
    each->executor.intercept = context->stop || context->seconds ? run_watched : NULL;
    each->executor.takes_epilogues = true;
    each->executor.saw_not_finite = false;
    each->status = NNK_OK;
  }
  context->unasked = 0;
  context->stopped = false;
  for (int64_t g = 0; g < program->groups.count; g++) {
    const nnk_recorded_group *recorded = &context->recorded[g];
    if (nnk_length(recorded->calls) && !context->seconds) {  // a profile times each layer apart
      ask_now_and_then(context, recorded->work);
      NNK_TRY(unless_stopped(context, diag));
      nnk_tape_play(&context->tape, recorded->calls);
      continue;
    }
    context->group = &program->groups.items[g];
    context->parts = parts_for(&context->group->tiling, threads ? context->worker_count : 1);
    if (threads && job_count(context) > 1) {
      deal_jobs(context);
      nnk_threads_run(threads, take_jobs, context);
    } else {
      run_alone(context);
    }
    for (worker *each = context->workers; each < context->workers + context->worker_count; each++) {
      if (context->screens && each->executor.saw_not_finite)
        NNK_TRY(nnk_screen_inputs(program, context->screens, inputs, true, diag));
      if (each->status == NNK_OK) continue;
      if (diag) *diag = each->diag;
      return each->status;
    }
  }
  return NNK_OK;
}

nnk_status nnk_run(nnk_context *context, const nnk_binding *inputs, const nnk_binding *outputs,
                   nnk_diag *diag) {
  return run_groups(context, context->threads, inputs, outputs, diag);
}

nnk_status nnk_profile(nnk_context *context, const nnk_binding *inputs, const nnk_binding *outputs,
                       double *seconds, nnk_diag *diag) {
  for (int64_t i = 0; i < context->program->layers.count; i++) seconds[i] = 0;
  context->seconds = seconds;
  nnk_status status = run_groups(context, NULL, inputs, outputs, diag);
  context->seconds = NULL;
  return status;
}
