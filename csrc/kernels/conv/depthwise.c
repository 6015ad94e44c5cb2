// Depthwise convolution, with a channel in each lane. Where an arithmetic adds two products to a
// lane at once, they come from two rows of the window, which packing has paired.
//
// At stride 1, two rows of outputs share the same pairs: with input rows (a, b) and (c, d), the
// first takes weights (w0, w1) and (w2, 0), and the second (0, w0) and (w1, w2). These are the two
// "phases" of the weights, and they halve the packing.
//
// Floored sums must keep the rows apart, so there the second row of each pair has weights of zero.
#include "kernels/conv/blocks.h"
#include "kernels/conv/patch.h"
#include "kernels/conv/strips.h"
#include "kernels/conv/sums.h"

enum { MOST_ROWS = NNK_MOST_WINDOW_ROWS, MOST_TAPS = 4096, SUM_ROWS = 2 };

// The workspace, as offsets.
typedef struct regions {
  nnk_patch patch;
  int64_t segment, blank, inputs, end;  // the sums come first
} regions;

typedef struct __attribute__((may_alias)) layout {
  const nnk_arithmetic *arithmetic;
  int64_t lanes, unit, phases;
  int paired_rows;    // of the window, in one unit of weights
  nnk_window window;  // over paired rows, for one row of outputs in each phase
  int64_t taps;
  int64_t weights, tap_bytes;   // the offset of the packed weights, and their stride
  int64_t block_weights;        // their offset in the order for blocks, or 0
  int64_t starts, start_bytes;  // the offset of what floored segments start from, and their stride
  regions at;
} layout;

NNK_KEPT_IN_PLAN(layout)

static layout lay_out(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  layout it = {nnk_conv_is_float(plan) ? kernels->reals : kernels->words, kernels->lanes};
  it.unit = (int64_t)it.arithmetic->size * it.arithmetic->depth;
  it.paired_rows = plan->conv.floor_channels ? 1 : it.arithmetic->depth;
  it.window = plan->conv.window;
  bool shares = it.window.stride[0] * it.window.dilation[0] == 1 && it.window.kernel[0] % 2;
  it.phases = shares ? it.paired_rows : 1;
  it.window.kernel[0] = nnk_ceil_div(it.window.kernel[0], it.paired_rows);
  it.window.stride[0] *= it.phases;
  it.window.dilation[0] *= it.paired_rows;
  it.taps = it.window.kernel[0] * it.window.kernel[1];
  it.weights = 2 * nnk_channel_array_bytes(plan->conv.groups);
  it.tap_bytes = nnk_round_up(plan->conv.groups, it.lanes) * it.unit;
  return it;
}

static regions divide_workspace(const nnk_conv_plan *plan, const layout *it) {
  // Pixels narrower than a vector stay packed, and the spare lanes compute on their neighbours.
  int64_t channels = plan->conv.groups;
  int64_t pixel_bytes =
      channels < it->lanes ? channels * it->unit : nnk_min(it->tap_bytes, NNK_BLOCK * it->unit);
  int64_t rows = nnk_ceil_div(plan->rows, it->phases);
  // A small map is best taken whole, even though its patch then outgrows the L1 cache.
  bool small = nnk_has_small_boxes(plan);
  int64_t pixels = (small ? NNK_SMALL_MAP * NNK_SMALL_MAP : NNK_PATCH_PIXELS) / it->phases;
  int64_t bytes = small ? NNK_DEPTHWISE_SMALL_MAP_BYTES : NNK_DEPTHWISE_PATCH_BYTES;
  // So is a patch of large windows, which would otherwise be nearly all halo.
  int64_t windows = NNK_DEPTHWISE_PATCH_WINDOWS * it->taps * pixel_bytes;
  bytes = nnk_clamp(windows, bytes, NNK_PATCH_MOST_BYTES);
  regions at = {nnk_fit_patch(&it->window, rows, plan->columns, pixel_bytes, pixels, bytes)};
  at.segment = nnk_sums_bytes(SUM_ROWS * at.patch.x.outputs, NNK_BLOCK);
  at.blank =
      at.segment + (plan->conv.floor_channels ? nnk_sums_bytes(at.patch.x.outputs, NNK_BLOCK) : 0);
  at.inputs = nnk_conv_then(at.blank, NNK_BLOCK_BYTES);
  at.end = nnk_conv_then(at.inputs, nnk_patch_bytes(&at.patch));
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
  if (it.window.kernel[0] > MOST_ROWS || it.taps > MOST_TAPS) return NNK_UNSUITED;
  plan->packed_bytes = nnk_conv_then(it.weights, it.phases * it.taps * it.tap_bytes);
  if (conv->floor_channels) {
    it.starts = plan->packed_bytes;
    it.start_bytes = nnk_channel_array_bytes(conv->groups);
    plan->packed_bytes += nnk_segment_count(conv) * it.start_bytes;
  } else if (nnk_block_weights_bytes(plan)) {
    it.block_weights = plan->packed_bytes;
    plan->packed_bytes += nnk_block_weights_bytes(plan);
  }
  it.at = divide_workspace(plan, &it);
  keep_layout(plan, &it);
  plan->workspace_bytes = it.at.end;
  return 0;  // nothing else comes close
}

