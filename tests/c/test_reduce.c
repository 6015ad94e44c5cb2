// Random reductions, cut at random, against two passes in double.
#include "kernels/reduce.h"
#include "tiles.h"

static double plain_reduce(int64_t kind, const nnk_tile *in, nnk_box box) {
  double sum = 0, count = 0, max = -INFINITY, min = INFINITY, product = 1, squares = 0;
  double zero_point = in->format.zero_point, scale = in->format.scale;
  FOR_BOX(box) {
    double value = stored_at(in, y, x, c) - zero_point;
    if (isnan(value)) return NAN;
    sum += value;
    count++;
    max = value > max ? value : max;
    min = value < min ? value : min;
    product *= value * scale;
  }
  FOR_BOX(box) {
    double distance = stored_at(in, y, x, c) - zero_point - sum / count;
    squares += distance * distance;
  }
  const double results[] = {
      sum * scale, sum * scale / count, max * scale, min * scale, squares / count * scale * scale,
      product};
  return results[kind];
}

static void check_result(int trial, double got, double want, nnk_format format) {
  want = to_stored((float)want, format);
  double slack = format.dtype == NNK_F32 ? fabs(want) * 0x1p-23 + 1e-11 : 0;
  REQUIRE(same_real(got, want) || fabs(got - want) <= slack, "trial %d: %.9g, not %.9g", trial, got,
          want);
}

static nnk_reduce make_reduce(int64_t kind, int64_t count, nnk_format format) {
  nnk_reduce reduce = {kind,
                       count,
                       {ONE_OF(1, 16, INT64_MAX), ONE_OF(3, 16, INT64_MAX)},
                       format.dtype,
                       format.zero_point,
                       format.scale};
  REQUIRE(nnk_reduce_valid(&reduce), "a valid reduction is refused");
  return reduce;
}

static nnk_tile column_of(const nnk_tile *tile, nnk_span x) {
  nnk_tile part = *tile;
  part.data += (x.begin - tile->box.x.begin) * tile->pixel_stride;
  part.box.x = x;
  return part;
}

// The left and right parts of the image go to two columns of sums.
static void check_over_pixels(int trial, int64_t kind, const nnk_tile *in, void *workspace) {
  nnk_box box = in->box;
  nnk_reduce reduce = make_reduce(kind, nnk_length(box.y) * nnk_length(box.x), in->format);
  nnk_box sums_box = {{0, kind == NNK_REDUCE_VARIANCE ? 2 : 1}, {0, 2}, box.c};
  owned_tile sums =
      random_tile(sums_box, nnk_plain_format(in->format.dtype == NNK_F32 ? NNK_F64 : NNK_I64), 0);
  owned_tile out = random_tile((nnk_box){{0, 1}, {0, 1}, box.c}, random_activation(), 0);
  int64_t cuts[] = {box.x.begin, box.x.begin + draw(0, nnk_length(box.x) / 4), box.x.end};
  FOR_EACH_ISA(isa) {
    for (int64_t i = 0; i < 2; i++) {
      nnk_tile part = column_of(in, (nnk_span){cuts[i], cuts[i + 1]}),
               sum = column_of(&sums.tile, (nnk_span){i, i + 1});
      nnk_reduce_begin(&reduce, &sum);
      if (cuts[i] < cuts[i + 1]) nnk_reduce_accumulate(&reduce, isa, &part, &sum, workspace);
    }
    nnk_reduce_finish(&reduce, &sums.tile, &out.tile);
    FOR_SPAN(c, box.c) {
      check_result(trial, stored_at(&out.tile, 0, 0, c),
                   plain_reduce(kind, in, (nnk_box){box.y, box.x, {c, c + 1}}), out.tile.format);
    }
    restore_tile(&out);
    restore_tile(&sums);
  }
  release_tile(&sums);
  release_tile(&out);
}

static void check_over_channels(int trial, int64_t kind, const nnk_tile *in, void *workspace) {
  nnk_reduce reduce = make_reduce(kind, nnk_length(in->box.c), in->format);
  owned_tile out = random_tile((nnk_box){in->box.y, in->box.x, {0, 1}}, random_activation(), 0);
  FOR_EACH_ISA(isa) {
    nnk_reduce_channels(&reduce, isa, in, &out.tile, workspace);
    FOR_BOX(out.tile.box) {
      check_result(trial, stored_at(&out.tile, y, x, c),
                   plain_reduce(kind, in, (nnk_box){{y, y + 1}, {x, x + 1}, in->box.c}),
                   out.tile.format);
    }
    restore_tile(&out);
  }
  release_tile(&out);
}

