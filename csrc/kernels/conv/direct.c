// Runs a direct convolution, a patch at a time.
#include "kernels/conv/direct.h"

#include "kernels/conv/fast/path.h"

// One call's state.
typedef struct work {
  const nnk_conv_plan *plan;
  const nnk_direct *it;
  const nnk_patch *patch;
  nnk_packer packer;
  const nnk_tile *out;
  nnk_epilogue *epilogue;  // or NULL; if there is one, `out` is its
  nnk_ending ending;
  unsigned char *sums, *inputs;
  nnk_total *totals;
  int32_t *offsets;
  const unsigned char *packed;  // the current group's
  int64_t group;
  int64_t pixels;         // in the current patch
  int64_t patch_columns;  // of the patch that `from` points into; 0 if it points at the input
  int64_t sums_listed;    // entries of `to_sums`
  const unsigned char *from[NNK_PATCH_PIXELS + NNK_MOST_PIXELS];
  unsigned char *to_sums[NNK_PATCH_PIXELS + NNK_MOST_PIXELS],
      *to_out[NNK_PATCH_PIXELS + NNK_MOST_PIXELS];
} work;

static void list_offsets(const work *w) {
  const nnk_patch *patch = w->patch;
  int32_t *offset = w->offsets;
  int64_t iterations = w->it->run_iterations;
  int64_t unit = w->it->unit;
  for (int64_t ky = 0; ky < patch->y.taps; ky++) {
    for (int64_t kx = 0; kx < patch->x.taps; kx += w->it->run_taps) {
      int64_t start = ky * patch->y.tap_pitch * nnk_patch_row_bytes(patch) +
                      kx * patch->x.tap_pitch * patch->pixel_bytes;
      for (int64_t i = 0; i < iterations; i++) *offset++ = (int32_t)(start + i * unit);
      offset[-1] -= (int32_t)w->it->overlap;
    }
  }
}

static nnk_iterations iterations_in(const work *w, nnk_span part) {
  bool bundles = w->it->runs == 1 || (w->it->run_iterations | part.end) % NNK_BUNDLE == 0;
  int64_t count = nnk_length(part);
  return (nnk_iterations){w->offsets + part.begin, count, bundles ? count % NNK_BUNDLE : count,
                          w->plan->symmetric};
}

// A 1x1 convolution can read its input where it lies, if that is already in the form to multiply.
static bool reads_in_place(const work *w, const nnk_box *box) {
  const nnk_arithmetic *arithmetic = w->it->arithmetic;
  const nnk_tile *in = w->packer.in;
  return w->it->iterations * w->it->unit - w->it->overlap == w->patch->pixel_bytes &&
         w->patch->y.taps * w->patch->x.taps == 1 &&
         (in->format.dtype != NNK_U8 || !arithmetic->centre) &&
         nnk_patch_is_inside(w->patch, in, box);
}

// `box` has the input's channels.
static void point_at_inputs(work *w, const nnk_box *box) {
  const nnk_patch *patch = w->patch;
  const nnk_tile *in = w->packer.in;
  bool in_place = reads_in_place(w, box);
  if (!in_place) nnk_pack_patch(&w->packer, patch, box, w->inputs);
  if (!in_place && w->patch_columns == nnk_length(box->x) &&
      w->pixels == nnk_length(box->y) * w->patch_columns)
    return;
  w->patch_columns = in_place ? 0 : nnk_length(box->x);
  ptrdiff_t stride =
      in_place ? in->pixel_stride * patch->x.stride : patch->pixel_bytes * patch->x.pitch;
  int64_t columns = nnk_length(box->x);
  const unsigned char **from = w->from;
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    const unsigned char *row =
        in_place ? nnk_tile_at(in, nnk_patch_source(&patch->y, y, 0),
                               nnk_patch_source(&patch->x, box->x.begin, 0), box->c.begin)
                 : w->inputs + (y - box->y.begin) * patch->y.pitch * nnk_patch_row_bytes(patch);
    for (int64_t x = 0; x < columns; x++) *from++ = row + x * stride;
  }
  w->pixels = from - w->from;
  for (int i = 0; i < NNK_MOST_PIXELS; i++) from[i] = from[-1];
}

