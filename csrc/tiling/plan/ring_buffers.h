// Sizing and placing a group's ring buffers exactly, by walking the tiling that the search chose.
#pragma once

#include "tiling/plan/estimate.h"
#include "tiling/plan/pack.h"

// Sets the group's tiling, each ring buffer's slots and offset, and each stage's largest box. The
// ring buffers keep clear of `taken`, and `*top` is where the highest block ends.
nnk_status nnk_size_ring_buffers(nnk_group *group, const nnk_profiler *profiler,
                                 const nnk_choice *choice, const nnk_block_plan *taken,
                                 int64_t taken_count, int64_t *top, nnk_diag *diag);
