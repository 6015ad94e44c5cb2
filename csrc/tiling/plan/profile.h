// How a group's boxes grow with its tile. It comes from a few probes of the access maps rather than
// a walk, so the image's size does not matter.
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

// Returns false when memory runs out.
bool nnk_profile_group(nnk_profiler *profiler, const nnk_target *target, const nnk_group *group);

// Unlike fmin and fmax these ignore NaN's rules, and so need no call.
static inline double nnk_lesser(double a, double b) { return a < b ? a : b; }
static inline double nnk_greater(double a, double b) { return a > b ? a : b; }
