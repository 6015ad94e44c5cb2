// Random convolutions and their operands, for test_conv.c: of any shape, and of the shapes that
// each algorithm and path takes.
#pragma once

#include "kernels/conv/algorithm.h"
#include "tiles.h"

static bool one_in(int64_t count) { return draw(1, count) == 1; }

typedef enum values { ANY, ENDS, LEAST, GREATEST } values;

static owned_tile tile_of(nnk_box box, nnk_format format, values kind) {
  owned_tile owned = random_tile(box, format, 0);
  if (kind == ANY || format.dtype == NNK_F32) return owned;
  FOR_BOX(box) {
    bool least = kind == LEAST || (kind == ENDS && one_in(2));
    nnk_set_integer(nnk_tile_at(&owned.tile, y, x, c), format.dtype, 0,
                    least ? least_of(format.dtype) : greatest_of(format.dtype));
  }
  return owned;
}

typedef struct problem {
  nnk_conv_plan plan;
  nnk_box out;
  values inputs_are, weights_are;
  int64_t input_limit, weight_limit;  // on the magnitude of an NNK_I16, or 0
  bool has_bias, symmetric;
  owned_tile in, weights, bias, scale;
  int64_t *integers;      // the exact sums, in the order of FOR_BOX
  double *reals, *peaks;  // and the largest input in each window
  double *energies;       // and the sum of the squares of its products
} problem;

static nnk_format weights_format(nnk_dtype dtype) {
  return dtype == NNK_U8 || one_in(dtype == NNK_I8 ? 8 : 2) ? random_format(dtype)
                                                            : nnk_plain_format(dtype);
}

static void choose_formats(nnk_conv_plan *plan) {
  plan->in = plan->weights = plan->out = nnk_plain_format(NNK_F32);
  plan->conv.relaxed = draw(0, NNK_RELAXED_TO_HALVES);
  if (!one_in(3)) {
    plan->in = random_format(one_in(4) ? NNK_I16 : NNK_U8);
    plan->weights = weights_format(!one_in(4) ? NNK_I8 : one_in(2) ? NNK_U8 : NNK_I16);
    plan->out = one_in(6) ? nnk_plain_format(NNK_I64)
                          : random_format(ONE_OF(NNK_U8, NNK_U8, NNK_U8, NNK_F32, NNK_I16));
    plan->largest_bias = INT64_C(1) << (one_in(8) ? draw(28, 40) : 12);
  }
  nnk_span range = nnk_range_of(plan->out.dtype);
  bool clamps = one_in(2);
  if (nnk_length(range)) {
    plan->conv.low = (double)(range.begin + (clamps ? draw(0, 100) : 0));
    plan->conv.high = (double)(range.end - 1 - (clamps ? draw(0, 100) : 0));
  } else {
    plan->conv.low = clamps ? -0.75 : -INFINITY;
    plan->conv.high = clamps && one_in(2) ? 1.5 : INFINITY;
  }
}

static void choose_shape(nnk_conv *conv) {
  int64_t family = draw(0, 3);  // 1x1, 3x3, depthwise, anything
  bool plain_3x3 = family == 1 || (family == 2 && one_in(2));
  for (int axis = 0; axis < 2; axis++) {
    nnk_window *window = &conv->window;
    window->kernel[axis] = family == 0 ? 1 : plain_3x3 ? 3 : draw(1, 5);
    window->stride[axis] = !plain_3x3 && one_in(3) ? draw(2, 4) : 1;
    window->dilation[axis] =
        (family == 1 || !plain_3x3) && one_in(3) ? draw(2, one_in(4) ? 40 : 4) : 1;
    window->pad_begin[axis] = family == 0 && !one_in(4) ? 0 : draw(-1, 3);
  }
  conv->groups = family == 2                ? draw(1, one_in(4) ? 7 : 80)
                 : family != 1 && one_in(3) ? draw(2, 3)
                                            : 1;
  int64_t most = family == 3 ? 20 : 70;
  conv->group_inputs = family == 2 ? 1 : one_in(4) ? 8 * draw(1, 4) : draw(1, most);
  conv->group_outputs = family == 2 ? 1 : one_in(4) ? 8 * draw(1, 5) : draw(1, most);
  if (family != 2 && one_in(4)) conv->group_outputs = draw(1, 4);
}