static void pack_segment_starts(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const layout *it = layout_of(plan);
  unsigned char *to = (unsigned char *)packed + it->starts + 4 * filter->group;
  for (nnk_span taps = {0}; taps.end < it->taps; to += it->start_bytes) {
    taps = nnk_segment_taps(&plan->conv, taps.end);
    nnk_pack_segment_start(plan, filter, (nnk_segment){taps, {0, 1}}, 0, to);
  }
}

static void pack(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const layout *it = layout_of(plan);
  nnk_pack_bias_and_scale(plan, filter, 0, packed, plan->conv.groups, filter->group);
  if (it->starts) pack_segment_starts(plan, filter, packed);
  if (it->block_weights)
    nnk_pack_block_weights(plan, filter, (unsigned char *)packed + it->block_weights);
  unsigned char *weights = (unsigned char *)packed + it->weights + filter->group * it->unit;
  const int64_t *kernel = plan->conv.window.kernel;
  int size = it->arithmetic->size;
  int depth = it->paired_rows;
  for (int phase = 0; phase < it->phases; phase++, weights += it->taps * it->tap_bytes) {
    for (int ky = 0; ky < kernel[0]; ky++) {
      int row = ky + phase;
      unsigned char *to =
          weights + row / depth * kernel[1] * it->tap_bytes + (ptrdiff_t)(row % depth) * size;
      for (int kx = 0; kx < kernel[1]; kx++) {
        nnk_pack_weight(plan, filter, ky * kernel[1] + kx, size, to + kx * it->tap_bytes);
      }
    }
  }
}

// One call's state.
typedef struct work {
  const nnk_conv_plan *plan;
  const layout *it;
  const nnk_patch *patch;
  nnk_packer packer;
  const nnk_tile *out;
  nnk_sum_bounds bounds;
  const unsigned char *packed;
  unsigned char *sums, *segment, *inputs;
  int64_t row_bytes;  // of the patch
} work;

static nnk_depthwise_args start_args(const work *w, nnk_span channels) {
  return (nnk_depthwise_args){.weights = w->packed + w->it->weights + channels.begin * w->it->unit,
                              .weights_stride = w->it->tap_bytes,
                              .weights_row_stride = w->it->tap_bytes * w->patch->x.taps,
                              .bias = w->packed + 4 * channels.begin,
                              .channels = nnk_max(nnk_length(channels), w->it->lanes)};
}

static nnk_span taps_inside(const nnk_patch_axis *axis, int64_t output, nnk_span inputs) {
  return nnk_positions_inside(nnk_patch_source(axis, output, 0), axis->dilation, axis->taps,
                              inputs);
}

static void run_in_place(const work *w, nnk_depthwise_args *args, int64_t y, int64_t x,
                         nnk_span across) {
  const nnk_tile *in = w->packer.in;
  const nnk_patch *patch = w->patch;
  int64_t channel = w->out->box.c.begin;
  nnk_span down = nnk_length(across) ? taps_inside(&patch->y, y, in->box.y) : (nnk_span){0, 0};
  const unsigned char *rows[MOST_ROWS];
  for (int64_t ky = down.begin; ky < down.end; ky++) {
    rows[ky - down.begin] = nnk_tile_at(in, nnk_patch_source(&patch->y, y, ky),
                                        nnk_patch_source(&patch->x, x, across.begin), channel);
  }
  args->rows = rows;
  args->row_count = nnk_length(down);
  args->taps = nnk_length(across);
  int64_t tap = args->row_count ? down.begin * patch->x.taps + across.begin : 0;
  args->weights = w->packed + w->it->weights + tap * w->it->tap_bytes + channel * w->it->unit;
  args->to = nnk_tile_at(w->out, y, x, channel);
  w->it->arithmetic->depthwise(args);
  args->rows = NULL;
}

// How many outputs from `first` have the same taps inside the input: until the tap before them
// enters it, or their last leaves.
static int64_t outputs_alike(const nnk_patch_axis *axis, int64_t first, nnk_span taps,
                             nnk_span inputs) {
  if (!nnk_length(taps)) return 1;
  int64_t room = inputs.end - nnk_patch_source(axis, first, taps.end - 1);
  if (taps.begin)
    room = nnk_min(room, inputs.begin - nnk_patch_source(axis, first, taps.begin - 1));
  return axis->stride == 1 ? room : nnk_ceil_div(room, axis->stride);
}

