// Checks a convolution, chooses its algorithm, and hands the work to it.
#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "kernels/conv/sums.h"

const nnk_conv_algorithm *const nnk_conv_algorithms[] = {
    &nnk_conv_depthwise,  &nnk_conv_direct,     &nnk_conv_inner,
    &nnk_conv_winograd_2, &nnk_conv_winograd_4, &nnk_conv_floored,
    &nnk_conv_halves,     &nnk_conv_narrow,     NULL};

static bool holds(nnk_dtype dtype, double value) {
  nnk_span range = nnk_range_of(dtype);
  return value >= (double)range.begin && value < (double)range.end && value == floor(value);
}

static bool is_activation(nnk_format format) {
  return format.dtype != NNK_I8 && holds(format.dtype, format.zero_point);
}

static bool is_dimension(int64_t count) { return count >= 1 && count <= NNK_MAX_DIM; }

static bool floors_valid(const nnk_conv *conv, nnk_format in, nnk_format weights, nnk_format out) {
  if (conv->floor_channels < 0 || conv->floor_channels > NNK_MAX_DIM) return false;
  if (conv->floor_bits < 0 || conv->floor_bits > NNK_MOST_FLOOR_BITS) return false;
  if (!conv->floor_channels) return conv->floor_taps == 0;
  if (!is_dimension(conv->floor_taps)) return false;
  int64_t terms =
      nnk_length(nnk_segment_taps(conv, 0)) * nnk_min(conv->floor_channels, conv->group_inputs);
  return in.dtype != NNK_F32 && out.dtype == NNK_F32 && nnk_weights_fit(weights, 2) &&
         terms <= NNK_MOST_SEGMENT_TERMS;
}

bool nnk_conv_valid(const nnk_conv *conv, nnk_format in, nnk_format weights, nnk_format out) {
  if (!nnk_window_valid(&conv->window) || !is_dimension(conv->groups) ||
      !is_dimension(conv->group_inputs) || !is_dimension(conv->group_outputs) ||
      !is_dimension(conv->groups * conv->group_inputs) ||
      !is_dimension(conv->groups * conv->group_outputs) || !is_dimension(nnk_conv_terms(conv))) {
    return false;
  }
  if (!floors_valid(conv, in, weights, out)) return false;
  bool ordered = conv->low <= conv->high;
  if (in.dtype == NNK_F32) return weights.dtype == NNK_F32 && out.dtype == NNK_F32 && ordered;
  if (!is_activation(in) || !holds(weights.dtype, weights.zero_point)) return false;
  if (out.dtype == NNK_I64) return true;
  if (out.dtype == NNK_F32) return ordered;
  return ordered && is_activation(out) && holds(out.dtype, conv->low) &&
         holds(out.dtype, conv->high);
}

bool nnk_conv_allows_halves(const nnk_conv *conv, nnk_format in) {
  return in.dtype == NNK_F32 && conv->relaxed == NNK_RELAXED_TO_HALVES &&
         conv->group_outputs >= NNK_HALF_LEAST_CHANNELS;
}

bool nnk_conv_depends_on_box(const nnk_conv *conv, nnk_format in) {
  if (nnk_conv_allows_halves(conv, in)) return true;
  return in.dtype == NNK_F32 && conv->relaxed && nnk_suits_winograd(conv);
}

bool nnk_conv_is_symmetric(const nnk_tile *weights, nnk_isa isa) {
  const nnk_arithmetic *bytes = nnk_microkernels_for(isa)->bytes;
  if (!bytes || bytes->depth != 2 || !nnk_weights_fit(weights->format, 1)) return false;
  unsigned char least = (unsigned char)(weights->format.zero_point + INT8_MIN);
  const nnk_box *box = &weights->box;
  for (int64_t x = box->x.begin; x < box->x.end; x++) {
    const void *term = nnk_tile_at(weights, box->y.begin, x, box->c.begin);
    if (memchr(term, least, (size_t)nnk_length(box->c))) return false;
  }
  return true;
}

// Makes `plan` the best of itself, at `least` cycles, and `trial` with each algorithm.
static double try_algorithms(nnk_conv_plan trial, nnk_conv_plan *plan, double least) {
  for (const nnk_conv_algorithm *const *each = nnk_conv_algorithms; *each; each++) {
    trial.algorithm = *each;
    double cycles = trial.algorithm->prepare(&trial);
    if (cycles == NNK_UNSUITED || cycles >= least) continue;
    least = cycles;
    *plan = trial;
  }
  return least;
}

void nnk_conv_choose(nnk_conv_plan *plan) {
  nnk_conv_plan narrower = *plan;
  double least = try_algorithms(*plan, plan, INFINITY);
  // Channels that fill half a vector go faster at half the width, whose loads cost less than the
  // estimates know.
  if (plan->isa != NNK_ISA_AVX512 || !nnk_conv_is_float(plan)) return;
  narrower.isa = NNK_ISA_AVX2;
  if (plan->algorithm == &nnk_conv_depthwise) {  // which reads in place from a whole vector up
    if (plan->conv.groups / NNK_HALF_WIDTH_CHANNELS == 1) try_algorithms(narrower, plan, INFINITY);
  } else if (plan->algorithm != &nnk_conv_inner && plan->algorithm != &nnk_conv_narrow &&
             plan->conv.group_outputs <= NNK_HALF_WIDTH_CHANNELS) {
    try_algorithms(narrower, plan, NNK_HALF_WIDTH_ALLOWANCE * least);
  }
}

