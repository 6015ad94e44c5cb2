// Grouped convolution, as in a ResNeXt or a RegNet, whose groups would each leave most of a vector
// idle. Several groups share one instead. The input, of floats or uint8, is read where it lies.
#include "kernels/conv/sums.h"

enum { BIAS_AND_SCALE = 2 };  // arrays of channels, which come before those of the weights

static int64_t channels_of(const nnk_conv *conv) { return conv->groups * conv->group_outputs; }

// NULL if there is none.
static const nnk_arithmetic *arithmetic_of(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  if (nnk_conv_is_float(plan)) return kernels->reals;
  bool takes_bytes = plan->in.dtype == NNK_U8 && nnk_weights_fit(plan->weights, 1) &&
                     plan->out.dtype != NNK_I16 && nnk_sums_are_narrow(plan);
  return takes_bytes && !plan->conv.floor_channels ? kernels->bytes : NULL;
}

static double prepare(nnk_conv_plan *plan) {
  const nnk_arithmetic *arithmetic = arithmetic_of(plan);
  if (!arithmetic || !arithmetic->narrow) return NNK_UNSUITED;
  const nnk_conv *conv = &plan->conv;
  const nnk_window *window = &conv->window;
  int64_t group = conv->group_inputs, lanes = nnk_microkernels_for(plan->isa)->lanes;
  bool groups_suit = conv->groups > 1 && group > 1 && group == conv->group_outputs &&
                     group < lanes && lanes % group == 0 && group % arithmetic->depth == 0;
  bool window_suits = window->kernel[0] <= NNK_MOST_WINDOW_ROWS && window->kernel[1] == 3 &&
                      window->stride[1] <= 2 && window->dilation[1] == 1;
  if (!groups_suit || !window_suits) return NNK_UNSUITED;
  int64_t iterations = nnk_conv_terms(conv) / arithmetic->depth;
  plan->packed_bytes = (BIAS_AND_SCALE + iterations) * nnk_channel_array_bytes(channels_of(conv));
  plan->workspace_bytes = 0;
  bool has_tiles = plan->columns >= 7 && nnk_max(window->pad_begin[1], window->pad_end[1]) <= 1;
  double cycles = has_tiles ? NNK_NARROW_ITERATION_CYCLES : NNK_LONE_ITERATION_CYCLES;
  return (double)nnk_ceil_div(channels_of(conv), lanes) *
         ((double)iterations * cycles + NNK_DIRECT_VECTOR_CYCLES);
}

static void pack(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const nnk_arithmetic *arithmetic = arithmetic_of(plan);
  int64_t group = plan->conv.group_inputs, rows = plan->conv.window.kernel[0];
  int64_t channel = filter->group * group + filter->channel, depth = arithmetic->depth;
  nnk_pack_bias_and_scale(plan, filter, 0, packed, channels_of(&plan->conv), channel);
  int64_t stride = nnk_channel_array_bytes(channels_of(&plan->conv));
  unsigned char *lane = (unsigned char *)packed + BIAS_AND_SCALE * stride + 4 * channel;
  for (int64_t index = 0; index < nnk_conv_terms(&plan->conv); index++) {
    int64_t kx = index % 3, ky = index / 3 % rows, input = index / 3 / rows;
    int64_t vector = (ky * group + input) / depth * 3 + kx;
    nnk_pack_weight(plan, filter, index, arithmetic->weight_size,
                    lane + vector * stride + input % depth);
  }
}

static void list_rows(nnk_narrow_args *args, const nnk_window *window, const nnk_tile *in,
                      int64_t y, int64_t channel) {
  for (int64_t ky = 0; ky < window->kernel[0]; ky++) {
    int64_t row = y * window->stride[0] - window->pad_begin[0] + ky * window->dilation[0];
    bool inside = row >= in->box.y.begin && row < in->box.y.end && nnk_length(in->box.x) > 0;
    args->rows[ky] = inside ? nnk_tile_at(in, row, in->box.x.begin, channel) : NULL;
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  (void)workspace;
  const nnk_window *window = &plan->conv.window;
  const nnk_box *box = &out->box;
  void (*narrow)(const nnk_narrow_args *) = arithmetic_of(plan)->narrow;
  int64_t lanes = nnk_microkernels_for(plan->isa)->lanes;
  int64_t group = plan->conv.group_inputs, end = nnk_round_up(box->c.end, group);
  int64_t first = box->x.begin * window->stride[1] - window->pad_begin[1] - in->box.x.begin;
  nnk_narrow_args args = {.row_count = window->kernel[0],
                          .pixels = nnk_length(box->x),
                          .group = (int)group,
                          .spacing = (int)window->stride[1],
                          .inside = {-first, nnk_length(in->box.x) - first},
                          .blank = (int32_t)((uint32_t)plan->in.zero_point * 0x1010101U),
                          .from_shift = first * in->pixel_stride,
                          .from_stride = in->pixel_stride,
                          .to_stride = out->pixel_stride,
                          .weights_stride = nnk_channel_array_bytes(channels_of(&plan->conv)),
                          .ending = nnk_conv_ending(plan)};
  for (int64_t c = box->c.begin & -group; c < end; c += lanes) {
    args.inputs = (int)nnk_min(end - c, lanes);
    args.outputs = (nnk_span){nnk_max(box->c.begin - c, 0), nnk_min(box->c.end - c, args.inputs)};
    args.bias = (const unsigned char *)packed + 4 * c;
    args.scale = nnk_packed_scales(packed, channels_of(&plan->conv)) + c;
    args.weights = args.bias + BIAS_AND_SCALE * args.weights_stride;
    for (int64_t y = box->y.begin; y < box->y.end; y++) {
      list_rows(&args, window, in, y, c);
      args.to = nnk_tile_at(out, y, box->x.begin, c + args.outputs.begin);
      narrow(&args);
    }
  }
}

const nnk_conv_algorithm nnk_conv_narrow = {"narrow groups", prepare, pack, run};