static void point_at_outputs(work *w, const nnk_box *box) {
  int64_t columns = nnk_length(box->x);
  ptrdiff_t stride = w->out->pixel_stride;
  unsigned char **to = w->to_out;
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    unsigned char *row = nnk_tile_at(w->out, y, box->x.begin, w->out->box.c.begin);
    for (int64_t x = 0; x < columns; x++) *to++ = row + x * stride;
  }
  for (int i = 0; i < NNK_MOST_PIXELS; i++) to[i] = to[-1];
}

static void point_at_sums(work *w) {
  int64_t most = w->patch->y.outputs * w->patch->x.outputs;
  int64_t end = w->pixels + NNK_MOST_PIXELS;
  for (int64_t p = w->sums_listed; p < end; p++) {
    w->to_sums[p] = w->sums + nnk_min(p, most) * 4 * w->it->block;
  }
  w->sums_listed = nnk_max(w->sums_listed, end);
}

// Channels count from the group's first, here and below. `args` has the group's weights, and
// sends channel c to its to_shift + 4 * c.
static void multiply_panels(const work *w, nnk_multiply_args args, nnk_span channels,
                            nnk_span iterations) {
  const nnk_direct *it = w->it;
  args.from = w->from;
  args.pixels = w->pixels;
  args.iterations = iterations_in(w, iterations);
  ptrdiff_t shift = args.to_shift;
  const unsigned char *weights = args.weights;
  int64_t panel = it->panel;
  for (int64_t c = channels.begin & -panel; c < channels.end; c += panel) {
    int64_t width = nnk_panel_width(it, c);
    args.weights = weights + (c * it->iterations + iterations.begin * width) * it->weight_unit;
    args.vectors = (int)(width / it->lanes);
    args.bias = it->wide ? nnk_no_bias : w->packed + 4 * c;
    args.to_shift = shift + 4 * c;
    args.ahead = it->fetches ? width * it->iterations * it->weight_unit : 0;
    (it->inner ? it->arithmetic->inner : it->arithmetic->multiply)(&args);
  }
}

static void add_part(const work *w, nnk_span lanes, int64_t factor, const nnk_total *start,
                     int64_t start_stride) {
  for (int64_t p = 0; p < w->pixels; p++, start += start_stride) {
    nnk_total *totals = w->totals + p * w->it->block;
    const void *sums = w->to_sums[p];
    for (int64_t i = lanes.begin; nnk_conv_is_float(w->plan) && i < lanes.end; i++) {
      totals[i].real = start[i].real + ((const float *)sums)[i];
    }
    for (int64_t i = lanes.begin; !nnk_conv_is_float(w->plan) && i < lanes.end; i++) {
      totals[i].integer = nnk_wrapping_add(start[i].integer, factor * ((const int32_t *)sums)[i]);
    }
  }
}

// Leaves the totals, and the same rounded to floats in place of the sums.
static void sum_in_parts(const work *w, nnk_multiply_args args, int64_t block, nnk_span channels) {
  const nnk_direct *it = w->it;
  nnk_span lanes = {channels.begin - block, channels.end - block};
  const nnk_total *start = (const nnk_total *)(w->packed + it->wide_biases) + block;
  for (int64_t digit = 0; digit < it->digits; digit++, args.weights += it->digit_bytes) {
    for (int64_t iteration = 0; iteration < it->iterations;
         iteration += it->part_iterations, start = w->totals) {
      multiply_panels(w, args, channels,
                      nnk_span_from(iteration, it->part_iterations, it->iterations));
      add_part(w, lanes, digit ? 256 : 1, start, start == w->totals ? w->it->block : 0);
    }
  }
  bool real = nnk_conv_is_float(w->plan);
  for (int64_t p = 0; p < w->pixels; p++) {
    const nnk_total *totals = w->totals + p * w->it->block;
    float *sums = (float *)w->to_sums[p];
    for (int64_t i = lanes.begin; i < lanes.end; i++) {
      sums[i] = real ? (float)totals[i].real : (float)totals[i].integer;
    }
  }
}

