// Runs a Winograd convolution, a batch of tiles at a time.
#include "kernels/conv/winograd.h"

#include <string.h>

// One call's state. Tiles are numbered along the rows of a lattice, and boxes lie on it.
typedef struct work {
  const nnk_conv_plan *plan;
  const nnk_winograd *it;
  nnk_packer packer;
  nnk_patch patch;    // padded so that the lattice starts at row and column 0
  nnk_tile out;       // has the lattice's columns, and every row
  int64_t top, rows;  // of the lattice
  const unsigned char *packed;
  unsigned char *memory;
  nnk_ending ending;
  int64_t tiles_across;
  bool wild[NNK_WINOGRAD_MOST_TILES];  // in the batch
  const unsigned char *from[NNK_WINOGRAD_MOST_TILES + NNK_MOST_PIXELS];
  unsigned char *to[NNK_WINOGRAD_MOST_TILES + NNK_MOST_PIXELS];
} work;

// The whole tiles from `tiles.begin` that lie in one row and fit one patch.
static nnk_box next_tiles(const work *w, nnk_span tiles) {
  int64_t size = w->it->size;
  int64_t column = tiles.begin % w->tiles_across;
  int64_t y = tiles.begin / w->tiles_across * size;
  int64_t x = column * size;
  int64_t count = nnk_min(nnk_length(tiles), w->tiles_across - column);
  return (nnk_box){{y, y + size}, {x, x + nnk_min(count * size, w->it->at.patch.x.outputs)}};
}

// The box starts at tile `first` of the batch.
static void spread_tiles(work *w, const nnk_box *box, int64_t first) {
  const nnk_patch *patch = &w->patch;
  const nnk_tile *in = w->packer.in;
  unsigned char *inputs = w->memory + w->it->at.inputs;
  int64_t bytes = w->plan->conv.group_inputs * w->it->arithmetic->size;
  bool in_place =
      bytes >= 4 * (int64_t)w->it->kernels->lanes && nnk_patch_is_inside(patch, in, box);
  if (!in_place) nnk_pack_patch(&w->packer, patch, box, inputs);
  nnk_spread_args args = {
      .from_stride = in_place ? in->pixel_stride * patch->x.spacing : patch->pixel_bytes,
      .to = w->memory + w->it->at.spread + first * w->it->at.tile_bytes,
      .position_stride = w->it->at.position_bytes,
      .tile_stride = w->it->at.tile_bytes,
      .tiles = nnk_length(box->x) / w->it->size,
      .bytes = in_place ? bytes : w->it->at.position_bytes};
  for (int64_t row = 0; row < w->it->size + 2; row++) {
    args.rows[row] = in_place ? nnk_tile_at(in, nnk_patch_source(&patch->y, box->y.begin, row),
                                            nnk_patch_source(&patch->x, box->x.begin, 0), 0)
                              : inputs + row * nnk_patch_row_bytes(patch);
  }
  w->it->transforms->spread(&args);
  if (!w->it->transforms->screen) return;
  w->it->transforms->screen(&(nnk_screen_args){.tiles = &args,
                                               .channels = w->plan->conv.group_inputs,
                                               .rows = w->rows - box->y.begin,
                                               .columns = w->out.box.x.end - box->x.begin,
                                               .wild = w->wild + first});
}

static void multiply_part(const work *w, int64_t tiles, nnk_span channels, nnk_span iterations) {
  const nnk_winograd *it = w->it;
  const int32_t *offsets = (const int32_t *)(w->memory + w->it->at.offsets) + iterations.begin;
  nnk_multiply_args args = {
      .from = w->from,
      .to = w->to,
      .pixels = tiles,
      .iterations = {offsets, nnk_length(iterations), nnk_length(iterations) % NNK_BUNDLE},
      .bias = nnk_no_bias};
  int64_t panel = it->panel;
  for (int64_t position = 0; position < it->positions; position++) {
    args.from_shift = position * w->it->at.position_bytes;
    for (int64_t c = channels.begin & -panel; c < channels.end; c += panel) {
      int64_t width = 0;
      args.weights = w->packed + nnk_spread_panel(it, c, position, &width);
      args.ahead = it->fetches ? width * it->iterations * it->unit : 0;
      args.weights += iterations.begin * width * it->unit;
      args.vectors = (int)width / it->kernels->lanes;
      args.to_shift = 4 * (position * it->block + (c & (it->block - 1)));
      it->arithmetic->multiply(&args);
    }
  }
}