const char *nnk_conv_algorithm_name(const nnk_conv_plan *plan) { return plan->algorithm->name; }

static bool have_like_weights(const nnk_conv_plan *a, const nnk_conv_plan *b) {
  const nnk_conv *x = &a->conv, *y = &b->conv;
  return nnk_same_format(a->weights, b->weights) && x->groups == y->groups &&
         x->group_inputs == y->group_inputs && x->group_outputs == y->group_outputs &&
         x->window.kernel[0] == y->window.kernel[0] && x->window.kernel[1] == y->window.kernel[1];
}

bool nnk_conv_borrow(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance) {
  plan->borrows = plan->algorithm == lender->algorithm && plan->isa == lender->isa &&
                  plan->algorithm->borrow && !lender->borrows && have_like_weights(plan, lender) &&
                  plan->algorithm->borrow(plan, lender, distance);
  return plan->borrows;
}

static const void *channel_of(const nnk_tile *tile, int64_t channel) {
  return nnk_tile_at(tile, tile->box.y.begin, tile->box.x.begin, channel);
}

static void sum_weights(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                        int64_t *sums) {
  memset(sums, 0, NNK_PACKED_TOGETHER * sizeof *sums);
  for (int64_t index = 0, terms = nnk_conv_terms(&plan->conv); index < terms; index++) {
    int32_t row[NNK_PACKED_TOGETHER];
    nnk_integer_weights(plan, first, index, count, row);
    if (count == NNK_PACKED_TOGETHER)
      for (int i = 0; i < NNK_PACKED_TOGETHER; i++) sums[i] += row[i];
    else
      for (int i = 0; i < count; i++) sums[i] += row[i];
  }
}

// Adjacent channels go together, so that each line of the weights is read once.
void nnk_conv_pack(const nnk_conv_plan *plan, const nnk_tile *weights, const nnk_tile *bias,
                   const nnk_tile *scale, void *packed) {
  if (nnk_conv_is_float(plan) && !bias && plan->algorithm->pack_matrix &&
      plan->algorithm->pack_matrix(plan, weights, packed))
    return;
  int64_t outputs = plan->conv.group_outputs, end = weights->box.c.end;
  int64_t most = weights->channel_stride == (ptrdiff_t)nnk_dtype_size(plan->weights.dtype)
                     ? NNK_PACKED_TOGETHER
                     : 1;
  for (int64_t c = weights->box.c.begin; c < end;) {
    nnk_filter first = {c / outputs, c % outputs, channel_of(weights, c), weights->pixel_stride};
    int count = (int)nnk_min(nnk_length(nnk_rest_of_block(first.channel, most, outputs)), end - c);
    int64_t sums[NNK_PACKED_TOGETHER];
    bool real = nnk_conv_is_float(plan);
    if (!real) sum_weights(plan, &first, count, sums);
    for (int i = 0; i < count; i++, c++) {
      nnk_filter filter = {first.group,
                           first.channel + i,
                           first.weights + i * weights->channel_stride,
                           first.stride,
                           .integer_sum = real ? 0 : sums[i],
                           .scale = scale ? *(const float *)channel_of(scale, c) : 1.0F};
      if (bias && real) {
        filter.real_bias = *(const float *)channel_of(bias, c);
      } else if (bias) {
        filter.integer_bias = nnk_get_integer(channel_of(bias, c), bias->format.dtype, 0);
      }
      plan->algorithm->pack(plan, &filter, packed);
    }
    if (plan->algorithm->pack_weights && !plan->borrows)
      plan->algorithm->pack_weights(plan, &first, count, packed);
  }
}

bool nnk_conv_can_unpack(const nnk_conv_plan *plan) {
  return plan->algorithm->unpack && !plan->borrows;
}

void nnk_conv_unpack(const nnk_conv_plan *plan, const void *packed, void *weights) {
  plan->algorithm->unpack(plan, packed, weights);
}

void nnk_conv_run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                  const nnk_tile *out, void *workspace) {
  plan->algorithm->run(plan, packed, in, out, workspace);
}

bool nnk_conv_takes_epilogues(const nnk_conv_plan *plan) {
  return plan->out.dtype == NNK_F32 && plan->algorithm->takes_epilogues &&
         plan->algorithm->takes_epilogues(plan);
}

bool nnk_conv_run_into(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                       nnk_epilogue *epilogue, void *workspace) {
  return nnk_conv_takes_epilogues(plan) &&
         plan->algorithm->run_into(plan, packed, in, epilogue, workspace);
}
