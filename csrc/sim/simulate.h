// The simulator: a program's commands, checked and timed, in a scratchpad of the target's size.
#pragma once

#include "target/rules.h"

typedef struct nnk_layer_cost {
  int64_t compute_cycles;  // on the layer's engines
  int64_t memory_cycles;   // of the transfers made for it
  int64_t dram_bytes;
} nnk_layer_cost;

// A stretch in which an engine works on a layer. A long run of commands is merged into few.
typedef struct nnk_event {
  nnk_engine engine;
  int64_t layer, begin, end;
  int64_t busy, commands;
  bool outward;  // on the DMA channel that stores and copies on chip, not the one that loads
  bool weights;  // a plan's load of them, which overlaps its computing
} nnk_event;

typedef struct nnk_group_cost {
  int64_t begin, end;  // cycles
  int64_t scratchpad_bytes;
} nnk_group_cost;

typedef struct nnk_timing {
  nnk_arena arena;
  int64_t cycles, dram_bytes, commands;
  int64_t scratchpad_peak;
  int64_t npu_calls;
  bool planned;            // the figures are of a vendor's plan
  int64_t dram_footprint;  // weights and spilled tensors, without inputs and outputs; or as planned
  double seconds;
  int64_t engine_cycles[NNK_ENGINE_COUNT];
  int64_t first_not_finite;  // the first layer to give NaN or Inf, if that was watched; else -1
  int64_t layer_count, group_count;
  nnk_layer_cost *layers;
  nnk_group_cost *groups;
  NNK_LIST(nnk_event) events;
} nnk_timing;

typedef struct nnk_timing_options {
  const nnk_env *env;
  const nnk_binding *inputs, *outputs;  // both NULL for an estimate, which computes nothing
  bool watch_finite;
} nnk_timing_options;

// On success, release `timing` with nnk_arena_release(&timing->arena).
nnk_status nnk_time_program(const nnk_program *program, const nnk_timing_options *options,
                            nnk_timing *timing, nnk_diag *diag);
// Chrome's trace JSON, which Perfetto opens.
void nnk_timing_trace(const nnk_timing *timing, const nnk_program *program, nnk_bytes *json);
