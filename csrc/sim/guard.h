// What the simulated hardware refuses.
#pragma once

#include "runtime/execute.h"

typedef struct nnk_guard {
  const nnk_program *program;
  // One byte for each of the scratchpad's: 0 until it is written, then a tag for what it holds.
  unsigned char *shadow;
  const unsigned char *scratchpad;
  NNK_LIST(nnk_span) stored;  // the parts of DRAM that earlier stages wrote; none touch
} nnk_guard;

// Checks engine limits, that engines keep to the scratchpad, that buffers lie inside it, and that
// what the group reads from DRAM was stored. Call it for each group in turn.
nnk_status nnk_guard_group(nnk_guard *guard, nnk_arena *arena, const nnk_group *group,
                           nnk_diag *diag);

// Checks that every byte that a command reads on chip holds the row that it expects, and tags
// those that it writes.
nnk_status nnk_guard_command(nnk_guard *guard, const nnk_command *command, nnk_diag *diag);
