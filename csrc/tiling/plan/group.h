// Turning a run of lowered ops into a group: its ring buffers, and the loads and stores at its
// edges.
#pragma once

#include "tiling/lowered.h"

// Reused from one candidate to the next.
typedef struct nnk_candidate {
  nnk_lowered *lowered;
  int64_t begin, end, stamp;
  nnk_group group;  // its tiling has only `extent`, `on_host` and, if that is fixed, `jobs`
  NNK_LIST(nnk_buffer) buffers;
  NNK_LIST(nnk_stage) stages;
  NNK_LIST(nnk_storage *) storages;  // for each buffer; NULL for a ring buffer
  NNK_LIST(nnk_lowered_op *) ops;    // for each stage: the lowered op that it is, or that it serves
  NNK_LIST(struct nnk_load) loads;
  bool failed;  // memory ran out
} nnk_candidate;

// Returns false if the lowered ops cannot be one group, or if `failed` is set.
bool nnk_build_group(nnk_candidate *candidate, int64_t begin, int64_t end);
