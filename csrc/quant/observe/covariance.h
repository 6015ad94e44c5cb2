// The mean and covariance of the input patches that a layer's weights are multiplied with.
#pragma once

#include "quant/layer.h"

// A patch has one column for each weight of an output channel, in each group. Only covariances
// within a block of columns are kept: a block is whole input channels of one group.
typedef struct nnk_covariance {
  int64_t group_columns, groups, block;
  int64_t patches;  // seen so far
  float *shift;     // by column: near the mean, and taken off first so that floats suffice
  double *sums;     // by column
  float *products;  // by column, `block` each: with the columns of its block, up to itself
} nnk_covariance;

int64_t nnk_covariance_block(const nnk_weight_layout *layout, int64_t most);
bool nnk_covariance_make(nnk_arena *arena, const nnk_weight_layout *layout, int64_t block,
                         nnk_covariance *covariance);

enum { NNK_MOST_BLOCK = 576, NNK_PATCH_BATCH = 256 };

// Adds about `patches` of those in `x`, the layer's input, at places that depend on `seed`.
// `workspace` is NNK_MOST_BLOCK * NNK_PATCH_BATCH floats.
void nnk_covariance_add(nnk_covariance *covariance, const nnk_node *layer, const float *x,
                        int64_t patches, int64_t seed, float *workspace);

double nnk_column_mean(const nnk_covariance *covariance, int64_t column);
// Of two columns of the block that starts at `first`; j <= i.
double nnk_covariance_at(const nnk_covariance *covariance, int64_t first, int64_t i, int64_t j);
