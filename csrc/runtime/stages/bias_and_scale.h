// The optional operands of a convolution, and of a requantization of partial sums.
#pragma once

#include "runtime/stage.h"

// A stage that finishes sums ends its operands with a bias, if it has one, and then a scale for
// each channel, if it requantizes. These are their positions.
enum { NNK_NO_OPERAND = -1 };
typedef struct nnk_optional_operands {
  int bias, scale;
  int count;  // of all the operands that the stage should then have
} nnk_optional_operands;

static inline nnk_optional_operands nnk_find_optional_operands(const nnk_stage *stage, int required,
                                                               bool has_scale) {
  int without_bias = has_scale ? required + 1 : required;
  bool has_bias = stage->operand_count > without_bias;
  nnk_optional_operands found = {
      .bias = NNK_NO_OPERAND, .scale = NNK_NO_OPERAND, .count = required};
  if (has_bias) found.bias = found.count++;
  if (has_scale) found.scale = found.count++;
  return found;
}

static inline const nnk_tile *nnk_optional_tile(const nnk_tile *tiles, int position) {
  return position == NNK_NO_OPERAND ? NULL : &tiles[position];
}

// Whether the bias and the scale are all that follow, each with a value for every output channel.
static inline bool nnk_optional_operands_valid(const nnk_group *group, const nnk_stage *stage,
                                               nnk_optional_operands optional, bool integer_sums) {
  if (stage->operand_count != optional.count) return false;
  if (optional.bias != NNK_NO_OPERAND) {
    const nnk_operand *bias = &stage->operands[optional.bias];
    nnk_dtype dtype = nnk_format_of(group, bias).dtype;
    bool matches_sums = integer_sums ? dtype == NNK_I32 || dtype == NNK_I64 : dtype == NNK_F32;
    if (!matches_sums || !nnk_has_extents(group, bias, 1, 1, stage->out.channels)) return false;
  }
  if (optional.scale == NNK_NO_OPERAND) return true;
  const nnk_operand *scale = &stage->operands[optional.scale];
  return nnk_format_of(group, scale).dtype == NNK_F32 &&
         nnk_has_extents(group, scale, 1, 1, stage->out.channels);
}
