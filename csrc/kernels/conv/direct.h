// Convolution as a matrix product that reads its left operand straight from a patch, through a
// pointer for each pixel and an offset for each iteration of the sum. "direct" has an output
// channel in each lane, and takes any exact convolution; "inner", for very few output channels, has
// its lanes along the sum. direct_layout.c lays both out, and direct.c runs them.
#pragma once

#include "kernels/conv/patch.h"
#include "kernels/conv/sums.h"

// The workspace, as offsets.
typedef struct nnk_direct_regions {
  nnk_patch patch;
  int64_t totals, offsets, blank, inputs, end;  // the sums come first
} nnk_direct_regions;

// Everything that follows from the plan. A sum is `runs` runs of operands that lie side by side in
// the patch, each rounded up to whole iterations with weights of zero. For "inner", the last
// iteration of a run moves back instead of overrunning it.
typedef struct __attribute__((may_alias)) nnk_direct {
  const nnk_microkernels *kernels;
  const nnk_arithmetic *arithmetic;
  bool inner;
  int64_t depth, unit;  // inputs in one channel's iteration, and their bytes
  int64_t weight_unit;
  int64_t lanes, panel, block;  // channels in a vector of sums, a panel and a block
  int64_t tile_pixels;
  int64_t overlap;  // in bytes
  int64_t run_taps, runs, run_iterations, iterations;
  bool wide;                // sums are made in parts, and totalled in 64 bits
  int64_t part_iterations;  // at most
  int64_t digits;           // 2 if weights are split into a low byte and the rest
  int64_t digit_bytes;
  int64_t channels;                           // of a group, in whole vectors
  int64_t wide_biases, weights, group_bytes;  // offsets in a group's packed bytes, and their count
  int64_t fast_weights;  // likewise the offset of its fast path's own weights, or 0
  int64_t drift;         // what `weights` grows by with each group, if they are borrowed
  bool fetches;          // the weights are likely to come from beyond the L2 cache
  const struct nnk_fast_path *fast_path;  // or NULL
  nnk_direct_regions at;
} nnk_direct;

NNK_KEPT_IN_PLAN(nnk_direct)

// A sum in parts, in the type of its kind.
typedef union nnk_total {
  double real;
  int64_t integer;
} nnk_total;

// The width of the panel that starts at `channel`: the last may be narrower than the rest.
static inline int64_t nnk_panel_width(const nnk_direct *it, int64_t channel) {
  return nnk_min(it->panel, it->channels - channel);
}

// `packed` is the group's own packed bytes, here and below.
static inline const unsigned char *nnk_group_weights(const nnk_direct *it,
                                                     const unsigned char *packed, int64_t group) {
  return packed + (it->weights + group * it->drift);
}

// Gives a sweep the first panel of `channels`.
static inline void nnk_aim_sweep(const nnk_direct *it, const unsigned char *packed, int64_t group,
                                 nnk_span channels, nnk_sweep_args *args) {
  int64_t c = channels.begin, width = nnk_panel_width(it, c);
  args->weights = nnk_group_weights(it, packed, group) + c * it->iterations * it->weight_unit;
  args->ahead = it->fetches ? width * it->iterations * it->weight_unit : 0;
  args->vectors = (int)width / (int)it->lanes;
  args->channels = (int)nnk_min(width, nnk_length(channels));
  args->bias = packed + 4 * c;
  args->scale = nnk_packed_scales(packed, it->channels) + c;
}

// Makes one long row of a sweep's rows, if they follow one another on both sides.
static inline void nnk_join_rows(nnk_sweep_args *args) {
  if (args->from_row_stride != args->pixels * args->from_stride ||
      args->to_row_stride != args->pixels * args->to_stride)
    return;
  args->pixels *= args->rows;
  args->rows = 1;
}

double nnk_prepare_direct(nnk_conv_plan *plan);
bool nnk_borrow_direct(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance);
void nnk_pack_direct_weights(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                             void *packed);
bool nnk_pack_direct_matrix(const nnk_conv_plan *plan, const nnk_tile *weights, void *packed);
void nnk_unpack_direct(const nnk_conv_plan *plan, const void *packed, void *weights);
void nnk_pack_direct(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed);