static problem random_problem(void) {
  problem p = {.has_bias = !one_in(4), .inputs_are = one_in(4), .weights_are = one_in(4)};
  choose_shape(&p.plan.conv);
  choose_formats(&p.plan);
  int64_t channels = p.plan.conv.groups * p.plan.conv.group_outputs;
  bool wide = one_in(p.plan.conv.group_inputs == 1 ? 2 : 4);
  p.out = (nnk_box){
      random_span(draw(1, wide ? 5 : 9)), random_span(draw(1, wide ? 110 : 14)), {0, channels}};
  if (one_in(3)) p.out.c.begin = draw(0, channels - 1);
  if (one_in(3)) p.out.c.end = draw(p.out.c.begin + 1, channels);
  p.plan.rows = one_in(4) ? draw(1, 20) : nnk_length(p.out.y);
  p.plan.columns = one_in(4) ? draw(1, 200) : nnk_length(p.out.x);
  return p;
}

// A layer that the sweep or the depthwise blocks take, at every width in turn.
static problem separable_problem(int number) {
  int64_t side = number % 2 ? 3 : 1, channels = one_in(3) ? draw(1, 7) : draw(8, 72);
  problem p = {.has_bias = true};
  p.plan.conv =
      side == 3 ? (nnk_conv){.groups = channels, .group_inputs = 1, .group_outputs = 1}
                : (nnk_conv){.groups = 1, .group_inputs = draw(1, 40), .group_outputs = channels};
  p.plan.conv.window = (nnk_window){{side, side}, {1, 1}, {1, 1}, {side / 2, side / 2}};
  do choose_formats(&p.plan);
  while (p.plan.in.dtype == NNK_I16 || p.plan.out.dtype == NNK_I16 || p.plan.out.dtype == NNK_I64 ||
         p.plan.largest_bias > INT16_MAX);
  p.out = (nnk_box){random_span(draw(2, 5)), random_span(8 + number / 2 % 75), {0, channels}};
  p.plan.rows = nnk_length(p.out.y);
  p.plan.columns = nnk_length(p.out.x);
  return p;
}

// A depthwise layer of floats that strips take, at every width in turn.
static problem strip_problem(int number) {
  int64_t taps = ONE_OF(3, 3, 5, 7, draw(1, 18)), dilation = ONE_OF(1, 1, 2, 3),
          channels = draw(4, 40);
  nnk_format real = nnk_plain_format(NNK_F32);
  problem p = {.has_bias = true, .plan = {.in = real, .weights = real, .out = real}};
  p.plan.conv = (nnk_conv){{{ONE_OF(1, 9, nnk_min(taps, 5)), taps},
                            {draw(1, 2), dilation == 1 ? draw(1, 2) : 1},
                            {dilation, dilation},
                            {draw(0, 3), draw(0, taps / 2 * dilation)}},
                           channels,
                           1,
                           1,
                           one_in(2) ? 0 : -INFINITY,
                           INFINITY};
  p.out = (nnk_box){
      random_span(one_in(8) ? 18 : draw(1, 4)), random_span(4 + number % 38), {0, channels}};
  p.plan.rows = nnk_length(p.out.y);
  p.plan.columns = nnk_length(p.out.x);
  return p;
}

