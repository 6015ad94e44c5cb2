// Every convolution algorithm on every available instruction set, against sums made one product at
// a time. Buffers have their exact sizes, so that a sanitizer sees any access outside them.
// An argument sets the number of random cases.
#include "conv_problems.h"
#include "kernels/conv/algorithm.h"
#include "tiles.h"

enum { MOST_ALGORITHMS = 16 };

static void sum_window(const problem *p, int64_t y, int64_t x, int64_t c, int64_t *integer,
                       double *real, double *peak, double *energy) {
  const nnk_conv *conv = &p->plan.conv;
  const nnk_window *window = &conv->window;
  const nnk_tile *in = &p->in.tile;
  for (int64_t ky = 0; ky < window->kernel[0]; ky++) {
    for (int64_t kx = 0; kx < window->kernel[1]; kx++) {
      int64_t row = y * window->stride[0] - window->pad_begin[0] + ky * window->dilation[0];
      int64_t column = x * window->stride[1] - window->pad_begin[1] + kx * window->dilation[1];
      if (row < in->box.y.begin || row >= in->box.y.end) continue;
      if (column < in->box.x.begin || column >= in->box.x.end) continue;
      for (int64_t i = 0; i < conv->group_inputs; i++) {
        int64_t channel = c / conv->group_outputs * conv->group_inputs + i;
        int64_t term = (i * window->kernel[0] + ky) * window->kernel[1] + kx;
        double product = (stored_at(in, row, column, channel) - p->plan.in.zero_point) *
                         (stored_at(&p->weights.tile, 0, term, c) - p->plan.weights.zero_point);
        *real += product;
        *energy += product * product;
        *peak = fmax(*peak, fabs(stored_at(in, row, column, channel)));
        if (!nnk_conv_is_float(&p->plan)) *integer += (int64_t)product;
      }
    }
  }
}

// 0 in the padding.
static int64_t integer_product(const problem *p, int64_t y, int64_t x, int64_t c, int64_t input,
                               int64_t tap) {
  const nnk_conv *conv = &p->plan.conv;
  const nnk_window *window = &conv->window;
  const nnk_tile *in = &p->in.tile;
  int64_t ky = tap / window->kernel[1], kx = tap % window->kernel[1];
  int64_t row = y * window->stride[0] - window->pad_begin[0] + ky * window->dilation[0];
  int64_t column = x * window->stride[1] - window->pad_begin[1] + kx * window->dilation[1];
  if (row < in->box.y.begin || row >= in->box.y.end) return 0;
  if (column < in->box.x.begin || column >= in->box.x.end) return 0;
  double value = stored_at(in, row, column, c / conv->group_outputs * conv->group_inputs + input);
  double weight =
      stored_at(&p->weights.tile, 0, input * window->kernel[0] * window->kernel[1] + tap, c);
  return (int64_t)((value - p->plan.in.zero_point) * (weight - p->plan.weights.zero_point));
}

static int64_t floored_sum(const problem *p, int64_t y, int64_t x, int64_t c) {
  const nnk_conv *conv = &p->plan.conv;
  int64_t columns = conv->window.kernel[1], unit = INT64_C(1) << conv->floor_bits, total = 0;
  for (int64_t first = 0; first < conv->group_inputs; first += conv->floor_channels) {
    nnk_span inputs = {first, nnk_min(first + conv->floor_channels, conv->group_inputs)};
    int64_t segment = 0;
    for (int64_t tap = 0; tap < conv->window.kernel[0] * columns; tap++) {
      FOR_SPAN(input, inputs) segment += integer_product(p, y, x, c, input, tap);
      if ((tap % columns + 1) % conv->floor_taps != 0 && tap % columns != columns - 1) continue;
      total += nnk_floor_div(segment, unit) * unit;
      segment = 0;
    }
  }
  return total;
}

