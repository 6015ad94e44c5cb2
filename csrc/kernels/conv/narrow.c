// Grouped convolution of floats, as in a ResNeXt or a RegNet, whose groups would each leave most of
// a vector idle. Several groups share one instead. The input is read where it lies.
#include "kernels/conv/strips.h"
#include "kernels/conv/sums.h"

static int64_t channel_bytes(const nnk_conv *conv) {
  return nnk_channel_array_bytes(conv->groups * conv->group_outputs);
}

static double prepare(nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  const nnk_conv *conv = &plan->conv;
  const nnk_window *window = &conv->window;
  int64_t group = conv->group_inputs;
  bool groups_suit = conv->groups > 1 && group > 1 && group == conv->group_outputs &&
                     group < kernels->lanes && kernels->lanes % group == 0;
  bool window_suits = window->kernel[0] <= NNK_STRIP_TAPS && window->kernel[1] == 3 &&
                      window->stride[1] <= 2 && window->dilation[1] == 1;
  if (!kernels->narrow || !nnk_conv_is_float(plan) || !groups_suit || !window_suits)
    return NNK_UNSUITED;
  plan->packed_bytes = (1 + nnk_conv_terms(conv)) * channel_bytes(conv);  // the bias comes first
  plan->workspace_bytes = 0;
  bool has_tiles = plan->columns >= 7 && nnk_max(window->pad_begin[1], window->pad_end[1]) <= 1;
  double vectors = (double)nnk_ceil_div(conv->groups * group, kernels->lanes);
  return vectors * (double)nnk_conv_terms(conv) *
         (has_tiles ? NNK_NARROW_TERM_CYCLES : NNK_LONE_TERM_CYCLES);
}

static void pack(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  int64_t group = plan->conv.group_inputs, rows = plan->conv.window.kernel[0];
  float *to = (float *)packed + filter->group * group + filter->channel;
  *to = filter->real_bias + 0.0F;  // not -0, which padding would change
  for (int64_t ky = 0; ky < rows; ky++) {
    for (int64_t term = 0; term < 3 * group; term++) {
      to += channel_bytes(&plan->conv) / 4;
      *to = nnk_real_weight(filter, (term / 3 * rows + ky) * 3 + term % 3);
    }
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  (void)workspace;
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  const nnk_window *window = &plan->conv.window;
  const nnk_box *box = &out->box;
  int64_t group = plan->conv.group_inputs, end = nnk_round_up(box->c.end, group);
  int64_t first = box->x.begin * window->stride[1] - window->pad_begin[1] - in->box.x.begin;
  nnk_narrow_args args = {.pixels = nnk_length(box->x),
                          .group = (int)group,
                          .spacing = (int)window->stride[1],
                          .inside = {-first, nnk_length(in->box.x) - first},
                          .from_shift = first * in->pixel_stride,
                          .from_stride = in->pixel_stride,
                          .to_stride = out->pixel_stride,
                          .weights_stride = channel_bytes(&plan->conv),
                          .ending = nnk_conv_ending(plan)};
  const unsigned char *taps = (const unsigned char *)packed + args.weights_stride;
  for (int64_t c = box->c.begin & -group; c < end; c += kernels->lanes) {
    args.inputs = (int)nnk_min(end - c, kernels->lanes);
    args.outputs = (nnk_span){nnk_max(box->c.begin - c, 0), nnk_min(box->c.end - c, args.inputs)};
    args.bias = (const unsigned char *)packed + 4 * c;
    for (int64_t y = box->y.begin; y < box->y.end; y++) {
      nnk_aim_strip_row(&args.row, window, in, y, c, taps + 4 * c, 3 * group * args.weights_stride);
      args.row.to = nnk_tile_at(out, y, box->x.begin, c + args.outputs.begin);
      kernels->narrow(&args);
    }
  }
}

const nnk_conv_algorithm nnk_conv_narrow = {"narrow groups", prepare, pack, run};
