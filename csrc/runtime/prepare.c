// Fitting a program to this CPU: choosing its kernels, and packing its weights.
#include <string.h>

#include "base/sort.h"
#include "runtime/constants.h"
#include "runtime/epilogue.h"

// More than any machine has, and small enough to add up without overflow.
#define MOST_BYTES (INT64_C(1) << 46)

static int64_t reserve(int64_t *total, int64_t bytes) {
  int64_t offset = *total;
  *total = nnk_min(offset + nnk_round_up(nnk_min(bytes, MOST_BYTES), NNK_ALIGNMENT), MOST_BYTES);
  return offset;
}

static int by_weights(const void *left, const void *right) {
  const nnk_sharer *a = left, *b = right;
  uintptr_t x = (uintptr_t)a->stage->plan->weights.data,
            y = (uintptr_t)b->stage->plan->weights.data;
  return (x > y) - (x < y);
}

static bool borrow_weights(nnk_stage_plan *plan, const nnk_stage_plan *lender) {
  if (plan->weights.pixel_stride != lender->weights.pixel_stride ||
      plan->weights.channel_stride != lender->weights.channel_stride ||
      !nnk_conv_borrow(&plan->conv, &lender->conv, lender->shared_offset - plan->shared_offset))
    return false;
  plan->shared_bytes = plan->conv.packed_bytes;
  return true;
}

// Gives each stage its shared bytes. Weights are packed once for each arrangement that their
// readers' kernels want, by the first of those.
static void place_shared_bytes(nnk_program *program) {
  enum { MOST_ARRANGEMENTS = 16 };
  const nnk_stage_plan *lenders[MOST_ARRANGEMENTS];
  int count = 0;
  nnk_sort(program->sharers.items, (size_t)program->sharers.count, sizeof(nnk_sharer), by_weights);
  for (int64_t i = 0; i < program->sharers.count; i++) {
    nnk_stage_plan *plan = program->sharers.items[i].stage->plan;
    plan->shared_offset = program->shared_bytes;
    if (count && lenders[0]->weights.data != plan->weights.data) count = 0;
    bool borrows = false;
    for (int j = 0; j < count && !borrows; j++) borrows = borrow_weights(plan, lenders[j]);
    bool lends = !borrows && plan->weights.data && plan->shared_bytes < MOST_BYTES;
    if (lends && count < MOST_ARRANGEMENTS) lenders[count++] = plan;
    reserve(&program->shared_bytes, plan->shared_bytes);
  }
}

// A layer that allows float16 is named for what it multiplies in here, whatever a file says.
static void name_precision(nnk_program *program, const nnk_stage *stage) {
  const nnk_conv_plan *conv = &stage->plan->conv;
  if (stage->kind != &nnk_stage_conv || !nnk_conv_allows_halves(&conv->conv, conv->in)) return;
  bool halves = nnk_conv_uses_halves(conv);
  program->layers.items[stage->layer].info.precision = nnk_dtype_name(halves ? NNK_F16 : NNK_F32);
  program->allows_float16 = true;
  program->uses_float16 |= halves;
}

void nnk_program_warn_of_float16(const nnk_program *program, const nnk_env *env) {
  if (!program->allows_float16 || nnk_isa_has_halves(program->isa)) return;
  nnk_log(env, NNK_LOG_WARNING,
          "the %s kernels have no float16 on this CPU, so the program runs in float32 here. To "
          "measure its time and quality in float16, run it on a CPU with Armv8.2 or Zvfh",
          nnk_isa_name(program->isa));
}

nnk_status nnk_program_finish(nnk_program *program, const nnk_env *env, nnk_diag *diag) {
  NNK_TRY(nnk_program_validate(program, diag));
  NNK_TRY(nnk_isa_choose(env, &program->isa, diag));
  for (int64_t g = 0; g < program->groups.count; g++) {
    const nnk_group *group = &program->groups.items[g];
    program->most_stages = (int)nnk_max(program->most_stages, group->stage_count);
    program->most_buffers = (int)nnk_max(program->most_buffers, group->buffer_count);
    for (nnk_stage *stage = group->stages; stage < group->stages + group->stage_count; stage++) {
      nnk_stage_plan *plan = stage->plan = NNK_NEW(&program->arena, nnk_stage_plan, 1);
      if (!plan) return nnk_out_of_memory(diag);
      if (stage->kind->plan) stage->kind->plan(program, group, stage);
      plan->work = stage->kind->work ? stage->kind->work(group, stage) : 1;
      name_precision(program, stage);
      if (plan->shared_bytes &&
          !NNK_PUSH(&program->arena, &program->sharers, (nnk_sharer){group, stage}))
        return nnk_out_of_memory(diag);
      plan->private_offset = reserve(&program->private_bytes, plan->private_bytes);
      program->workspace_bytes =
          nnk_clamp(plan->workspace_bytes, program->workspace_bytes, MOST_BYTES);
    }
    if (!nnk_find_epilogues(group, &program->arena)) return nnk_out_of_memory(diag);
  }
  place_shared_bytes(program);
  return NNK_OK;
}

// The packed bytes are first touched as the old constants are left behind, so that the two together
// take little more than the larger.
static void pack_stages(nnk_program *program, const unsigned char *old, bool expendable) {
  nnk_allocator allocator = program->arena.allocator;
  const unsigned char *end = old + program->constant_bytes;
  for (int64_t i = 0; i < program->sharers.count; i++) {
    const nnk_group *group = program->sharers.items[i].group;
    const nnk_stage *stage = program->sharers.items[i].stage;
    nnk_stage_plan *plan = stage->plan;
    if (expendable && plan->packs_whole)
      old += nnk_discard(allocator, old, (size_t)(plan->weights.data - old));
    unsigned char *shared = program->packed + plan->shared_offset;
    memset(shared, 0, (size_t)nnk_round_up(plan->shared_bytes, NNK_ALIGNMENT));
    stage->kind->prepare(program, group, stage, shared);
    plan->weights = (nnk_tile){0};
  }
  if (expendable) nnk_discard(allocator, old, (size_t)(end - old));
}

nnk_status nnk_program_pack(nnk_program *program, bool expendable, nnk_diag *diag) {
  size_t bytes = (size_t)nnk_min(program->shared_bytes, PTRDIFF_MAX);
  if (program->shared_bytes < MOST_BYTES)
    program->own_packed = nnk_allocate(program->arena.allocator, bytes);
  if (!program->own_packed)
    return nnk_fail(diag, NNK_NO_MEMORY, "out of memory: the packed weights take %zu bytes", bytes);
  const unsigned char *old = program->constants;
  void *own = program->own_constants;
  NNK_TRY(nnk_close_gaps(program, diag));
  program->packed = program->own_packed;
  pack_stages(program, old, expendable || own);
  nnk_release(program->arena.allocator, own);
  return NNK_OK;
}
