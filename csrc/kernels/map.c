// nnk_map: an interpreter whose every instruction is a loop over a block of reals in the L1 cache.
// Packed float operands are read where they lie, and the last instruction writes straight to a
// packed float result. A chain of simple steps needs no blocks: see rows/chain.h.
#include "kernels/map_plan.h"

size_t nnk_map_workspace_bytes(void) { return sizeof(nnk_map_buffers); }

// A line is one row of the box, or several that follow one another in every tile.

typedef struct line {
  unsigned char *data;
  ptrdiff_t pixel_stride, channel_stride;
} line;

// What an operand's slot holds, so that a broadcast is expanded once.
typedef struct expansion {
  const unsigned char *source;
  int64_t count;
} expansion;

typedef struct mapper {
  const nnk_map_plan *plan;
  const nnk_row_kernels *kernels;
  nnk_map_buffers *work;
  int64_t lanes;
  int64_t pixels, channels;  // of the line
  line operands[NNK_EXPR_MAX_OPERANDS], out;
  expansion expanded[NNK_EXPR_MAX_OPERANDS];
  nnk_reals values[NNK_MAP_VALUES];
} mapper;

// Whole pixels of the line, or some channels of one pixel.
typedef struct block {
  int64_t x, c, pixels, channels;
} block;

static nnk_pixels block_pixels(const line *in, const block *b, nnk_format format) {
  return (nnk_pixels){in->data + b->x * in->pixel_stride + b->c * in->channel_stride,
                      in->pixel_stride, b->pixels, b->channels, format};
}

static void fill_group(const mapper *m, int slot, float value) {
  m->kernels->spread(m->work->slots[slot], &value, 1, NNK_GROUP_VECTORS * m->lanes);
}

// Expands an operand that has one value for the block, or the same ones for each pixel.
static nnk_reals load_repeated(mapper *m, int operand, nnk_pixels pixels, bool uniform) {
  float *slot = m->work->slots[operand];
  expansion *held = &m->expanded[operand];
  int64_t count = uniform ? 0 : pixels.count * pixels.channels;
  if (held->source == pixels.data && (uniform ? held->count == 0 : held->count >= count))
    return (nnk_reals){slot, !uniform};
  *held = (expansion){pixels.data, count};
  m->kernels->decode(slot, pixels.data, &pixels.format, uniform ? 1 : pixels.channels);
  if (uniform) {
    fill_group(m, operand, slot[0]);
    return (nnk_reals){slot, 0};
  }
  int64_t bytes = pixels.channels * (int64_t)sizeof *slot;
  m->kernels->move(slot + pixels.channels, bytes, slot, 0, pixels.count - 1, bytes);
  return (nnk_reals){slot, 1};
}

static nnk_reals load_operand(mapper *m, int operand, const block *b) {
  const line *in = &m->operands[operand];
  nnk_pixels pixels = block_pixels(in, b, m->plan->operands[operand]);
  bool one_channel = in->channel_stride == 0;
  bool uniform = one_channel && (in->pixel_stride == 0 || b->pixels == 1);
  if (uniform || (in->pixel_stride == 0 && (b->pixels > 1 || pixels.format.dtype != NNK_F32)))
    return load_repeated(m, operand, pixels, uniform);

  float *slot = m->work->slots[operand];
  m->expanded[operand].source = NULL;
  if (!one_channel)
    return (nnk_reals){nnk_read_pixels(m->kernels, &pixels, slot, m->work->scratch), 1};
  pixels.channels = 1;
  const float *values =
      nnk_read_pixels(m->kernels, &pixels, m->work->pixel_values, m->work->scratch);
  m->kernels->spread(slot, values, b->pixels, b->channels);
  return (nnk_reals){slot, 1};
}

static void map_block(mapper *m, const block *b) {
  const nnk_map_plan *plan = m->plan;
  for (int i = 0; i < plan->operand_count; i++) m->values[i] = load_operand(m, i, b);

  int64_t count = b->pixels * b->channels;
  nnk_pixels out = block_pixels(&m->out, b, plan->out);
  bool direct = plan->out.dtype == NNK_F32 &&
                (b->pixels == 1 || out.stride == b->channels * (ptrdiff_t)sizeof(float));
  bool streaming = direct && plan->streaming && count >= NNK_MAP_BLOCK / 4;
  float *result = NULL;
  for (int i = 0; i < plan->instruction_count; i++) {
    const nnk_map_instruction *next = &plan->instructions[i];
    bool last = i == plan->instruction_count - 1;
    result = direct && last && !streaming ? (float *)out.data : m->work->slots[next->slot];
    m->kernels->steps[next->step.op](result, m->values, &next->step, count);
  }
  if (streaming) m->kernels->stream(out.data, result, count * (int64_t)sizeof *result);
  if (!direct) nnk_write_pixels(m->kernels, &out, result, m->work->scratch);
}

// A long line times one value needs no blocks. Returns whether the line is that, and so is done.
static bool stream_product(mapper *m) {
  const nnk_map_plan *plan = m->plan;
  const nnk_expr_step *step = &plan->instructions[0].step;
  if (!plan->streaming || plan->out.dtype != NNK_F32 || plan->instruction_count != 1 ||
      step->op != NNK_X_MUL || m->pixels != 1 || m->channels < NNK_LONG_RUN)
    return false;
  for (int side = 0; side < 2; side++) {
    int run = step->args[side], factor = step->args[1 - side];
    bool constant = factor >= plan->operand_count;
    if (run >= plan->operand_count || !m->operands[run].channel_stride ||
        !nnk_is_activation(plan->operands[run].dtype) ||
        (!constant && m->operands[factor].channel_stride))
      continue;
    if (!constant) load_operand(m, factor, &(block){.pixels = 1, .channels = 1});
    m->kernels->stream_scaled((float *)m->out.data, m->operands[run].data, &plan->operands[run],
                              m->work->slots[factor][0], m->channels);
    return true;
  }
  return false;
}

