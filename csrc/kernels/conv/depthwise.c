// Depthwise convolution, with a channel in each lane. Where an arithmetic adds two products to a
// lane at once, they come from two rows of the window, which staging has paired.
#include "kernels/conv/patch.h"
#include "kernels/conv/sums.h"

enum { MOST_TAPS = 256, PATCH_PIXELS = 192, PATCH_BYTES = 28 << 10 };

typedef struct layout {
  const nnk_arithmetic *arithmetic;
  int64_t lanes, unit;
  nnk_window window;  // over paired rows
  int64_t taps;
  int64_t weights, tap_bytes;  // the offset of the packed weights, and their stride
} layout;

static layout lay_out(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  layout it = {nnk_conv_is_float(plan) ? &kernels->reals : &kernels->words, kernels->lanes};
  int depth = it.arithmetic->depth;
  it.unit = (int64_t)it.arithmetic->size * depth;
  it.window = plan->conv.window;
  it.window.kernel[0] = nnk_ceil_div(it.window.kernel[0], depth);
  it.window.dilation[0] *= depth;
  it.taps = it.window.kernel[0] * it.window.kernel[1];
  it.weights = 2 * nnk_channel_array_bytes(plan->conv.groups);
  it.tap_bytes = nnk_round_up(plan->conv.groups, it.lanes) * it.unit;
  return it;
}

// The workspace, as offsets.
typedef struct spaces {
  nnk_patch patch;
  int64_t blank, staged, end;  // the sums come first
} spaces;

static spaces divide_workspace(const nnk_conv_plan *plan, const layout *it) {
  int64_t pixel_bytes = nnk_min(it->tap_bytes, NNK_BLOCK * it->unit);
  spaces at = {nnk_fit_patch(plan, &it->window, pixel_bytes, PATCH_PIXELS, PATCH_BYTES)};
  at.blank = nnk_sums_bytes(at.patch.x.outputs);
  at.staged = nnk_conv_then(at.blank, NNK_BLOCK_BYTES);
  at.end = nnk_conv_then(at.staged, nnk_patch_bytes(&at.patch));
  return at;
}

static double prepare(nnk_conv_plan *plan) {
  const nnk_conv *conv = &plan->conv;
  if (conv->group_inputs != 1 || conv->group_outputs != 1) return NNK_UNSUITED;
  if (!nnk_conv_is_float(plan) &&
      (!nnk_sums_are_narrow(plan) || !nnk_weights_fit(plan->weights, 2))) {
    return NNK_UNSUITED;
  }
  layout it = lay_out(plan);
  if (it.taps > MOST_TAPS) return NNK_UNSUITED;
  plan->packed_bytes = nnk_conv_then(it.weights, it.taps * it.tap_bytes);
  plan->workspace_bytes = divide_workspace(plan, &it).end;
  return 0;  // nothing else comes close
}

static void pack(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  layout it = lay_out(plan);
  nnk_pack_bias_and_scale(plan, filter, 0, packed, plan->conv.groups, filter->group);
  unsigned char *weights = (unsigned char *)packed + it.weights + filter->group * it.unit;
  const int64_t *kernel = plan->conv.window.kernel;
  int size = it.arithmetic->size;
  int depth = it.arithmetic->depth;
  for (int ky = 0; ky < kernel[0]; ky++) {
    for (int kx = 0; kx < kernel[1]; kx++) {
      int64_t tap = ky / depth * kernel[1] + kx;
      nnk_pack_weight(plan, filter, ky * kernel[1] + kx, size,
                      weights + tap * it.tap_bytes + (ptrdiff_t)(ky % depth) * size);
    }
  }
}

// One call's state.
typedef struct work {
  const nnk_conv_plan *plan;
  layout it;
  nnk_patch patch;
  nnk_stager stager;
  const nnk_tile *out;
  nnk_bounds bounds;
  const unsigned char *packed;
  unsigned char *sums, *staged;
} work;