// Also chooses scales that spread the sums over the output's range, and a little past it.
static void solve(problem *p) {
  int64_t count = nnk_length(p->out.y) * nnk_length(p->out.x) * nnk_length(p->out.c);
  p->integers = allocate(count * 8);
  p->reals = allocate(count * 8);
  p->peaks = memset(allocate(count * 8), 0, count * 8);
  p->energies = memset(allocate(count * 8), 0, count * 8);
  double largest = 1;
  int64_t i = 0;
  FOR_BOX(p->out) {
    p->reals[i] = p->has_bias ? stored_at(&p->bias.tile, 0, 0, c) : 0;
    p->integers[i] = (int64_t)p->reals[i];
    if (p->plan.conv.floor_channels) {
      p->integers[i] += floored_sum(p, y, x, c);
      p->reals[i] = (double)p->integers[i];
    } else {
      sum_window(p, y, x, c, &p->integers[i], &p->reals[i], &p->peaks[i], &p->energies[i]);
    }
    largest = fmax(largest, fabs(p->reals[i++]));
  }
  bool overflows = one_in(6);
  double range = fmax((double)nnk_length(nnk_range_of(p->plan.out.dtype)), 2);
  FOR_BOX(p->scale.tile.box) {
    float scale = (float)(range / largest * (double)draw(200, 900) / 1000);
    // Powers of two make ties, and a huge scale overflows the conversion to an integer.
    if (one_in(4)) scale = overflows ? 1e20F : exp2f(floorf(log2f(scale)));
    *(float *)nnk_tile_at(&p->scale.tile, y, x, c) = scale;
  }
}

// Over the root of the sum of the products' squares. The usual error is about a tenth of this.
#define HALF_ERROR 0.012

static bool is_right(const problem *p, int64_t index, int64_t c, const void *result) {
  const nnk_conv_plan *plan = &p->plan;
  if (plan->out.dtype == NNK_I64) return *(const int64_t *)result == p->integers[index];
  double want = p->reals[index];
  double tolerance = 2e-4 * sqrt((double)nnk_conv_terms(&plan->conv)) + 2e-5 * p->peaks[index];
  if (nnk_conv_uses_halves(plan)) tolerance += HALF_ERROR * sqrt(p->energies[index]);
  if (!nnk_conv_is_float(plan)) {
    tolerance = 0;
    want = (float)p->integers[index] * (float)stored_at(&p->scale.tile, 0, 0, c);
    if (plan->out.dtype != NNK_F32) want = nearbyint(want) + plan->out.zero_point;
  }
  if (isnan(want)) return isnan(*(const float *)result);
  want = fmin(fmax(want, plan->conv.low), plan->conv.high);
  return fabs(nnk_get_real(result, plan->out.dtype, 0) - want) <= tolerance;
}

static nnk_tile part_of(const nnk_tile *tile, nnk_box box) {
  nnk_tile part = *tile;
  part.box = box;
  part.first_slot = (tile->first_slot + box.y.begin - tile->box.y.begin) % tile->slots;
  part.data += (box.x.begin - tile->box.x.begin) * tile->pixel_stride +
               (box.c.begin - tile->box.c.begin) * tile->channel_stride;
  return part;
}

// In two calls, the later channels first.
static void pack_into(const problem *p, void *packed) {
  nnk_box all = p->weights.tile.box;
  int64_t cut = draw(0, all.c.end - 1);
  nnk_span halves[2] = {{cut, all.c.end}, {0, cut}};
  bool scales = !nnk_conv_is_float(&p->plan) && p->plan.out.dtype != NNK_I64;
  for (int i = 0; i < 2 && nnk_length(halves[i]); i++) {
    nnk_tile weights = part_of(&p->weights.tile, (nnk_box){all.y, all.x, halves[i]});
    nnk_tile bias = part_of(&p->bias.tile, (nnk_box){{0, 1}, {0, 1}, halves[i]});
    nnk_tile scale = part_of(&p->scale.tile, bias.box);
    nnk_conv_pack(&p->plan, &weights, p->has_bias ? &bias : NULL, scales ? &scale : NULL, packed);
  }
}

static void *pack(const problem *p) {
  void *packed = memset(allocate(p->plan.packed_bytes), 0, p->plan.packed_bytes);
  pack_into(p, packed);
  return packed;
}