// Floats need no packing: the taps that would read padding are left out.
static void run_floats(const work *w, const nnk_box *box) {
  const nnk_patch_axis *axis = &w->patch->x;
  nnk_span inputs = w->packer.in->box.x;
  nnk_depthwise_args args = start_args(w, box->c);
  args.from_stride = w->packer.in->pixel_stride * axis->stride;
  args.tap_stride = w->packer.in->pixel_stride * axis->dilation;
  args.to_stride = w->out->pixel_stride;
  args.bounds = nnk_unless_unbounded(&w->bounds);
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    for (int64_t x = box->x.begin; x < box->x.end; x += args.pixels) {
      nnk_span across = taps_inside(axis, x, inputs);
      args.pixels = nnk_min(outputs_alike(axis, x, across, inputs), box->x.end - x);
      run_in_place(w, &args, y, x, across);
    }
  }
}

static void pack_patch(const work *w, nnk_box box) {
  // The patch counts pairs of output rows, from the box's first.
  nnk_patch patch = *w->patch;
  patch.y.pad += box.y.begin * (w->it->phases - 1);
  box.y.end -= w->it->phases == 2 ? nnk_length(box.y) / 2 : 0;
  nnk_pack_patch(&w->packer, &patch, &box, w->inputs);
}

// Makes the sums that `whole` asks for a segment at a time. They start at channel `first_channel`.
static void sum_floored(const work *w, const nnk_depthwise_args *whole, int64_t first_channel) {
  const nnk_conv *conv = &w->plan->conv;
  nnk_depthwise_args part = *whole;
  const unsigned char *row = NULL;
  part.rows = &row;
  part.row_count = 1;
  part.bias = w->packed + w->it->starts + 4 * first_channel;
  part.to = w->segment;
  nnk_floor_args adding = {.segment = w->segment,
                           .sums = whole->to,
                           .stride = NNK_BLOCK_BYTES,
                           .pixels = whole->pixels,
                           .channels = whole->channels,
                           .bias = whole->bias,
                           .mask = nnk_floor_mask(conv)};
  for (int64_t ky = 0; ky < whole->row_count; ky++) {
    for (int64_t kx = 0; kx < whole->taps; kx += part.taps) {
      part.taps = nnk_length(nnk_segment_taps(conv, kx));
      row = whole->rows[ky] + kx * whole->tap_stride;
      part.weights = whole->weights + ky * whole->weights_row_stride + kx * whole->weights_stride;
      w->it->arithmetic->depthwise(&part);
      nnk_microkernels_for(w->plan->isa)->add_floored(&adding);
      part.bias += w->it->start_bytes;
      adding.bias = NULL;
    }
  }
}

static void run_patch(const work *w, const nnk_box *box) {
  const layout *it = w->it;
  const nnk_patch *patch = w->patch;
  pack_patch(w, *box);
  const unsigned char *rows[MOST_ROWS];
  nnk_depthwise_args args = start_args(w, box->c);
  args.rows = rows;
  args.row_count = patch->y.taps;
  args.taps = patch->x.taps;
  args.from_stride = patch->pixel_bytes * patch->x.pitch;
  args.tap_stride = patch->pixel_bytes * patch->x.tap_pitch;
  args.pixels = nnk_length(box->x);
  bool straight = nnk_conv_is_float(w->plan) && nnk_length(box->c) >= it->lanes;
  args.to_stride = straight ? w->out->pixel_stride : NNK_BLOCK_BYTES;
  args.bounds = straight ? nnk_unless_unbounded(&w->bounds) : NULL;
  const unsigned char *weights = args.weights;
  nnk_sums sums = {.first = w->sums,
                   .stride = NNK_BLOCK_BYTES,
                   .row_stride = args.pixels * NNK_BLOCK_BYTES,
                   .real = nnk_conv_is_float(w->plan),
                   .scale = nnk_packed_scales(w->packed, w->plan->conv.groups) + box->c.begin};
  for (int64_t row = 0; row < nnk_length(box->y); row++) {
    int64_t first = (it->phases == 2 ? row / 2 : row) * patch->y.pitch;
    for (int64_t ky = 0; ky < patch->y.taps; ky++) {
      rows[ky] = w->inputs + (first + ky * patch->y.tap_pitch) * w->row_bytes;
    }
    int64_t waiting = row % SUM_ROWS;
    args.weights = weights + (row & (it->phases - 1)) * it->taps * it->tap_bytes;
    int64_t end = box->y.begin + row + 1;
    args.to = straight ? nnk_tile_at(w->out, end - 1, box->x.begin, box->c.begin)
                       : w->sums + waiting * sums.row_stride;
    if (it->starts)
      sum_floored(w, &args, box->c.begin);
    else
      it->arithmetic->depthwise(&args);
    if (straight || (waiting + 1 < SUM_ROWS && end < box->y.end)) continue;
    nnk_finish_box(w->plan, &sums, &(nnk_box){{end - waiting - 1, end}, box->x, box->c}, w->out);
  }
}

