// Convolution of every kind: dense, grouped, depthwise, and matrix multiply as its 1x1 case.
//
// Float:    out = clamp(sum(x * w) + bias, low, high), all NNK_F32. NaN passes through the clamp.
// Integer:  sum = sum((x - x.zero_point) * (w - w.zero_point)) + bias, exactly, however large;
//           v = (float)sum * scale[channel];
//           NNK_F32 out:         clamp(v, low, high)
//           NNK_U8, NNK_I16 out: clamp(round_half_even(v) + out.zero_point, low, high)
//           NNK_I64 out:         sum itself, a partial result for nnk_reduce
// The formats' own scales are not used: `scale` has them all folded in.
#pragma once

#include "kernels/chain.h"

// What a float result may give up for speed. Each allows what the one before it does.
enum {
  NNK_RELAXED_BY_BOX = 1,     // its last bits may depend on the boxes asked for, as Winograd's do
  NNK_RELAXED_TO_HALVES = 2,  // its operands and short parts of its sums may be rounded to float16
};

typedef struct nnk_conv {
  nnk_window window;
  int64_t groups, group_inputs, group_outputs;  // channels are groups * each of these
  double low, high;  // in the output's stored units; for integers, whole and within the type
  int64_t relaxed;   // 0, or one of the above
  // If floor_channels is not 0, the products are summed in segments: up to floor_taps taps of
  // one kernel row, by one run of so many of the group's input channels. Each segment's
  // sum is floored to a multiple of 2^floor_bits, and then they and the bias are added.
  //
  // The operands are integers and the output is NNK_F32. A segment has at most 2048 terms, and
  // floor_bits is at most 16. The result is exact if no product exceeds 2^19 in magnitude. Larger
  // ones may wrap, to the same bits everywhere.
  int64_t floor_channels, floor_bits, floor_taps;
} nnk_conv;

bool nnk_conv_valid(const nnk_conv *conv, nnk_format in, nnk_format weights, nnk_format out);
// Whether it may multiply in float16, which needs an instruction set that has it on this CPU.
bool nnk_conv_allows_halves(const nnk_conv *conv, nnk_format in);
bool nnk_isa_has_halves(nnk_isa isa);
// Whether the last bits of a result may depend on the rows asked for, on any instruction set.
bool nnk_conv_depends_on_box(const nnk_conv *conv, nnk_format in);

typedef struct nnk_conv_plan {
  // Set by the caller.
  nnk_conv conv;
  nnk_format in;       // NNK_F32, NNK_U8 or NNK_I16
  nnk_format weights;  // NNK_F32 for a float input; otherwise NNK_I8, NNK_U8 or NNK_I16
  nnk_format out;
  int64_t rows, columns;  // the usual size of an output box; steers the choice of algorithm only
  int64_t largest_bias;   // no integer bias has a greater magnitude; at most 2^62
  bool repacked;          // the weights are an activation, so packing is part of every run
  bool symmetric;         // nnk_conv_is_symmetric holds of the weights; false is always right
  nnk_isa isa;
  // Set by nnk_conv_choose. The sizes saturate rather than overflow.
  const struct nnk_conv_algorithm *algorithm;
  int64_t packed_bytes, workspace_bytes;
  bool borrows;        // set by nnk_conv_borrow
  int64_t layout[56];  // the algorithm's own
} nnk_conv_plan;

// Whether the weights, as nnk_conv_pack takes them, all lie within 127 of their zero point. It is
// false without a look at them on an instruction set that would gain nothing.
bool nnk_conv_is_symmetric(const nnk_tile *weights, nnk_isa isa);

void nnk_conv_choose(nnk_conv_plan *plan);
const char *nnk_conv_algorithm_name(const nnk_conv_plan *plan);
bool nnk_conv_uses_halves(const nnk_conv_plan *plan);

// For two chosen plans with the same weights. If both would pack them alike, `plan` packs only its
// bias and scales, in fewer packed_bytes, and reads the weights in the lender's packed bytes, which
// must start `distance` bytes after its own. Returns whether it does.
bool nnk_conv_borrow(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance);

// Packs output channels weights->box.c, leaving the others as they were. `packed` is aligned to
// NNK_ALIGNMENT and was zeroed once. `weights` is one row: x runs over (input channel in the group,
// ky, kx), last fastest, and c over output channels. `bias` (NULL for none; NNK_F32, or NNK_I32 or
// NNK_I64 for integers) and `scale` (NNK_F32; NULL for floats and partial sums) are one pixel with
// the same channels.
void nnk_conv_pack(const nnk_conv_plan *plan, const nnk_tile *weights, const nnk_tile *bias,
                   const nnk_tile *scale, void *packed);

// Whether the packed bytes give the weights back exactly, so that they need not be kept beside
// them.
bool nnk_conv_can_unpack(const nnk_conv_plan *plan);
// Writes all the weights, densely and in the order above, to an array of any alignment.
void nnk_conv_unpack(const nnk_conv_plan *plan, const void *packed, void *weights);

// `in` has every input channel of the groups that out->box.c touches. Pixels outside in->box, whose
// rows or columns may be empty, are padding: a real zero. Fastest when out->box.c starts at a
// multiple of 64 within its group.
void nnk_conv_run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                  const nnk_tile *out, void *workspace);

// For a plan with NNK_F32 results: runs it for epilogue->out.box, and takes the results through the
// epilogue in their registers. The bits are those of nnk_conv_run and then nnk_map. Returns false,
// having done nothing, if it cannot.
bool nnk_conv_run_into(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                       nnk_epilogue *epilogue, void *workspace);
bool nnk_conv_takes_epilogues(const nnk_conv_plan *plan);  // if not, that is always false
