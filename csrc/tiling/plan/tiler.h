// The state that the tiler's phases share. schedule.c calls them in the order given here.
#pragma once

#include "tiling/plan/group.h"
#include "tiling/plan/search.h"

typedef struct nnk_tiler {
  nnk_lowered lowered;
  const nnk_schedule_options *options;
  nnk_target host;  // steers the tiling of groups on an NPU's host
  nnk_candidate candidate;
  nnk_profiler profiler;
} nnk_tiler;

// Where groups begin, and which tensors between them stay on chip.
typedef struct nnk_partition {
  double resident_share;  // of the scratchpad, that such tensors may take at any one time
  int64_t count;
  int64_t *starts;          // for each group, then the number of lowered ops
  double score, dram_peak;  // the score is infinite if there is no such partition
} nnk_partition;

typedef struct nnk_tiled_group {
  nnk_group group;         // offsets outside ring buffers are still from their storages' starts
  nnk_storage **storages;  // for each buffer
  nnk_lowered_op **ops;    // for each stage
  nnk_found found;
} nnk_tiled_group;

typedef struct nnk_tiled {
  NNK_LIST(nnk_tiled_group) groups;
  nnk_sizes sizes;
} nnk_tiled;

// Builds and profiles lowered ops `begin` to `end` as tiler->candidate. `*valid` is whether they
// can be one group.
nnk_status nnk_try_group(nnk_tiler *tiler, int64_t begin, int64_t end, bool *valid, nnk_diag *diag);

// Moves to the host each lowered op that breaks a rule or that no tile fits, with the reason.
nnk_status nnk_place_ops(nnk_tiler *tiler, nnk_diag *diag);

// Chooses the memory of each computed tensor, smallest first, within this share of the scratchpad.
nnk_status nnk_choose_residents(nnk_tiler *tiler, double share, nnk_diag *diag);
// Finds the best groups for the residents as they are.
nnk_status nnk_partition_ops(nnk_tiler *tiler, nnk_partition *partition, nnk_diag *diag);

// Fixes every tile and offset. A group that turns out not to fit is given room, or split.
nnk_status nnk_plan_memory(nnk_tiler *tiler, nnk_partition *partition, nnk_tiled *tiled,
                           nnk_diag *diag);

nnk_status nnk_emit_program(nnk_tiler *tiler, const nnk_graph *graph, const nnk_tiled *tiled,
                            nnk_program *program, nnk_diag *diag);
// The tiling decisions with their reasons, into the options' text and log.
void nnk_explain_tiling(nnk_tiler *tiler, const nnk_tiled *tiled, const nnk_program *program);