static void store_totals(const work *w, const nnk_total *totals, const nnk_box *box) {
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    for (int64_t x = box->x.begin; x < box->x.end; x++, totals += w->it->block) {
      int64_t *to = nnk_tile_at(w->out, y, x, box->c.begin);
      for (int64_t c = 0; c < nnk_length(box->c); c++) to[c] = totals[c].integer;
    }
  }
}

// `channels` lie in one block; the group's first is the output's channel `first`.
static void run_block(work *w, nnk_box box, int64_t first, nnk_span channels) {
  point_at_sums(w);
  int64_t block = channels.begin & -w->it->block;
  nnk_multiply_args args = {.to = w->to_sums,
                            .to_shift = -4 * block,
                            .weights = nnk_group_weights(w->it, w->packed, w->group)};
  if (w->it->wide) {
    sum_in_parts(w, args, block, channels);
  } else {
    multiply_panels(w, args, channels, (nnk_span){0, w->it->iterations});
  }
  box.c = (nnk_span){first + channels.begin, first + channels.end};
  if (w->plan->out.dtype == NNK_I64) {
    store_totals(w, w->totals + channels.begin - block, &box);
    return;
  }
  nnk_sums sums = {.first = w->sums + 4 * (channels.begin - block),
                   .stride = 4 * w->it->block,
                   .row_stride = nnk_length(box.x) * 4 * w->it->block,
                   .real = w->it->wide || nnk_conv_is_float(w->plan),
                   .scale = nnk_packed_scales(w->packed, w->it->channels) + channels.begin};
  nnk_finish_box(w->plan, &sums, &box, w->out);
}

// Floats in whole panels go straight to the output. Returns the channel at which that stopped.
static int64_t run_straight(work *w, const nnk_box *box, int64_t first, nnk_span channels) {
  int64_t panel = w->it->panel;
  if (channels.end != w->it->channels) channels.end &= -panel;
  if (!nnk_conv_is_float(w->plan) || w->it->wide || w->it->inner ||
      (channels.begin & (panel - 1)) || channels.end <= channels.begin) {
    return channels.begin;
  }
  point_at_outputs(w, box);
  nnk_multiply_args args = {.to = w->to_out,
                            .to_shift = 4 * (first - w->out->box.c.begin),
                            .weights = nnk_group_weights(w->it, w->packed, w->group),
                            .bounds = nnk_unless_unbounded(&w->ending.bounds)};
  multiply_panels(w, args, channels, (nnk_span){0, w->it->iterations});
  return channels.end;
}

// Whether the box's channels can be finished in registers.
static bool can_sweep(const work *w, nnk_span channels) {
  const nnk_direct *it = w->it;
  nnk_dtype dtype = w->plan->out.dtype;
  bool whole_panels =
      !(channels.begin & (it->panel - 1)) &&
      (!(channels.end & (it->panel - 1)) || channels.end > it->channels - it->lanes);
  if (!it->arithmetic->sweep || it->wide || it->inner || !whole_panels) return false;
  const float *scale = nnk_packed_scales(w->packed, it->channels) + channels.begin;
  return dtype == NNK_F32 ||
         (dtype == NNK_U8 && it->kernels->scales_shrink(scale, nnk_length(channels)));
}

static void sweep_panels(const work *w, nnk_sweep_args *args, nnk_span channels) {
  const nnk_direct *it = w->it;
  nnk_join_rows(args);
  for (int64_t c = channels.begin; c < channels.end; c += it->panel) {
    nnk_aim_sweep(it, w->packed, w->group, (nnk_span){c, channels.end}, args);
    it->arithmetic->sweep(args);
    args->to += it->panel * w->out->channel_stride;
  }
}

// Whether each row of `columns` follows the one before it, in all of an epilogue's operands.
static bool has_joined_rows(const nnk_epilogue *epilogue, int64_t columns) {
  for (int i = 1; i < epilogue->chain.count; i++) {
    if (epilogue->tiles[i].row_stride != columns * epilogue->tiles[i].pixel_stride) return false;
  }
  return true;
}