static void run_patches(work *w, const nnk_box *all) {
  nnk_box box;
  for (int64_t y = all->y.begin; y < all->y.end; y = box.y.end) {
    box.y = nnk_span_from(y, w->patch->y.outputs * w->it->phases, all->y.end);
    for (int64_t x = all->x.begin; x < all->x.end; x = box.x.end) {
      box.x = nnk_span_from(x, w->patch->x.outputs, all->x.end);
      for (int64_t c = all->c.begin; c < all->c.end; c = box.c.end) {
        box.c = nnk_span_from(c, NNK_BLOCK, all->c.end);
        w->packer.padded = c > all->c.begin;
        run_patch(w, &box);
      }
    }
  }
}

static bool run_strips(const nnk_conv_plan *plan, const unsigned char *packed, const nnk_tile *in,
                       const nnk_tile *out, const nnk_box *box, const nnk_links *chain) {
  nnk_depthwise_weights weights = {packed, packed + layout_of(plan)->weights,
                                   layout_of(plan)->tap_bytes};
  return nnk_suits_strips(plan) && nnk_run_strips(plan, &weights, in, out, box, chain);
}

static void run_box(work *w, nnk_box box) {
  if (!nnk_length(box.y) || !nnk_length(box.x)) return;
  if (run_strips(w->plan, w->packed, w->packer.in, w->out, &box, NULL)) return;
  // In a small map, too many outputs are at an edge.
  bool small = nnk_length(box.x) > 2 && nnk_length(box.x) <= NNK_SMALL_MAP &&
               (w->patch->x.pitch == 1 || nnk_length(box.x) <= NNK_MOST_PIXELS) &&
               w->patch->x.dilation == 1;
  if (nnk_conv_is_float(w->plan) && nnk_length(box.c) >= w->it->lanes && !small) {
    run_floats(w, &box);
  } else {
    run_patches(w, &box);
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  if (nnk_length(out->box.x) < NNK_BLOCKS_BEAT_STRIPS &&
      run_strips(plan, packed, in, out, &out->box, NULL))
    return;
  unsigned char *memory = workspace;
  work w = {.plan = plan, .it = layout_of(plan), .out = out, .bounds = nnk_conv_bounds(plan)};
  const regions *at = &w.it->at;
  w.patch = &at->patch;
  w.packer = (nnk_packer){in, w.it->arithmetic->pair, plan->conv.window.dilation[0],
                          nnk_make_blank(plan->in, NNK_BLOCK, memory + at->blank)};
  w.row_bytes = nnk_patch_row_bytes(w.patch);
  w.packed = packed;
  w.sums = memory;
  w.segment = memory + at->segment;
  w.inputs = memory + at->inputs;
  nnk_box all = out->box, done = {0};
  if (w.it->block_weights) {
    done = nnk_run_blocks(plan, w.packed + w.it->block_weights,
                          nnk_packed_scales(packed, plan->conv.groups), in, out);
  }
  if (!nnk_length(done.y)) {
    run_box(&w, all);
    return;
  }
  run_box(&w, (nnk_box){{all.y.begin, done.y.begin}, all.x, all.c});
  run_box(&w, (nnk_box){done.y, {all.x.begin, done.x.begin}, all.c});
  run_box(&w, (nnk_box){done.y, {done.x.end, all.x.end}, all.c});
  run_box(&w, (nnk_box){{done.y.end, all.y.end}, all.x, all.c});
}

static bool takes_epilogues(const nnk_conv_plan *plan) {
  return nnk_suits_strips(plan) && layout_of(plan)->arithmetic->sweep_into;
}

static bool run_into(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                     nnk_epilogue *epilogue, void *workspace) {
  (void)workspace;
  const nnk_tile *out = &epilogue->out;
  for (int i = 1; i < epilogue->chain.count; i++) {
    const nnk_tile *operand = &epilogue->tiles[i];
    if (operand->pixel_stride || operand->row_stride) return false;
    nnk_aim_link(&epilogue->chain.links[i], operand, out->box.y.begin, out->box.x.begin,
                 out->box.c.begin);
  }
  return out->format.dtype == NNK_F32 &&
         run_strips(plan, packed, in, out, &out->box, &epilogue->chain);
}

const nnk_conv_algorithm nnk_conv_depthwise = {
    "depthwise", prepare, pack, run, .takes_epilogues = takes_epilogues, .run_into = run_into};
