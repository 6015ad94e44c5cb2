// A tape is a list of calls to inner loops, with every address worked out. Operations on one pixel
// take far longer to set up than to compute, so they are recorded once and then played.
#pragma once

#include "base/arena.h"
#include "kernels/conv.h"
#include "kernels/expr.h"

typedef struct nnk_tape {
  nnk_arena *arena;
  nnk_isa isa;
  void *workspace;  // as large as any of the operations needs
  bool out_of_memory;
  NNK_LIST(struct nnk_taped_call) calls;
} nnk_tape;

// These take what nnk_conv_run, nnk_map and nnk_copy_run would, for a result of one pixel, and
// playing gives the same bits. Plans must outlive the tape. A map may decline, having added
// nothing. Its operands have out's channels, or one.
void nnk_tape_conv(nnk_tape *tape, const nnk_conv_plan *plan, const void *packed,
                   const nnk_tile *in, const nnk_tile *out);
bool nnk_tape_map(nnk_tape *tape, const nnk_map_plan *plan, const nnk_tile *operands,
                  const nnk_tile *out);
void nnk_tape_copy(nnk_tape *tape, const nnk_tile *in, const nnk_tile *out);

void nnk_tape_play(const nnk_tape *tape, nnk_span calls);