// The last nine positions fetch the next panel's nine taps.
static void multiply_transient(const work *w, int64_t tiles, nnk_span channels) {
  const nnk_winograd *it = w->it;
  const nnk_winograd_form *form = nnk_winograd_form_of(w->plan);
  int64_t side = it->size + 2, panel = it->panel;
  nnk_multiply_args args = {.from = w->from,
                            .to = w->to,
                            .pixels = tiles,
                            .iterations = {(const int32_t *)(w->memory + w->it->at.offsets),
                                           it->iterations, it->iterations % NNK_BUNDLE},
                            .bias = nnk_no_bias};
  nnk_weigh_args weigh = {.to = (float *)(w->memory + it->at.column)};
  for (int y = 0; y < side; y++)
    for (int k = 0; k < 3; k++) weigh.down[y][k] = (float)form->rows[y][k] / (float)form->gain;
  for (int64_t c = channels.begin & -panel; c < channels.end; c += panel) {
    int64_t width = 0;
    weigh.plain = (const float *)(w->packed + nnk_plain_panel(it, c, &width));
    weigh.count = width * it->iterations;
    args.vectors = (int)width / it->kernels->lanes;
    for (int64_t position = 0; position < it->positions; position++) {
      if (position % side == 0) {
        memcpy(weigh.across, weigh.down[position / side], sizeof weigh.across);
        it->transforms->weigh(&weigh);
      }
      args.weights = (const unsigned char *)(weigh.to + position % side * weigh.count);
      int64_t later = position - (it->positions - 9);
      uintptr_t next = (uintptr_t)weigh.plain + (uintptr_t)((9 + later) * weigh.count * it->unit);
      args.ahead = later >= 0 ? (ptrdiff_t)(next - (uintptr_t)args.weights) : 0;
      args.from_shift = position * it->at.position_bytes;
      args.to_shift = 4 * (position * it->block + (c & (it->block - 1)));
      it->arithmetic->multiply(&args);
    }
  }
}

static nnk_iterations list_plain_iterations(const work *w) {
  const nnk_winograd *it = w->it;
  int32_t *offsets = (int32_t *)(w->memory + it->at.plain_offsets), *next = offsets;
  for (int64_t tap = 0; tap < 9; tap++) {
    int64_t start = tap / 3 * nnk_patch_row_bytes(&w->patch) + tap % 3 * w->patch.pixel_bytes;
    for (int64_t c = 0; c < it->iterations; c++) *next++ = (int32_t)(start + c * it->unit);
  }
  return (nnk_iterations){offsets, it->plain_iterations,
                          it->iterations % NNK_BUNDLE ? it->plain_iterations : 0};
}

// Replaces the gathered sums of tile `index` of a batch by direct ones.
static void sum_directly(const work *w, const nnk_gather_args *gathered, nnk_span tiles,
                         int64_t index, nnk_span channels) {
  enum { MOST = 4 * 4 + NNK_MOST_PIXELS };
  const nnk_winograd *it = w->it;
  nnk_box tile = next_tiles(w, nnk_span_from(tiles.begin + index, 1, tiles.end));
  tile.c = (nnk_span){0, w->plan->conv.group_inputs};
  unsigned char *inputs = w->memory + it->at.inputs;
  nnk_pack_patch(&w->packer, &w->patch, &tile, inputs);

  // Whole panels are summed, so they go by way of the products, which have been gathered.
  unsigned char *room = w->memory + it->at.products, *to[MOST];
  const unsigned char *from[MOST];
  nnk_multiply_args args = {.from = from,
                            .to = to,
                            .pixels = it->size * it->size,
                            .iterations = list_plain_iterations(w)};
  for (int64_t i = 0; i < MOST; i++) {
    int64_t pixel = nnk_min(i, args.pixels - 1), y = pixel / it->size, x = pixel % it->size;
    from[i] = inputs + y * nnk_patch_row_bytes(&w->patch) + x * w->patch.pixel_bytes;
    to[i] = room + pixel * gathered->block_bytes;
  }
  for (int64_t c = channels.begin & -it->panel; c < channels.end; c += it->panel) {
    int64_t width = 0;
    args.weights = w->packed + nnk_plain_panel(it, c, &width);
    args.vectors = (int)width / it->kernels->lanes;
    args.bias = w->packed + 4 * c;
    args.to_shift = 4 * (c & (it->block - 1));
    it->arithmetic->multiply(&args);
  }
  for (int64_t pixel = 0; pixel < args.pixels; pixel++) {
    int64_t y = pixel / it->size, x = index * it->size + pixel % it->size;
    memcpy(gathered->sums + y * gathered->row_stride + x * gathered->block_bytes,
           to[pixel] + 4 * (channels.begin & (it->block - 1)), 4 * (size_t)nnk_length(channels));
  }
}

