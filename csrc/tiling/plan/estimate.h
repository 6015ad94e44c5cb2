// What a tiling of a group would take, from a few probes of its access maps rather than a walk, so
// that the search can try many and the image's size does not matter.
#pragma once

#include "runtime/walk.h"
#include "sim/cost.h"

// How long a box is along an axis when the tile is `t` long: base + slope * t, up to `most`.
typedef struct nnk_growth {
  double base, slope, most;
} nnk_growth;

typedef struct nnk_ring_buffer_profile {
  nnk_growth along[NNK_AXES];
  double carried_rows;  // kept from one iteration to the next
  int first, last;      // the stages that touch it
  int uses;             // as an operand or a result
  int64_t home;         // the buffer whose memory it uses: itself, unless a map overwrites it
  bool transfers;       // DMA moves it to or from DRAM
  bool sums;
} nnk_ring_buffer_profile;

typedef struct nnk_stage_profile {
  nnk_growth along[NNK_AXES];
  nnk_rate rate;
  double bytes_freed, bytes_taken;  // scratch, for the footprint
} nnk_stage_profile;

typedef struct nnk_profiler {
  nnk_arena *arena;
  const nnk_target *target;  // the host's, for a group on an NPU's host
  const nnk_group *group;
  int64_t unit[NNK_AXES];  // the tile length that gives the coarsest stage one row, or column
  double halo;             // the rows of a tile by which the first layer leads the last
  bool divisible;
  int capacity;
  nnk_ring_buffer_profile *ring_buffers;  // for each buffer
  nnk_stage_profile *stages;
  nnk_span *spans;
} nnk_profiler;

typedef struct nnk_choice {
  nnk_tiling tiling;
  bool overlapped;  // ring buffers that DMA touches have room for a second iteration
} nnk_choice;

typedef struct nnk_group_estimate {
  double cycles, dram_bytes;
  int64_t parts;  // for nnk_tiling
} nnk_group_estimate;

// Returns false when memory runs out.
bool nnk_profile_group(nnk_profiler *profiler, const nnk_target *target, const nnk_group *group);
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