// Lists where the first output of row `y` finds each tap, and returns the stride between outputs.
static ptrdiff_t point_at_taps(const work *w, const nnk_box *box, int64_t y, bool in_place,
                               const unsigned char **taps) {
  const nnk_patch *patch = &w->patch;
  const nnk_tile *in = w->stager.in;
  ptrdiff_t tap_stride =
      in_place ? in->pixel_stride * patch->x.dilation : patch->pixel_bytes * patch->x.tap_step;
  for (int64_t ky = 0; ky < patch->y.taps; ky++) {
    int64_t staged_row = (y - box->y.begin) * patch->y.step + ky * patch->y.tap_step;
    const unsigned char *row =
        in_place ? nnk_tile_at(in, nnk_source(&patch->y, y, ky),
                               nnk_source(&patch->x, box->x.begin, 0), box->c.begin)
                 : w->staged + staged_row * nnk_patch_row_bytes(patch);
    for (int64_t kx = 0; kx < patch->x.taps; kx++) *taps++ = row + kx * tap_stride;
  }
  return in_place ? in->pixel_stride * patch->x.stride : patch->pixel_bytes * patch->x.step;
}

static void run_patch(const work *w, const nnk_box *box) {
  const layout *it = &w->it;
  bool real = nnk_conv_is_float(w->plan);
  bool straight = real && nnk_length(box->c) >= it->lanes;
  bool in_place = straight && nnk_patch_is_inside(&w->patch, w->stager.in, box);
  if (!in_place) nnk_stage_patch(&w->stager, &w->patch, box, w->staged);

  const unsigned char *taps[MOST_TAPS];
  nnk_depthwise_job job = {.taps = taps,
                           .tap_count = it->taps,
                           .weights = w->packed + it->weights + box->c.begin * it->unit,
                           .weights_stride = it->tap_bytes,
                           .bias = w->packed + 4 * box->c.begin,
                           .to_stride = straight ? w->out->pixel_stride : NNK_BLOCK_BYTES,
                           .pixels = nnk_length(box->x),
                           .channels = nnk_max(nnk_length(box->c), it->lanes),
                           .bounds = straight ? nnk_unless_unbounded(&w->bounds) : NULL};
  nnk_sums sums = {.first = w->sums,
                   .real = real,
                   .scale = nnk_packed_scales(w->packed, w->plan->conv.groups) + box->c.begin};
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    job.from_stride = point_at_taps(w, box, y, in_place, taps);
    job.to = straight ? nnk_tile_at(w->out, y, box->x.begin, box->c.begin) : w->sums;
    it->arithmetic->depthwise(&job);
    if (!straight) nnk_finish_box(w->plan, &sums, &(nnk_box){{y, y + 1}, box->x, box->c}, w->out);
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  unsigned char *space = workspace;
  work w = {.plan = plan, .it = lay_out(plan), .out = out, .bounds = nnk_conv_bounds(plan)};
  spaces at = divide_workspace(plan, &w.it);
  w.patch = at.patch;
  w.stager = (nnk_stager){in, w.it.arithmetic->pair, plan->conv.window.dilation[0],
                          nnk_make_blank(plan->in, NNK_BLOCK, space + at.blank)};
  w.packed = packed;
  w.sums = space;
  w.staged = space + at.staged;
  const nnk_box *all = &out->box;
  nnk_box box;
  for (int64_t y = all->y.begin; y < all->y.end; y = box.y.end) {
    box.y = nnk_span_from(y, w.patch.y.outputs, all->y.end);
    for (int64_t x = all->x.begin; x < all->x.end; x = box.x.end) {
      box.x = nnk_span_from(x, w.patch.x.outputs, all->x.end);
      for (int64_t c = all->c.begin; c < all->c.end; c = box.c.end) {
        box.c = nnk_span_from(c, NNK_BLOCK, all->c.end);
        run_patch(&w, &box);
      }
    }
  }
}

const nnk_conv_algorithm nnk_conv_depthwise = {"depthwise", prepare, pack, run};