// Runs a corner of the box again, which must change no bit.
static bool is_independent_of_box(const problem *p, const void *packed, const owned_tile *out,
                                  void *workspace) {
  if (nnk_conv_is_float(&p->plan) && p->plan.conv.relaxed) return true;
  void *before = memcpy(allocate(out->bytes), out->memory, out->bytes);
  nnk_box box = p->out;
  box.y.begin = draw(box.y.begin, box.y.end - 1);
  box.x.begin = draw(box.x.begin, box.x.end - 1);
  box.c.begin = draw(box.c.begin, box.c.end - 1);
  nnk_tile corner = part_of(&out->tile, box);
  nnk_conv_run(&p->plan, packed, &p->in.tile, &corner, workspace);
  bool same = memcmp(before, out->memory, out->bytes) == 0;
  free(before);
  return same;
}

// Returns what is wrong, or NULL.
static const char *run(const problem *p, const void *packed) {
  void *workspace = allocate(p->plan.workspace_bytes);  // full of NaN
  owned_tile out = random_tile(p->out, p->plan.out, 0);
  nnk_conv_run(&p->plan, packed, &p->in.tile, &out.tile, workspace);
  const char *fault =
      is_independent_of_box(p, packed, &out, workspace) ? NULL : "depends on the box";
  int64_t index = 0;
  FOR_BOX(p->out) {
    if (!is_right(p, index++, c, nnk_tile_at(&out.tile, y, x, c))) fault = "wrong result";
  }
  restore_tile(&out);
  free(workspace);
  release_tile(&out);
  return fault;
}

// Runs with the weights of a plan that has no bias.
static const char *run_borrowing(problem p) {
  problem lender = p;
  lender.has_bias = false;
  unsigned char *lent = pack(&lender);
  int64_t size = lender.plan.packed_bytes;
  const char *fault = NULL;
  if (nnk_conv_borrow(&p.plan, &lender.plan, -size)) {
    unsigned char *both = allocate(size + p.plan.packed_bytes);
    memcpy(both, lent, size);
    memset(both + size, 0, p.plan.packed_bytes);
    pack_into(&p, both + size);
    fault = run(&p, both + size);
    free(both);
  }
  free(lent);
  return fault;
}

static bool unpacks_exactly(const problem *p, const void *packed) {
  const nnk_tile *weights = &p->weights.tile;
  size_t row = (size_t)nnk_length(weights->box.c) * nnk_dtype_size(weights->format.dtype);
  unsigned char *unpacked = allocate((int64_t)row * nnk_length(weights->box.x));
  nnk_conv_unpack(&p->plan, packed, unpacked);
  bool same = true;
  for (int64_t x = 0; x < weights->box.x.end; x++)
    same &= memcmp(unpacked + (size_t)x * row, nnk_tile_at(weights, 0, x, 0), row) == 0;
  free(unpacked);
  return same;
}

static int runs[NNK_ISA_COUNT][MOST_ALGORITHMS];

static int check(problem p, const char *kind, int number) {
  int faults = !nnk_conv_valid(&p.plan.conv, p.plan.in, p.plan.weights, p.plan.out);
  p.symmetric = one_in(2) && strcmp(kind, "long") != 0;  // those need the largest products
  make_operands(&p);
  solve(&p);
  for (p.plan.isa = 0; p.plan.isa < NNK_ISA_COUNT; p.plan.isa++) {
    for (int i = 0; nnk_isa_available(p.plan.isa) && nnk_conv_algorithms[i]; i++) {
      p.plan.algorithm = nnk_conv_algorithms[i];
      if (p.plan.algorithm->prepare(&p.plan) == NNK_UNSUITED) continue;
      runs[p.plan.isa][i]++;
      p.plan.symmetric = nnk_conv_is_symmetric(&p.weights.tile, p.plan.isa);
      void *packed = pack(&p);
      const char *fault = run(&p, packed);
      if (nnk_conv_can_unpack(&p.plan) && !unpacks_exactly(&p, packed)) fault = "unpacks wrongly";
      free(packed);
      if (!fault && number % 3 == 0) fault = run_borrowing(p);
      if (!fault) continue;
      printf("%s case %d, %s on %s: %s\n", kind, number, nnk_conv_algorithm_name(&p.plan),
             nnk_isa_name(p.plan.isa), fault);
      faults++;
    }
  }
  owned_tile *owned[] = {&p.in, &p.weights, &p.bias, &p.scale};
  for (size_t i = 0; i < NNK_COUNT(owned); i++) release_tile(owned[i]);
  free(p.integers);
  free(p.reals);
  free(p.peaks);
  free(p.energies);
  return faults;
}

