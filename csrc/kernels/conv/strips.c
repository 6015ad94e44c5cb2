// At a dilation of d, every d-th column makes a lattice, on which a window's taps lie side by side.
#include "kernels/conv/strips.h"

#include "kernels/conv/patch.h"
#include "kernels/conv/sums.h"

bool nnk_suits_strips(const nnk_conv_plan *plan) {
  const nnk_window *window = &plan->conv.window;
  int64_t taps = window->kernel[1], stride = window->stride[1];
  bool may_stride = window->dilation[1] == 1 && (taps == 3 || taps == 5);
  return nnk_microkernels_for(plan->isa)->strips && nnk_conv_is_float(plan) &&
         stride <= (may_stride ? 2 : 1);
}

static int64_t source(const nnk_window *window, int axis, int64_t output, int64_t tap) {
  return output * window->stride[axis] - window->pad_begin[axis] + tap * window->dilation[axis];
}

// Whether the windows at both ends have their middle in the input.
static bool has_little_padding(const nnk_window *window, nnk_span outputs, nnk_span inputs) {
  return source(window, 1, outputs.begin, window->kernel[1] / 2) >= inputs.begin &&
         source(window, 1, outputs.end - 1, window->kernel[1] / 2) < inputs.end;
}

// Sets all but `to`. `row_bytes` are those of the weights, for one row of the window.
static void aim_row(nnk_strip_row *row, const nnk_window *window, const nnk_tile *in, int64_t y,
                    int64_t channel, const unsigned char *weights, ptrdiff_t row_bytes) {
  nnk_span down = nnk_positions_inside(source(window, 0, y, 0), window->dilation[0],
                                       window->kernel[0], in->box.y);
  row->count = nnk_length(down);
  row->weights = weights + down.begin * row_bytes;
  for (int64_t i = 0; i < row->count; i++)
    row->from[i] = nnk_tile_at(in, source(window, 0, y, down.begin + i), in->box.x.begin, channel);
}

bool nnk_run_strips(const nnk_conv_plan *plan, const nnk_depthwise_weights *weights,
                    const nnk_tile *in, const nnk_tile *out, const nnk_box *box,
                    const nnk_links *chain) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  const nnk_window *window = &plan->conv.window;
  int64_t dilation = window->dilation[1], columns = nnk_length(box->x);
  if (columns < NNK_STRIP_LEAST_PIXELS * dilation || nnk_length(box->c) < kernels->lanes ||
      !has_little_padding(window, box->x, in->box.x))
    return false;
  nnk_strip_row rows[NNK_STRIP_ROWS];
  nnk_strip_args args = {.rows = rows,
                         .channels = nnk_length(box->c),
                         .taps = (int)window->kernel[1],
                         .spacing = (int)window->stride[1],
                         .from_stride = in->pixel_stride * dilation,
                         .to_stride = out->pixel_stride * dilation,
                         .weights_stride = weights->tap_bytes,
                         .bias = weights->bias + 4 * box->c.begin,
                         .ending = nnk_conv_ending(plan),
                         .chain = chain};
  for (int64_t y = box->y.begin; y < box->y.end; y += args.height) {
    args.height = nnk_min(box->y.end - y, NNK_STRIP_ROWS);
    for (int64_t i = 0; i < args.height; i++) {
      aim_row(&rows[i], window, in, y + i, box->c.begin, weights->taps + 4 * box->c.begin,
              args.taps * weights->tap_bytes);
      rows[i].to = nnk_tile_at(out, y + i, box->x.begin, box->c.begin);
    }
    for (int64_t lattice = 0; lattice < dilation; lattice++) {
      int64_t first = source(window, 1, box->x.begin + lattice, 0) - in->box.x.begin;
      args.pixels = nnk_ceil_div(columns - lattice, dilation);
      args.inside = (nnk_span){nnk_ceil_div(-first, dilation),
                               nnk_ceil_div(nnk_length(in->box.x) - first, dilation)};
      args.from_shift = first * in->pixel_stride;
      args.to_shift = lattice * out->pixel_stride;
      kernels->strips(&args);
    }
  }
  return true;
}