// A layer whose groups share vectors, at every width in turn.
static problem narrow_problem(int number) {
  int64_t group = ONE_OF(2, 4, 8), groups = draw(2, 9);
  problem p = strip_problem(number);
  p.plan.conv.groups = groups;
  p.plan.conv.group_inputs = p.plan.conv.group_outputs = group;
  if (number % 2) {
    do choose_formats(&p.plan);
    while (p.plan.in.dtype != NNK_U8 || p.plan.weights.dtype != NNK_I8 ||
           p.plan.weights.zero_point || p.plan.out.dtype == NNK_I64 ||
           p.plan.largest_bias > INT16_MAX);
  }
  p.plan.conv.window.kernel[1] = 3;
  p.plan.conv.window.dilation[1] = 1;
  p.plan.conv.window.pad_begin[1] = ONE_OF(0, 1, 1, 1, 3);
  p.out.c = (nnk_span){one_in(3) ? draw(0, group) : 0,
                       groups * group - (one_in(3) ? draw(0, group - 1) : 0)};
  return p;
}

// An integer layer that slides take, at every width in turn.
static problem sliding_problem(int number) {
  problem p = {.has_bias = true};
  p.plan.conv = (nnk_conv){{{ONE_OF(1, 3, 3, 3, 7), 3},
                            {ONE_OF(1, 1, 2), 1},
                            {ONE_OF(1, 1, 2), 1},
                            {draw(0, 2), draw(0, 2)}},
                           .groups = ONE_OF(1, 1, 2),
                           .group_inputs = 4 * draw(1, 3),
                           .group_outputs = ONE_OF(16, 32, draw(5, 50))};
  do choose_formats(&p.plan);
  while (p.plan.in.dtype == NNK_F32 || p.plan.out.dtype == NNK_I64 ||
         p.plan.largest_bias > INT16_MAX);
  p.out = (nnk_box){random_span(draw(1, 6)),
                    random_span(8 + number % 75),
                    {0, p.plan.conv.groups * p.plan.conv.group_outputs}};
  p.plan.rows = ONE_OF(1, 4, 20);
  p.plan.columns = 64;
  return p;
}

// A 1x1 layer of bytes, whose products saturate in any pair of weights that is too large. Weights
// at the ends of their range pair off badly, and the greatest not at all.
static problem matched_problem(int number) {
  problem p = {.has_bias = true, .inputs_are = number % 2 ? ENDS : GREATEST};
  p.weights_are = ONE_OF(ANY, ANY, ANY, ENDS, LEAST, GREATEST);
  p.plan = (nnk_conv_plan){.conv = {{{1, 1}, {1, draw(1, 2)}, {1, 1}},
                                    draw(1, 2),
                                    draw(16, 70),
                                    draw(1, 40),
                                    -INFINITY,
                                    INFINITY},
                           .in = random_format(NNK_U8),
                           .weights = nnk_plain_format(NNK_I8),
                           .out = nnk_plain_format(NNK_F32),
                           .rows = 8,
                           .columns = 64};
  p.out = (nnk_box){random_span(draw(1, 3)),
                    random_span(one_in(20) ? draw(140, 700) : draw(8, 20)),
                    {0, p.plan.conv.groups * p.plan.conv.group_outputs}};
  return p;
}

// Any shape that may multiply in float16.
static problem halves_problem(void) {
  for (;;) {
    problem p = random_problem();
    if (nnk_conv_allows_halves(&p.plan.conv, p.plan.in)) return p;
  }
}

// Any shape, floored. The operands have the ranges that are promised to be exact.
static problem floored_problem(void) {
  problem p = random_problem();
  nnk_conv_plan *plan = &p.plan;
  bool bytes = one_in(2);
  plan->in = bytes ? random_format(NNK_U8) : nnk_plain_format(NNK_I16);
  plan->weights = nnk_plain_format(one_in(8) ? NNK_I8 : NNK_I16);
  plan->out = nnk_plain_format(NNK_F32);
  plan->largest_bias = INT64_C(1) << (one_in(6) ? 40 : 12);
  plan->conv.low = one_in(4) ? -0.75 : -INFINITY;
  plan->conv.high = INFINITY;
  plan->conv.floor_channels = ONE_OF(24, 24, 24, 1, 5, 100);
  plan->conv.floor_bits = ONE_OF(4, 4, 4, 0, 9, 16);
  plan->conv.floor_taps = ONE_OF(1, 2, 4, 4, 100);
  p.input_limit = 2047;
  p.weight_limit = bytes ? 2048 : 255;
  if (!bytes && one_in(3)) {
    plan->in.zero_point = (int32_t)draw(-1000, 1000);
    p.input_limit = 1000;
  }
  return p;
}