// The sweep starts at pixel (y, x). The group's first channel is the output's `first`.
static void sweep_into_epilogue(const work *w, nnk_sweep_args *args, int64_t y, int64_t x,
                                int64_t first, nnk_span channels) {
  nnk_epilogue *epilogue = w->epilogue;
  nnk_links *chain = &epilogue->chain;
  if (has_joined_rows(epilogue, args->pixels)) nnk_join_rows(args);
  const unsigned char *from = args->from;
  for (int64_t c = channels.begin; c < channels.end; c += w->it->panel) {
    nnk_aim_sweep(w->it, w->packed, w->group, (nnk_span){c, channels.end}, args);
    ptrdiff_t share = args->ahead / args->rows;  // of the next panel, for each row to fetch
    for (int64_t row = 0; row < args->rows; row++, args->ahead += share) {
      for (int i = 1; i < chain->count; i++)
        nnk_aim_link(&chain->links[i], &epilogue->tiles[i], y + row, x, first + c);
      nnk_aim_link(&chain->out, w->out, y + row, x, first + c);
      args->from = from + row * args->from_row_stride;
      w->it->arithmetic->sweep_into(args, chain);
    }
  }
}

// `box` has the input's channels.
static void sweep_patch(work *w, const nnk_box *box, int64_t first, nnk_span channels) {
  const nnk_patch *patch = w->patch;
  const nnk_tile *in = w->packer.in;
  bool in_place = patch->y.stride == 1 && reads_in_place(w, box);
  if (!in_place) nnk_pack_patch(&w->packer, patch, box, w->inputs);
  nnk_sweep_args args;  // not zeroed: a patch takes little longer than that would
  args.from_stride =
      in_place ? in->pixel_stride * patch->x.stride : patch->pixel_bytes * patch->x.pitch;
  args.from_row_stride = in_place ? in->row_stride : patch->y.pitch * nnk_patch_row_bytes(patch);
  args.to_stride = w->out->pixel_stride;
  args.to_row_stride = w->out->row_stride;
  args.iterations = iterations_in(w, (nnk_span){0, w->it->iterations});
  args.ending = w->ending;
  for (int64_t y = box->y.begin, rows = 0; y < box->y.end; y += rows) {
    rows = nnk_unwrapped_rows(w->out, y, box->y.end);
    for (int i = 1; w->epilogue && i < w->epilogue->chain.count; i++)
      rows = nnk_unwrapped_rows(&w->epilogue->tiles[i], y, y + rows);
    if (in_place) {
      int64_t row = nnk_patch_source(&patch->y, y, 0);
      rows = nnk_unwrapped_rows(in, row, row + rows);
      args.from = nnk_tile_at(in, row, nnk_patch_source(&patch->x, box->x.begin, 0), box->c.begin);
    } else {
      args.from = w->inputs + (y - box->y.begin) * args.from_row_stride;
    }
    args.to = nnk_tile_at(w->out, y, box->x.begin, first + channels.begin);
    args.rows = rows;
    args.pixels = nnk_length(box->x);
    if (w->epilogue) {
      sweep_into_epilogue(w, &args, y, box->x.begin, first, channels);
    } else {
      sweep_panels(w, &args, channels);
    }
  }
}

// A sweep's tiles end with each row, unless the rows follow one another on both sides.
static bool suits_sweep(const work *w, int64_t columns) {
  bool joined = w->out->row_stride == columns * w->out->pixel_stride &&
                w->patch->y.taps * w->patch->x.taps == 1 && w->patch->x.outputs == columns &&
                (!w->epilogue || has_joined_rows(w->epilogue, columns));
  bool whole_tiles = columns % w->it->tile_pixels == 0;
  return columns >= NNK_MOST_PIXELS && (joined || whole_tiles || columns >= NNK_SWEEP_LONG_ROW);
}