static void check_random_reduce(int trial, void *workspace) {
  int64_t kind = draw(NNK_REDUCE_SUM, NNK_REDUCE_PRODUCT), channels = random_channels();
  int64_t columns = draw(1, ONE_OF(1, 50, 700) / channels + 5),
          rows = ONE_OF(1, 2, 3, channels < 33 ? 18 : 1);
  if (kind == NNK_REDUCE_PRODUCT) {  // few enough terms not to overflow
    channels = nnk_min(channels, 20);
    columns = nnk_min(columns, 3);
  }
  owned_tile in =
      random_tile((nnk_box){random_span(rows), random_span(columns), random_span(channels)},
                  random_activation(), 0);
  if (in.tile.format.dtype == NNK_F32 && draw(0, 2) == 0)
    ((float *)in.memory)[draw(0, (int64_t)in.bytes / 4 - 1)] = NAN;
  check_over_pixels(trial, kind, &in.tile, workspace);
  check_over_channels(trial, kind, &in.tile, workspace);
  release_tile(&in);
}

static void check_sums_past_32_bits(void *workspace) {
  int16_t value = INT16_MIN;
  int64_t sums[2];
  nnk_tile in = {(unsigned char *)&value,  {{0, 2}, {0, 70000}, {0, 1}}, 0, 2, 0, 0, 2,
                 nnk_plain_format(NNK_I16)};
  nnk_tile out = {(unsigned char *)sums,    {{0, 2}, {0, 1}, {0, 1}}, 0, 2, 8, 8, 8,
                  nnk_plain_format(NNK_I64)};
  FOR_EACH_ISA(isa) {
    for (int squared = 0; squared < 2; squared++) {
      nnk_reduce reduce = {squared ? NNK_REDUCE_VARIANCE : NNK_REDUCE_SUM,
                           140000,
                           {INT64_MAX, INT64_MAX},
                           NNK_I16,
                           0,
                           1};
      nnk_reduce_begin(&reduce, &out);
      nnk_reduce_accumulate(&reduce, isa, &in, &out, workspace);
      REQUIRE(sums[squared] == INT64_C(140000) * value * (squared ? value : 1), "on %s",
              nnk_isa_name(isa));
    }
  }
}

static void check_partial_sums_are_requantized(void *workspace) {
  int64_t partial[2][4] = {{INT64_C(1) << 40, 3, 900, -900}, {-(INT64_C(1) << 40), 3, 0, 0}},
          sums[4];
  int32_t bias[4] = {5, 1, 0, 0};
  float scale[4] = {0.5F, 0.5F, 1, 1};
  uint8_t got[4];
  nnk_box pixel = {{0, 1}, {0, 1}, {0, 4}};
  nnk_tile in = {(unsigned char *)partial, {{0, 1}, {0, 2}, {0, 4}}, 0, 1, 0, 32, 8,
                 nnk_plain_format(NNK_I64)};
  nnk_tile total = {(unsigned char *)sums, pixel, 0, 1, 0, 0, 8, in.format};
  nnk_reduce reduce = {NNK_REDUCE_SUM, 2, {1, 2}, NNK_I64, 0, 1, 7, 200};
  nnk_reduce_begin(&reduce, &total);
  nnk_reduce_accumulate(&reduce, NNK_ISA_SCALAR, &in, &total, workspace);
  nnk_reduce_requantize(
      &reduce, &total,
      &(nnk_tile){(unsigned char *)bias, pixel, 0, 1, 0, 0, 4, nnk_plain_format(NNK_I32)},
      &(nnk_tile){(unsigned char *)scale, pixel, 0, 1, 0, 0, 4, nnk_plain_format(NNK_F32)},
      &(nnk_tile){got, pixel, 0, 1, 0, 0, 1, {NNK_U8, 11, 3}});
  REQUIRE(!memcmp(got, (uint8_t[]){13, 15, 200, 7}, 4), "%d %d %d %d", got[0], got[1], got[2],
          got[3]);
}

int main(void) {
  void *workspace = allocate(nnk_reduce_workspace_bytes());
  for (int trial = 0; trial < 800; trial++) check_random_reduce(trial, workspace);
  check_sums_past_32_bits(workspace);
  check_partial_sums_are_requantized(workspace);
  free(workspace);
  return 0;
}
