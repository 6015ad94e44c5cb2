// When each command starts and ends.
//
// Each engine and DMA channel takes its commands in order. A command waits until the rows that it
// reads are written and the slots that it writes have been read, so spare slots in a ring buffer
// are all that double buffering needs. Transfers share the DRAM's bandwidth. A group waits for the
// last.
#pragma once

#include "sim/cost.h"
#include "sim/simulate.h"

typedef struct nnk_timeline {
  const nnk_program *program;
  nnk_timing *timing;
  double track_free[NNK_TRACK_COUNT], dram_free, now;

  // For the group in hand.
  nnk_arena arena;
  const nnk_group *group;
  struct nnk_stage_times *stages;
  struct nnk_slot_times **slots;  // for each ring buffer
  int64_t events_left;
} nnk_timeline;

nnk_status nnk_timeline_enter(nnk_timeline *timeline, const nnk_group *group, nnk_diag *diag);
nnk_status nnk_timeline_add(nnk_timeline *timeline, const nnk_command *command, nnk_diag *diag);
nnk_status nnk_timeline_leave(nnk_timeline *timeline, nnk_diag *diag);