static void run_group(work *w) {
  int64_t group = w->group;
  const nnk_conv *conv = &w->plan->conv;
  const nnk_box *all = &w->out->box;
  nnk_span channels = nnk_group_channels(conv, all->c, group);
  int64_t first = group * conv->group_outputs;
  nnk_box box = {.c = {group * conv->group_inputs, (group + 1) * conv->group_inputs}};
  bool sweeps = can_sweep(w, channels);
  if (sweeps && w->it->fast_path) {
    nnk_fast_args args = {w->plan, w->packed, group, channels, &w->packer, w->inputs, w->out};
    if (w->it->fast_path->run(&args)) return;
  }
  for (int64_t y = all->y.begin; y < all->y.end; y = box.y.end) {
    box.y = nnk_span_from(y, w->patch->y.outputs, all->y.end);
    for (int64_t x = all->x.begin; x < all->x.end; x = box.x.end) {
      box.x = nnk_span_from(x, w->patch->x.outputs, all->x.end);
      if (sweeps && suits_sweep(w, nnk_length(box.x))) {
        sweep_patch(w, &box, first, channels);
        continue;
      }
      point_at_inputs(w, &box);
      for (int64_t c = run_straight(w, &box, first, channels); c < channels.end;) {
        nnk_span block = nnk_rest_of_block(c, w->it->block, channels.end);
        run_block(w, box, first, block);
        c = block.end;
      }
    }
  }
}

static void run_with(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                     const nnk_tile *out, nnk_epilogue *epilogue, void *workspace) {
  unsigned char *memory = workspace;
  work w;  // not zeroed, for the sake of its arrays
  w.plan = plan;
  w.it = nnk_direct_of(plan);
  const nnk_direct_regions *at = &w.it->at;
  w.patch = &at->patch;
  w.out = out;
  w.epilogue = epilogue;
  w.packer = (nnk_packer){.in = in, .pack_inputs = w.it->arithmetic->pack_inputs};
  w.packer.blank = nnk_make_blank(plan->in, plan->conv.group_inputs, memory + at->blank);
  w.ending = nnk_conv_ending(plan);
  w.sums = memory;
  w.totals = (nnk_total *)(memory + at->totals);
  w.offsets = (int32_t *)(memory + at->offsets);
  w.inputs = memory + at->inputs;
  w.patch_columns = 0;
  list_offsets(&w);
  w.sums_listed = 0;
  int64_t outputs = plan->conv.group_outputs;
  for (int64_t group = out->box.c.begin / outputs; group * outputs < out->box.c.end; group++) {
    w.packed = (const unsigned char *)packed + group * w.it->group_bytes;
    w.group = group;
    run_group(&w);
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  run_with(plan, packed, in, out, NULL, workspace);
}

// A fast path gains more than an epilogue would.
static bool takes_epilogues(const nnk_conv_plan *plan) {
  return plan->conv.groups == 1 && nnk_direct_of(plan)->arithmetic->sweep_into &&
         !nnk_direct_of(plan)->fast_path;
}

// Whether every patch of the box would be swept, in whole vectors.
static bool sweeps_throughout(const nnk_conv_plan *plan, const void *packed,
                              nnk_epilogue *epilogue) {
  work w;  // only what the two tests read is set
  w.plan = plan;
  w.it = nnk_direct_of(plan);
  w.patch = &w.it->at.patch;
  w.packed = packed;
  w.out = &epilogue->out;
  w.epilogue = epilogue;
  const nnk_box *box = &epilogue->out.box;
  int64_t columns = nnk_length(box->x), most = w.patch->x.outputs;
  return box->c.end % w.it->lanes == 0 && can_sweep(&w, box->c) &&
         suits_sweep(&w, nnk_min(columns, most)) && suits_sweep(&w, (columns - 1) % most + 1);
}

static bool run_into(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                     nnk_epilogue *epilogue, void *workspace) {
  if (!sweeps_throughout(plan, packed, epilogue)) return false;
  run_with(plan, packed, in, &epilogue->out, epilogue, workspace);
  return true;
}

const nnk_conv_algorithm nnk_conv_direct = {"direct",          nnk_prepare_direct,
                                            nnk_pack_direct,   run,
                                            nnk_borrow_direct, nnk_pack_direct_weights,
                                            nnk_unpack_direct, nnk_pack_direct_matrix,
                                            takes_epilogues,   run_into};
const nnk_conv_algorithm nnk_conv_inner = {
    "inner",           nnk_prepare_direct,      nnk_pack_direct,  run,
    nnk_borrow_direct, nnk_pack_direct_weights, nnk_unpack_direct};
