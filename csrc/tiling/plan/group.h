// Turning a run of drafts into a group: its rings, and the loads and stores at its edges.
#pragma once

#include "tiling/lowered.h"

// A group holds no more drafts than this.
enum { NNK_MOST_DRAFTS = 160 };

// Reused from one candidate to the next.
typedef struct nnk_candidate {
  nnk_lowered *lowered;
  int64_t begin, end, stamp;
  nnk_group group;  // its tiling has only `extent`, `on_host` and, if that is fixed, `jobs`
  NNK_LIST(nnk_buffer) buffers;
  NNK_LIST(nnk_stage) stages;
  NNK_LIST(nnk_plane *) planes;  // for each buffer; NULL for a ring
  NNK_LIST(nnk_draft *) drafts;  // for each stage: the draft that it is, or that it serves
  NNK_LIST(struct nnk_load) loads;
  bool failed;  // memory ran out
} nnk_candidate;

// Returns false if the drafts cannot be one group, or if `failed` is set.
bool nnk_build_group(nnk_candidate *candidate, int64_t begin, int64_t end);