static void finish_tiles(const work *w, nnk_sums sums, nnk_box area, nnk_span channels) {
  nnk_box box = {.x = {area.x.begin, nnk_min(area.x.end, w->out.box.x.end)}, .c = channels};
  int64_t spacing = w->patch.y.spacing, end = nnk_min(area.y.end, w->rows);
  for (int64_t y = area.y.begin; y < end; y += nnk_length(box.y), sums.first += sums.row_stride) {
    int64_t row = w->top + y * spacing;
    box.y = (nnk_span){row, row + (spacing == 1 ? end - y : 1)};
    nnk_finish_box(w->plan, &sums, &box, &w->out);
  }
}

// For some of the batch that starts at tile `first`.
static nnk_gather_args start_gathering(const work *w, int64_t first, nnk_span tiles,
                                       nnk_span channels) {
  const nnk_winograd *it = w->it;
  int64_t block_bytes = 4 * it->block;
  int64_t skipped =
      (tiles.begin - first) * it->positions * block_bytes + 4 * (channels.begin & (it->block - 1));
  return (nnk_gather_args){.products = w->memory + it->at.products + skipped,
                           .sums = w->memory,
                           .block_bytes = block_bytes,
                           .row_stride = it->at.tiles * it->size * block_bytes,
                           .tiles = nnk_length(tiles),
                           .channels = nnk_length(channels),
                           .bias = w->packed + 4 * channels.begin};
}

static const float *scales_of(const work *w, nnk_span channels) {
  return nnk_packed_scales(w->packed, w->it->channels) + channels.begin;
}

// Stores the sums that `gathered` made.
static void finish_sums(const work *w, const nnk_gather_args *gathered, nnk_span tiles,
                        nnk_span channels) {
  nnk_sums sums = {.first = gathered->sums,
                   .stride = gathered->block_bytes,
                   .row_stride = gathered->row_stride,
                   .real = nnk_conv_is_float(w->plan),
                   .scale = scales_of(w, channels)};
  while (tiles.begin < tiles.end) {
    nnk_box box = next_tiles(w, tiles);
    finish_tiles(w, sums, box, channels);
    sums.first += nnk_length(box.x) * sums.stride;
    tiles.begin += nnk_length(box.x) / w->it->size;
  }
}

static bool can_gather_results(const work *w, nnk_span tiles, nnk_span channels) {
  const nnk_winograd *it = w->it;
  if (nnk_conv_is_float(w->plan)) return !memchr(w->wild, true, (size_t)nnk_length(tiles));
  return it->iterations == it->part_iterations && w->ending.dtype != NNK_I16 &&
         (w->ending.dtype == NNK_F32 ||
          it->kernels->scales_shrink(scales_of(w, channels), nnk_length(channels)));
}

// Results go from registers to the output, but for those of a tile that sticks out on the right.
static void gather_results(const work *w, nnk_span tiles, nnk_span channels) {
  const nnk_winograd *it = w->it;
  nnk_gathered results = {
      .stride = w->out.pixel_stride, .scale = scales_of(w, channels), .ending = w->ending};
  for (nnk_span run = {0, tiles.begin}; run.end < tiles.end;) {
    nnk_box box = next_tiles(w, (nnk_span){run.end, tiles.end});
    int64_t whole = (nnk_min(box.x.end, w->out.box.x.end) - box.x.begin) / it->size;
    run = (nnk_span){run.end, run.end + nnk_max(whole, 1)};
    nnk_gather_args gather = start_gathering(w, tiles.begin, run, channels);
    for (int64_t i = 0, y = box.y.begin; i < it->size; i++, y++) {
      int64_t row = w->top + y * w->patch.y.spacing;
      results.rows[i] = y < w->rows ? nnk_tile_at(&w->out, row, box.x.begin, channels.begin) : NULL;
    }
    gather.results = whole ? &results : NULL;
    it->transforms->gather(&gather);
    if (!whole) finish_sums(w, &gather, run, channels);
  }
}