// The largest sums, on each side of every length at which an algorithm must cut or widen them.
static int check_long_sums(void) {
  static const struct {
    nnk_dtype in, weights;
    int64_t kernel, channels;
  } SUMS[] = {{NNK_U8, NNK_I8, 3, 226},   {NNK_U8, NNK_I8, 3, 227},    {NNK_U8, NNK_I8, 3, 228},
              {NNK_U8, NNK_I8, 3, 3640},  {NNK_U8, NNK_I8, 3, 3641},   {NNK_U8, NNK_I8, 1, 65793},
              {NNK_U8, NNK_I8, 1, 65794}, {NNK_U8, NNK_I8, 1, 140000}, {NNK_I16, NNK_I8, 1, 511},
              {NNK_I16, NNK_I8, 1, 512},  {NNK_I16, NNK_U8, 3, 70},    {NNK_U8, NNK_I16, 1, 1030},
              {NNK_I16, NNK_I16, 1, 600}, {NNK_F32, NNK_F32, 1, 9000}};
  int faults = 0;
  for (int i = 0; i < 2 * (int)NNK_COUNT(SUMS); i++) {
    int64_t side = SUMS[i / 2].kernel;
    problem p = {.out = {{0, 1}, {0, 2}, {0, 2}}, .inputs_are = i % 2 ? LEAST : GREATEST};
    p.weights_are = LEAST;
    p.plan = (nnk_conv_plan){
        {{{side, side}, {1, 1}, {1, 1}}, 1, SUMS[i / 2].channels, 2, -INFINITY, INFINITY},
        nnk_plain_format(SUMS[i / 2].in),
        nnk_plain_format(SUMS[i / 2].weights),
        nnk_plain_format(NNK_F32),
        .rows = 1,
        .columns = 2};
    if (p.plan.in.dtype == NNK_U8 && i % 2) p.plan.in.zero_point = 255;
    faults += check(p, "long", i);
  }
  return faults;
}

// So many weights on so small a map that Winograd's are transformed in each run.
static int check_many_weights(void) {
  problem p = {.out = {{0, 2}, {0, 5}, {20, 170}}, .has_bias = true};
  nnk_format real = nnk_plain_format(NNK_F32);
  p.plan =
      (nnk_conv_plan){{{{3, 3}, {1, 1}, {1, 1}}, 1, 201, 170, -INFINITY, INFINITY, .relaxed = 1},
                      real,
                      real,
                      real,
                      .rows = 2,
                      .columns = 5};
  int faults = check(p, "many weights", 1);
  p.plan.algorithm = &nnk_conv_winograd_4;
  p.plan.algorithm->prepare(&p.plan);
  return faults + (p.plan.packed_bytes > 5 * 9 * 201 * 170);
}

// The largest floored sums, either side of the length at which they outgrow 32 bits.
static int check_long_floored_sums(void) {
  static const int64_t CHANNELS[] = {4095, 4096, 4113, 9000};
  int faults = 0;
  for (int i = 0; i < 2 * (int)NNK_COUNT(CHANNELS); i++) {
    problem p = {.out = {{0, 1}, {0, 2}, {0, 2}}, .inputs_are = GREATEST, .weight_limit = 2048};
    p.weights_are = i % 2 ? LEAST : GREATEST;
    p.plan = (nnk_conv_plan){{{{1, 1}, {1, 1}, {1, 1}},
                              1,
                              CHANNELS[i / 2],
                              2,
                              -INFINITY,
                              INFINITY,
                              .floor_channels = 24,
                              .floor_taps = 4,
                              .floor_bits = 4},
                             nnk_plain_format(NNK_U8),
                             nnk_plain_format(NNK_I16),
                             nnk_plain_format(NNK_F32),
                             .rows = 1,
                             .columns = 2};
    faults += check(p, "long floored", i);
  }
  return faults;
}

