// Groups that work on one pixel, such as the steps of a recurrence, are put on a tape.
#pragma once

#include "kernels/tape.h"
#include "runtime/execute.h"

typedef struct nnk_recorded_group {
  nnk_span calls;  // empty if the group is not on the tape
  double work;
} nnk_recorded_group;

// Returns a record for each group, or NULL without memory. The calls use the executor's memories.
const nnk_recorded_group *nnk_record_groups(nnk_executor executor, nnk_tape *tape);