static void run_block(const work *w, nnk_span tiles, nnk_span channels) {
  const nnk_winograd *it = w->it;
  bool skips_sums = can_gather_results(w, tiles, channels);
  nnk_gather_args gather = start_gathering(w, tiles.begin, tiles, channels);
  for (int64_t iteration = 0; iteration < it->iterations;
       iteration += it->part_iterations, gather.bias = NULL) {
    if (it->transient)
      multiply_transient(w, gather.tiles, channels);
    else
      multiply_part(w, gather.tiles, channels,
                    nnk_span_from(iteration, it->part_iterations, it->iterations));
    if (!skips_sums) it->transforms->gather(&gather);
  }
  if (skips_sums) {
    gather_results(w, tiles, channels);
    return;
  }
  for (int64_t i = 0; it->transforms->screen && i < gather.tiles; i++)
    if (w->wild[i]) sum_directly(w, &gather, tiles, i, channels);
  finish_sums(w, &gather, tiles, channels);
}

static void run_batch(work *w, nnk_span tiles) {
  for (nnk_span rest = tiles; rest.begin < rest.end;) {
    nnk_box box = next_tiles(w, rest);
    box.c = (nnk_span){0, w->plan->conv.group_inputs};
    spread_tiles(w, &box, rest.begin - tiles.begin);
    rest.begin += nnk_length(box.x) / w->it->size;
  }
  for (int64_t c = w->out.box.c.begin; c < w->out.box.c.end;) {
    nnk_span block = nnk_rest_of_block(c, w->it->block, w->out.box.c.end);
    run_block(w, tiles, block);
    c = block.end;
  }
}

static void run_lattice(work *w, const nnk_tile *out, int64_t top, int64_t left) {
  w->patch = w->it->at.patch;
  w->patch.y.pad -= top;
  w->patch.x.pad -= left;
  w->top = top;
  w->rows = nnk_ceil_div(out->box.y.end - top, w->patch.y.spacing);
  w->out = *out;
  w->out.data += (left - out->box.x.begin) * out->pixel_stride;
  w->out.pixel_stride *= w->patch.x.spacing;
  w->out.box.x = (nnk_span){0, nnk_ceil_div(out->box.x.end - left, w->patch.x.spacing)};
  w->tiles_across = nnk_ceil_div(w->out.box.x.end, w->it->size);
  int64_t tiles = w->tiles_across * nnk_ceil_div(w->rows, w->it->size);
  for (int64_t tile = 0; tile < tiles; tile += w->it->at.tiles)
    run_batch(w, nnk_span_from(tile, w->it->at.tiles, tiles));
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  work w;  // not zeroed, for the sake of its arrays
  w.plan = plan;
  w.it = nnk_winograd_of(plan);
  w.packed = packed;
  w.memory = workspace;
  w.ending = nnk_conv_ending(plan);

  w.packer = (nnk_packer){.in = in, .pack_inputs = w.it->kernels->pack_unchanged};
  w.packer.blank = nnk_make_blank(plan->in, plan->conv.group_inputs, w.memory + w.it->at.blank);
  int32_t *offsets = (int32_t *)(w.memory + w.it->at.offsets);
  for (int64_t iteration = 0; iteration < w.it->iterations; iteration++)
    offsets[iteration] = (int32_t)(iteration * w.it->unit);
  for (int64_t tile = 0; tile < w.it->at.tiles + NNK_MOST_PIXELS; tile++) {
    w.from[tile] =
        w.memory + w.it->at.spread + nnk_min(tile, w.it->at.tiles - 1) * w.it->at.tile_bytes;
    w.to[tile] = w.memory + w.it->at.products +
                 nnk_min(tile, w.it->at.tiles) * w.it->positions * 4 * w.it->block;
  }
  const int64_t *dilation = plan->conv.window.dilation;
  nnk_span tops = nnk_span_from(out->box.y.begin, dilation[0], out->box.y.end);
  nnk_span lefts = nnk_span_from(out->box.x.begin, dilation[1], out->box.x.end);
  for (int64_t top = tops.begin; top < tops.end; top++)
    for (int64_t left = lefts.begin; left < lefts.end; left++) run_lattice(&w, out, top, left);
}

const nnk_conv_algorithm nnk_conv_winograd_2 = {
    "winograd 2x2",      nnk_prepare_winograd,      nnk_pack_winograd,  run,
    nnk_borrow_winograd, nnk_pack_winograd_weights, nnk_unpack_winograd};
const nnk_conv_algorithm nnk_conv_winograd_4 = {
    "winograd 4x4",      nnk_prepare_winograd,      nnk_pack_winograd,  run,
    nnk_borrow_winograd, nnk_pack_winograd_weights, nnk_unpack_winograd};
