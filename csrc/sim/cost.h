// The cost of one command. The simulator times with it, and the tiler searches with it.
#pragma once

#include "runtime/stage.h"

// A track is something that works at the same time as the others: each engine, and each direction
// of DMA. NNK_ENGINE_DMA is the track that loads.
enum { NNK_TRACK_STORE = NNK_ENGINE_COUNT, NNK_TRACK_COUNT };

// What a stage costs, apart from the size of its boxes.
typedef struct nnk_rate {
  int track;
  double fixed_cycles;    // for each command
  double pixel_cycles;    // for each pixel of a command
  double channel_cycles;  // for each channel of a command
  double cycles;          // for each element, once the box is rounded up to `granule`
  double granule[3];      // rows, columns, channels
  double dram_bytes;      // for each element
  // A CPU pays for each separate run of a large tensor: a row, or a pixel if channels are cut.
  double run_cycles, all_channels;
} nnk_rate;

typedef struct nnk_cost {
  double cycles, dram_bytes;
} nnk_cost;

nnk_rate nnk_stage_rate(const nnk_target *target, const nnk_group *group, const nnk_stage *stage);
nnk_cost nnk_command_cost(const nnk_rate *rate, double rows, double columns, double channels);

static inline double nnk_dram_cycles(const nnk_target *target, double bytes) {
  return bytes * target->has.clock_hz / target->has.dram_bytes_per_second;
}
