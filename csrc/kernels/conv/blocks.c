// The weights are a run of vectors for each vector of channels (for bytes, each two), the last of
// which moves back to overlap the one before it:
//
//   floats     the bias, then the nine taps
//   words      the bias, the scale, then seven pairs of taps for each of a block's rows
//   bytes      the bias, the scale, then three columns of taps for each of a block's rows
#include "kernels/conv/blocks.h"

#include "kernels/conv/sums.h"

enum { NONE = -1 };

// The taps that meet the middle rows' three columns, and then the outer row's two pairs of columns,
// for a block's left output and for its right.
static const int8_t PAIRED_TAPS[14][2] = {
    {3, 6}, {4, 7}, {5, 8}, {0, 1}, {2, NONE}, {NONE, 0}, {1, 2},  // the upper row
    {0, 3}, {1, 4}, {2, 5}, {6, 7}, {8, NONE}, {NONE, 6}, {7, 8},
};

static bool takes_bytes(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  return kernels->bytes && kernels->bytes->blocks && !nnk_conv_is_float(plan) &&
         nnk_weights_fit(plan->weights, 1) && plan->conv.groups >= 2 * (int64_t)kernels->lanes;
}

static const nnk_arithmetic *arithmetic_of(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  if (takes_bytes(plan)) return kernels->bytes;
  return nnk_conv_is_float(plan) ? kernels->reals : kernels->words;
}

// The channels that are computed together.
static int64_t lanes_of(const nnk_conv_plan *plan) {
  return (int64_t)nnk_microkernels_for(plan->isa)->lanes * (takes_bytes(plan) ? 2 : 1);
}

// For each channel.
static int64_t weight_bytes(const nnk_conv_plan *plan) {
  int64_t integer = takes_bytes(plan) ? NNK_QUAD_BLOCK_VECTORS : NNK_WORD_BLOCK_VECTORS;
  return 4 * (nnk_conv_is_float(plan) ? NNK_REAL_BLOCK_VECTORS : integer);
}

int64_t nnk_block_weights_bytes(const nnk_conv_plan *plan) {
  const nnk_window *window = &plan->conv.window;
  bool suits = arithmetic_of(plan)->blocks && nnk_is_3x3_at_stride_1(window) &&
               window->dilation[0] * window->dilation[1] == 1 && plan->in.dtype != NNK_I16 &&
               plan->out.dtype != NNK_I16 && plan->columns >= NNK_BLOCKS_LEAST_COLUMNS;
  return suits ? nnk_round_up(plan->conv.groups, lanes_of(plan)) * weight_bytes(plan) : 0;
}

// In these, `to` is a channel's lane of its first vector, and `stride` leads to the next vector.

static void pack_real_taps(const nnk_conv_plan *plan, const nnk_filter *filter, unsigned char *to,
                           ptrdiff_t stride) {
  for (int tap = 0; tap < 9; tap++) nnk_pack_weight(plan, filter, tap, 4, to + tap * stride);
}

// A lane holds a column of four input rows, of which a block's lower row reads the last three.
static void pack_byte_taps(const nnk_conv_plan *plan, const nnk_filter *filter, unsigned char *to,
                           ptrdiff_t stride) {
  for (int row = 0; row < 2; row++)
    for (int ky = 0; ky < 3; ky++)
      for (int kx = 0; kx < 3; kx++)
        nnk_pack_weight(plan, filter, 3 * ky + kx, 1, to + (3 * row + kx) * stride + row + ky);
}

static void pack_word_taps(const nnk_conv_plan *plan, const nnk_filter *filter, unsigned char *to,
                           ptrdiff_t stride) {
  for (size_t pair = 0; pair < NNK_COUNT(PAIRED_TAPS); pair++, to += stride) {
    for (int member = 0; member < 2; member++) {
      int8_t tap = PAIRED_TAPS[pair][member];
      if (tap != NONE) nnk_pack_weight(plan, filter, tap, 2, to + member * sizeof(int16_t));
    }
  }
}