// Brings an NNK_I16 tile's values within +-limit, keeping those at the ends of the range there.
static void limit_values(const nnk_tile *tile, int64_t limit) {
  if (!limit || tile->format.dtype != NNK_I16) return;
  FOR_BOX(tile->box) {
    int16_t *value = nnk_tile_at(tile, y, x, c);
    *value = (int16_t)nnk_clamp(*value * limit / INT16_MAX, -limit, limit);
  }
}

// Turns byte weights of -128 into -127, as most quantizers leave them.
static void make_symmetric(const nnk_tile *tile) {
  if (nnk_dtype_size(tile->format.dtype) != 1) return;
  FOR_BOX(tile->box) {
    if (stored_at(tile, y, x, c) - tile->format.zero_point == INT8_MIN)
      nnk_set_integer(nnk_tile_at(tile, y, x, c), tile->format.dtype, 0,
                      tile->format.zero_point - INT8_MAX);
  }
}

// What the outputs read along an axis, with some of it left as padding.
static nnk_span input_span(const nnk_window *window, int axis, nnk_span out, bool pads) {
  int64_t begin = out.begin * window->stride[axis] - window->pad_begin[axis];
  int64_t end = begin + (nnk_length(out) - 1) * window->stride[axis] +
                (window->kernel[axis] - 1) * window->dilation[axis] + 1;
  if (pads) begin += draw(0, 2);
  return (nnk_span){begin, nnk_max(begin, pads ? end - draw(0, 2) : end)};
}

static void make_operands(problem *p) {
  const nnk_conv_plan *plan = &p->plan;
  const nnk_conv *conv = &plan->conv;
  bool pads = p->inputs_are < LEAST && one_in(2);
  nnk_box in = {input_span(&conv->window, 0, p->out.y, pads),
                input_span(&conv->window, 1, p->out.x, pads),
                {p->out.c.begin / conv->group_outputs * conv->group_inputs,
                 nnk_ceil_div(p->out.c.end, conv->group_outputs) * conv->group_inputs}};
  p->in = tile_of(in, plan->in, p->inputs_are);
  nnk_span channels = {0, conv->groups * conv->group_outputs};
  p->weights = tile_of((nnk_box){{0, 1}, {0, nnk_conv_terms(conv)}, channels}, plan->weights,
                       p->weights_are);
  if (p->symmetric) make_symmetric(&p->weights.tile);
  limit_values(&p->in.tile, p->input_limit);
  limit_values(&p->weights.tile, p->weight_limit);
  nnk_box pixel = {{0, 1}, {0, 1}, channels};
  p->scale = random_tile(pixel, nnk_plain_format(NNK_F32), 0);
  nnk_dtype integer = plan->largest_bias > INT32_MAX ? NNK_I64 : NNK_I32;
  p->bias = random_tile(pixel, nnk_plain_format(nnk_conv_is_float(plan) ? NNK_F32 : integer), 0);
  if (!nnk_conv_is_float(plan)) {
    FOR_BOX(pixel) {
      nnk_set_integer(nnk_tile_at(&p->bias.tile, y, x, c), integer, 0,
                      plan->largest_bias * draw(-999, 999) / 999);
    }
  } else if (nnk_length(in.y) && nnk_length(in.x) && one_in(2)) {
    // It must reach the outputs that read it, through their clamp, and no others.
    *(float *)nnk_tile_at(&p->in.tile, draw(in.y.begin, in.y.end - 1),
                          draw(in.x.begin, in.x.end - 1), draw(in.c.begin, in.c.end - 1)) =
        (const float[]){NAN, 1e4F, -1e6F, 1e30F}[draw(0, 3)];
  }
}