// A line of one long pixel is taken as many of one vector each, and then the rest.
static bool run_as_chain(const mapper *m) {
  bool is_long = m->pixels == 1;
  // One step alone is quicker in blocks, whose vectors are all full.
  bool masks =
      m->lanes == NNK_MASKED_LANES && 2 * m->channels > m->lanes && m->plan->chain.count > 2;
  bool fills = m->channels % m->lanes == 0 || masks;
  if (!nnk_map_has_chain(m->plan) || !(is_long || fills)) return false;
  nnk_links chain;  // not zeroed
  chain.count = m->plan->chain.count;
  nnk_link *links[NNK_MOST_LINKS + 1];
  for (int i = 0; i <= chain.count; i++) {
    nnk_link *link = links[i] = i < chain.count ? &chain.links[i] : &chain.out;
    *link = i < chain.count ? m->plan->chain.links[i] : (nnk_link){.format = m->plan->out};
    line from = {(unsigned char *)&link->k0};
    if (link->source < NNK_EXPR_MAX_OPERANDS)
      from = i < chain.count ? m->operands[link->source] : m->out;
    if (!from.channel_stride && link->format.dtype != NNK_F32) return false;
    link->data = from.data;
    link->channel_stride = from.channel_stride;
    link->pixel_stride = is_long ? m->lanes * from.channel_stride : from.pixel_stride;
  }
  if (!is_long) {
    m->kernels->chain(&chain, m->pixels, m->channels);
    return true;
  }
  int64_t vectors = m->channels / m->lanes;
  m->kernels->chain(&chain, vectors, m->lanes);
  for (int i = 0; i <= chain.count; i++) links[i]->data += vectors * links[i]->pixel_stride;
  m->kernels->chain(&chain, 1, m->channels % m->lanes);
  return true;
}

// Blocks are whole vectors wherever they can be.
static void map_line(mapper *m) {
  if (stream_product(m) || run_as_chain(m)) return;
  if (m->channels > NNK_MAP_BLOCK / 2) {
    for (block b = {.pixels = 1}; b.c < m->channels; b.c += b.channels) {
      b.channels = nnk_min(m->channels - b.c, NNK_MAP_BLOCK);
      for (b.x = 0; b.x < m->pixels; b.x++) map_block(m, &b);
    }
    return;
  }
  int64_t most = NNK_MAP_BLOCK / m->channels;
  int64_t unit = m->lanes / nnk_min(m->channels & -m->channels, m->lanes);  // a power of two
  if (most > unit) most &= -unit;
  for (block b = {.channels = m->channels}; b.x < m->pixels; b.x += b.pixels) {
    b.pixels = nnk_min(m->pixels - b.x, most);
    map_block(m, &b);
  }
}

// Whether the line's elements are evenly spaced, or all the same one.
static bool is_flat(const line *in, int64_t channels) {
  return in->pixel_stride == channels * in->channel_stride;
}

static line start_line(const nnk_tile *tile, int64_t y) {
  line in = {nnk_tile_at(tile, y, tile->box.x.begin, tile->box.c.begin), tile->pixel_stride,
             tile->channel_stride};
  if (nnk_length(tile->box.x) == 1) in.pixel_stride = tile->row_stride;
  if (nnk_length(tile->box.c) == 1)
    in.channel_stride = in.pixel_stride ? (ptrdiff_t)nnk_dtype_size(tile->format.dtype) : 0;
  return in;
}

static int64_t rows_in_line(const nnk_tile *tile, int64_t y) {
  int64_t width = nnk_length(tile->box.x);
  return width == 1 || tile->row_stride == width * tile->pixel_stride
             ? nnk_rows_before_wrap(tile, y)
             : 1;
}

// Returns how many rows the line has. One that is flat in every tile becomes a single pixel.
static int64_t choose_line(mapper *m, const nnk_tile *operands, const nnk_tile *out, int64_t y) {
  int64_t rows = rows_in_line(out, y);
  m->channels = nnk_length(out->box.c);
  m->out = start_line(out, y);
  bool flat = is_flat(&m->out, m->channels);
  for (int i = 0; i < m->plan->operand_count; i++) {
    rows = nnk_min(rows, rows_in_line(&operands[i], y));
    m->operands[i] = start_line(&operands[i], y);
    flat = flat && is_flat(&m->operands[i], m->channels);
  }
  m->pixels = rows * nnk_length(out->box.x);
  if (flat) {
    m->channels *= m->pixels;
    m->pixels = 1;
  }
  return rows;
}

void nnk_map(const nnk_map_plan *plan, const nnk_tile *operands, const nnk_tile *out,
             void *workspace) {
  mapper m;  // large, so only what will be read is set
  m.plan = plan;
  m.kernels = plan->kernels;
  m.work = workspace;
  m.lanes = plan->kernels->lanes;
  memset(m.expanded, 0, sizeof m.expanded);
  for (int slot = plan->operand_count; slot < plan->slot_count; slot++) {
    int constant = slot - plan->operand_count;
    m.values[slot] = (nnk_reals){m.work->slots[slot], constant >= plan->constant_count};
    if (constant < plan->constant_count) fill_group(&m, slot, plan->constants[constant]);
  }
  for (int64_t y = out->box.y.begin; y < out->box.y.end;) {
    y += choose_line(&m, operands, out, y);
    map_line(&m);
  }
  if (plan->streaming) m.kernels->stream_end();
}
