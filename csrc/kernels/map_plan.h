// An expression as nnk_map runs it. Values get slots: the operands first, then the constants, then
// temporaries.
#pragma once

#include "kernels/rows/rows.h"

enum {
  NNK_MAP_STEPS = NNK_EXPR_MAX_STEPS + 1,
  NNK_MAP_VALUES = NNK_EXPR_MAX_OPERANDS + NNK_MAP_STEPS
};

typedef struct nnk_map_instruction {
  nnk_expr_step step;  // whose arguments are slots
  uint8_t slot;
} nnk_map_instruction;

struct nnk_map_plan {
  const nnk_row_kernels *kernels;
  nnk_format operands[NNK_EXPR_MAX_OPERANDS], out;
  int operand_count, constant_count, instruction_count, slot_count;
  float constants[NNK_EXPR_MAX_STEPS];
  nnk_map_instruction instructions[NNK_MAP_STEPS];
  nnk_links chain;  // of no links, if the expression is not one
  bool streaming;
};

enum { NNK_SLOT_REALS = NNK_MAP_BLOCK + NNK_MAX_LANES };  // also staggers the slots in the cache

// A map's workspace.
typedef struct nnk_map_buffers {
  float scratch[NNK_SLOT_REALS], pixel_values[NNK_SLOT_REALS],
      slots[NNK_MAP_VALUES][NNK_SLOT_REALS];
} nnk_map_buffers;

// Whether its chain can be run.
bool nnk_map_has_chain(const nnk_map_plan *plan);