static void pack_lane(const nnk_conv_plan *plan, const nnk_filter *filter, unsigned char *to) {
  ptrdiff_t stride = 4 * lanes_of(plan);
  if (nnk_conv_is_float(plan)) {
    *(float *)to = filter->real_bias + 0.0F;
    pack_real_taps(plan, filter, to + stride, stride);
    return;
  }
  *(uint32_t *)to = (uint32_t)nnk_centred_bias(plan, filter, 0);
  *(float *)(to + stride) = filter->scale;
  if (takes_bytes(plan))
    pack_byte_taps(plan, filter, to + 2 * stride, stride);
  else
    pack_word_taps(plan, filter, to + 2 * stride, stride);
}

void nnk_pack_block_weights(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  int64_t lanes = lanes_of(plan), channel = filter->group;
  int64_t last = (plan->conv.groups - 1) & -lanes,
          moved_back = nnk_max(plan->conv.groups - lanes, 0);
  unsigned char *all = packed;
  if (channel < last)
    pack_lane(plan, filter, all + (channel & -lanes) * weight_bytes(plan) + 4 * (channel % lanes));
  if (channel >= moved_back)
    pack_lane(plan, filter, all + last * weight_bytes(plan) + 4 * (channel - moved_back));
}

static bool is_packed(const nnk_tile *tile, int64_t channels) {
  return tile->pixel_stride == channels * tile->channel_stride;
}

// Pixels narrower than a vector must have no gaps, so that the next one overwrites the excess.
static bool takes_channels(const nnk_conv_plan *plan, const nnk_tile *in, const nnk_tile *out) {
  int64_t lanes = lanes_of(plan), all = plan->conv.groups;
  nnk_span c = out->box.c;
  if (all < lanes) return nnk_length(c) == all && is_packed(in, all) && is_packed(out, all);
  // Integers go along a row, whose pixels would then fall in too few sets of the cache.
  if (!nnk_conv_is_float(plan) && in->pixel_stride % NNK_BLOCKS_CROWDING_STRIDE == 0) return false;
  return !(c.begin & (lanes - 1)) && nnk_length(c) >= lanes &&
         (c.end == all || !(c.end & (lanes - 1)));
}

static nnk_span clear_of_padding(nnk_span outputs, nnk_span inputs, int64_t pad) {
  return (nnk_span){nnk_max(outputs.begin, inputs.begin + pad),
                    nnk_min(outputs.end, inputs.end + pad - 2)};
}

nnk_box nnk_run_blocks(const nnk_conv_plan *plan, const void *packed, const float *scale,
                       const nnk_tile *in, const nnk_tile *out) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  const int64_t *pad = plan->conv.window.pad_begin;
  int64_t channels = nnk_length(out->box.c);
  int64_t margin = nnk_conv_is_float(plan) && channels >= kernels->lanes ? 1 : 0;  // of padding
  nnk_span columns = {in->box.x.begin - margin, in->box.x.end + margin};
  nnk_box box = {clear_of_padding(out->box.y, in->box.y, pad[0]),
                 clear_of_padding(out->box.x, columns, pad[1]), out->box.c};
  if (channels < kernels->lanes) box.x.end -= (kernels->lanes - 1) / channels;
  if (nnk_length(box.y) < 2 || nnk_length(box.x) < NNK_BLOCKS_LEAST_COLUMNS ||
      !takes_channels(plan, in, out) ||
      (plan->out.dtype == NNK_U8 && !kernels->scales_shrink(scale + box.c.begin, channels))) {
    return (nnk_box){0};
  }
  nnk_blocks_args args = {
      .from_stride = in->pixel_stride,
      .to_stride = out->pixel_stride,
      .pixels = nnk_length(box.x),
      .channels = nnk_max(channels, kernels->lanes),
      .before =
          box.x.begin - pad[1]<in->box.x.begin, .after = box.x.end - pad[1] + 2> in->box.x.end,
      .weights = (const unsigned char *)packed + box.c.begin * weight_bytes(plan),
      .ending = nnk_conv_ending(plan)};
  for (int64_t next = box.y.begin; next < box.y.end; next += 2) {
    int64_t y = nnk_min(next, box.y.end - 2);
    for (int i = 0; i < 4; i++)
      args.rows[i] =
          nnk_tile_at(in, y - pad[0] + i, box.x.begin - pad[1] + args.before, box.c.begin);
    for (int i = 0; i < 2; i++) args.to[i] = nnk_tile_at(out, y + i, box.x.begin, box.c.begin);
    arithmetic_of(plan)->blocks(&args);
  }
  return box;
}