// Operands beyond the promised ranges may wrap, but alike on every instruction set and algorithm.
static int check_floored_overflow(int number) {
  problem p = floored_problem();
  p.input_limit = p.weight_limit = 0;
  make_operands(&p);
  owned_tile out = random_tile(p.out, p.plan.out, 0);
  void *first = NULL;
  int faults = 0;
  FOR_EACH_ISA(isa) {
    for (int i = 0; nnk_conv_algorithms[i]; i++) {
      p.plan.isa = isa;
      p.plan.algorithm = nnk_conv_algorithms[i];
      if (p.plan.algorithm->prepare(&p.plan) == NNK_UNSUITED) continue;
      void *packed = pack(&p), *workspace = allocate(p.plan.workspace_bytes);
      nnk_conv_run(&p.plan, packed, &p.in.tile, &out.tile, workspace);
      if (!first) first = memcpy(allocate(out.bytes), out.memory, out.bytes);
      faults += memcmp(first, out.memory, out.bytes) != 0;
      restore_tile(&out);
      free(packed);
      free(workspace);
    }
  }
  if (faults) printf("overflowing case %d: the results differ\n", number);
  owned_tile *owned[] = {&p.in, &p.weights, &p.bias, &p.scale, &out};
  for (size_t i = 0; i < NNK_COUNT(owned); i++) release_tile(owned[i]);
  free(first);
  return faults;
}

static void check_floors_are_validated(void) {
  static const struct {
    int64_t channels, bits, taps;
    bool valid;
  } FLOORS[] = {{24, 4, 4, true},         {682, 16, 4, true},  {683, 4, 4, false},
                {2048, 4, 1, true},       {2049, 4, 1, false}, {-1, 4, 4, false},
                {INT64_MAX, 4, 4, false}, {24, -1, 4, false},  {24, 17, 4, false},
                {24, 4, 0, false}};
  nnk_format words = nnk_plain_format(NNK_I16), reals = nnk_plain_format(NNK_F32);
  nnk_conv conv = {{{3, 3}, {1, 1}, {1, 1}}, 1, 3000, 8, -INFINITY, INFINITY};
  for (size_t i = 0; i < NNK_COUNT(FLOORS); i++) {
    conv.floor_channels = FLOORS[i].channels;
    conv.floor_bits = FLOORS[i].bits;
    conv.floor_taps = FLOORS[i].taps;
    REQUIRE(nnk_conv_valid(&conv, words, words, reals) == FLOORS[i].valid, "floors %zu", i);
    REQUIRE(!nnk_conv_valid(&conv, reals, reals, reals), "floored floats");
    REQUIRE(!nnk_conv_valid(&conv, words, words, nnk_plain_format(NNK_I64)),
            "floored partial sums");
  }
}

int main(int argc, char **argv) {
  int cases = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 600;
  check_floors_are_validated();
  int faults = check_long_sums() + check_many_weights() + check_long_floored_sums();
  for (int i = 0; i < cases; i++) {
    random_state = (uint64_t)i * 0x9e3779b97f4a7c15U;
    faults += check(random_problem(), "random", i);
    faults += check(separable_problem(i), "separable", i);
    if (i % 4 == 2) faults += check(halves_problem(), "float16", i);
    if (i % 4 == 0) faults += check(matched_problem(i / 4), "matched", i);
    if (i % 2 == 0) faults += check(floored_problem(), "floored", i);
    if (i % 8 == 3) faults += check_floored_overflow(i);
    if (i % 2 == 1) faults += check(strip_problem(i / 2), "strips", i);
    if (i % 4 == 0) faults += check(narrow_problem(i / 4), "narrow", i);
    if (i % 4 == 1) faults += check(sliding_problem(i / 4), "sliding", i);
  }
  for (nnk_isa isa = 0; isa < NNK_ISA_COUNT; isa++) {
    for (int i = 0; nnk_isa_available(isa) && nnk_conv_algorithms[i]; i++) {
      printf("%s, %s: %d cases\n", nnk_isa_name(isa), nnk_conv_algorithms[i]->name, runs[isa][i]);
      bool lacks = (nnk_conv_algorithms[i] == &nnk_conv_inner && isa == NNK_ISA_SCALAR) ||
                   (nnk_conv_algorithms[i] == &nnk_conv_narrow && isa != NNK_ISA_AVX512) ||
                   (nnk_conv_algorithms[i] == &nnk_conv_halves && !nnk_isa_has_halves(isa));
      faults += !runs[isa][i] && !lacks;
    }
  }
  return faults != 0;
}
