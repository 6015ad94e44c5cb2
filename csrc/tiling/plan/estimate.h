// What a tiling of a group would take, from its profile alone, so that the search can try many.
#pragma once

#include "tiling/plan/profile.h"

typedef struct nnk_choice {
  nnk_tiling tiling;
  bool overlapped;  // ring buffers that DMA touches have room for a second iteration
} nnk_choice;

typedef struct nnk_group_estimate {
  double cycles, dram_bytes;
  int64_t parts;  // for nnk_tiling
} nnk_group_estimate;

double nnk_estimate_footprint(const nnk_profiler *profiler, const nnk_choice *choice);
nnk_group_estimate nnk_estimate_cost(const nnk_profiler *profiler, const nnk_choice *choice,
                                     double footprint);

// What a ring buffer needs beyond the rows that are live at once.
typedef struct nnk_ring_buffer_plan {
  bool kept;  // it is the same in many tiles, so it holds all its rows and keeps them
  bool doubled;
} nnk_ring_buffer_plan;

nnk_ring_buffer_plan nnk_plan_ring_buffer(const nnk_profiler *profiler, const nnk_choice *choice,
                                          int buffer);
// Iterations enough for the first layer's lead over the last to build up an iteration at a time.
int64_t nnk_warm_up_iterations(const nnk_profiler *profiler, const nnk_tiling *tiling);
