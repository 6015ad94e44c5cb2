// The search for the best tiling of one group.
#pragma once

#include "tiling/plan/estimate.h"
#include "tiling/schedule.h"

typedef struct nnk_found {
  nnk_choice choice;
  nnk_group_estimate estimate;
  double footprint;
  double score;  // lower is better; infinite if nothing fits
} nnk_found;

// `room` is the most scratchpad that its ring buffers may take. A CPU's cache is no hard limit, so
// there something always fits.
nnk_found nnk_search_tiling(const nnk_profiler *profiler, nnk_goal goal, double room);

// The scratchpad that the smallest tile takes.
double nnk_least_footprint(const nnk_profiler *profiler);
