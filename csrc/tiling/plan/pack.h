// Static memory planning: offsets for blocks with known lifetimes.
#pragma once

#include "base/arena.h"

typedef struct nnk_block_plan {
  int64_t bytes, first, last;  // it is live from time `first` to `last`, both included
  int64_t offset;              // -1 to have one chosen; otherwise it is live throughout
  int64_t *result;             // if not NULL, gets the offset too
  int64_t id;                  // set by the planner, to break ties the same way on every C library
} nnk_block_plan;

// Reorders the blocks. Returns where the highest ends, or -1 when memory runs out.
int64_t nnk_pack_blocks(nnk_block_plan *blocks, int64_t count, int64_t alignment,
                        nnk_allocator allocator);
