#include "kernels/conv/patch.h"

#include <string.h>

nnk_patch_axis nnk_axis_of(const nnk_window *window, int axis, int64_t outputs) {
  nnk_patch_axis shared = {.taps = window->kernel[axis],
                           .stride = window->stride[axis],
                           .dilation = window->dilation[axis],
                           .pad = window->pad_begin[axis],
                           .outputs = outputs};
  nnk_patch_axis separate = shared;
  separate.segments = shared.taps;
  separate.length = separate.tap_pitch = outputs;
  separate.spacing = shared.stride;
  separate.pitch = 1;
  if (shared.taps == 1) return separate;

  shared.segments = 1;
  shared.spacing = nnk_gcd(shared.stride, shared.dilation);
  shared.pitch = shared.stride / shared.spacing;
  shared.tap_pitch = shared.dilation / shared.spacing;
  shared.length = (outputs - 1) * shared.pitch + (shared.taps - 1) * shared.tap_pitch + 1;
  // Without dilation the taps stay side by side, which direct.c relies on.
  return shared.dilation == 1 || shared.length <= outputs * shared.taps ? shared : separate;
}

nnk_patch nnk_fit_patch(const nnk_window *window, int64_t usual_rows, int64_t usual_columns,
                        int64_t pixel_bytes, int64_t pixels, int64_t bytes) {
  // Rows that share input are worth packing together.
  bool overlap = window->dilation[0] == 1 && window->kernel[0] > window->stride[0];
  int64_t least_rows =
      overlap ? nnk_clamp(usual_rows, 1,
                          window->stride[0] == 1 ? NNK_PATCH_ROWS : NNK_PATCH_STRIDED_ROWS)
              : 1;
  for (;;
       pixels = pixels > NNK_PATCH_UNIT ? nnk_round_up(pixels / 2, NNK_PATCH_UNIT) : pixels / 2) {
    int64_t columns = nnk_clamp(usual_columns, 1, nnk_max(pixels / least_rows, 1));
    int64_t rows = nnk_clamp(usual_rows, 1, pixels / columns);
    nnk_patch patch = {nnk_axis_of(window, 0, rows), nnk_axis_of(window, 1, columns), pixel_bytes};
    if (pixels == 1 || nnk_patch_bytes(&patch) <= bytes) return patch;
  }
}

static bool reads_within(const nnk_patch_axis *axis, nnk_span outputs, nnk_span inputs) {
  return nnk_patch_source(axis, outputs.begin, 0) >= inputs.begin &&
         nnk_patch_source(axis, outputs.end - 1, axis->taps - 1) < inputs.end;
}

bool nnk_patch_is_inside(const nnk_patch *patch, const nnk_tile *in, const nnk_box *box) {
  return reads_within(&patch->y, box->y, in->box.y) && reads_within(&patch->x, box->x, in->box.x);
}

const unsigned char *nnk_make_blank(nnk_format format, int64_t channels, void *to) {
  if (format.dtype != NNK_I16) {
    int byte = format.dtype == NNK_U8 ? format.zero_point : 0;
    return memset(to, byte, (size_t)channels * nnk_dtype_size(format.dtype));
  }
  for (int64_t c = 0; c < channels; c++) ((int16_t *)to)[c] = (int16_t)format.zero_point;
  return to;
}

static int64_t used_length(const nnk_patch_axis *axis, nnk_span outputs) {
  return axis->length - (axis->outputs - nnk_length(outputs)) * axis->pitch;
}

// One segment of the x axis.
typedef struct line {
  int64_t first, spacing, length;
  nnk_span inside;  // the positions that are not padding
} line;

static line line_of(const nnk_patch_axis *axis, int64_t segment, nnk_span outputs,
                    nnk_span inputs) {
  line result = {nnk_patch_source(axis, outputs.begin, segment), axis->spacing,
                 used_length(axis, outputs)};
  result.inside = nnk_positions_inside(result.first, result.spacing, result.length, inputs);
  return result;
}

static inline const unsigned char *find_row(const nnk_packer *packer, const line *columns,
                                            int64_t y, int64_t channel, ptrdiff_t *stride) {
  const nnk_tile *in = packer->in;
  bool inside = y >= in->box.y.begin && y < in->box.y.end;
  *stride = inside ? in->pixel_stride * columns->spacing : 0;
  int64_t x = columns->first + columns->inside.begin * columns->spacing;
  return inside ? nnk_tile_at(in, y, x, channel) : packer->blank;
}

static void pack_line(const nnk_packer *packer, const line *columns, int64_t y, nnk_span channels,
                      unsigned char *to, ptrdiff_t pixel_bytes) {
  nnk_pack_args args = {.from = packer->blank,
                        .below = packer->blank,
                        .to = to,
                        .to_stride = pixel_bytes,
                        .pixels = packer->padded ? 0 : columns->inside.begin,
                        .channels = nnk_length(channels),
                        .dtype = packer->in->format.dtype};
  if (args.pixels) packer->pack_inputs(&args);
  args.to = to + columns->inside.end * pixel_bytes;
  args.pixels = packer->padded ? 0 : columns->length - columns->inside.end;
  if (args.pixels) packer->pack_inputs(&args);
  args.to = to + columns->inside.begin * pixel_bytes;
  args.pixels = nnk_length(columns->inside);
  if (!args.pixels) return;
  args.from = find_row(packer, columns, y, channels.begin, &args.from_stride);
  args.below = find_row(packer, columns, y + packer->below, channels.begin, &args.below_stride);
  if (!packer->padded || args.from != packer->blank || args.below != packer->blank)
    packer->pack_inputs(&args);
}

void nnk_pack_patch(const nnk_packer *packer, const nnk_patch *patch, const nnk_box *box,
                    unsigned char *to) {
  int64_t row_bytes = nnk_patch_row_bytes(patch);
  int64_t rows = used_length(&patch->y, box->y);
  for (int64_t kx = 0; kx < patch->x.segments; kx++, to += patch->x.length * patch->pixel_bytes) {
    line columns = line_of(&patch->x, kx, box->x, packer->in->box.x);
    for (int64_t ky = 0; ky < patch->y.segments; ky++) {
      for (int64_t i = 0; i < rows; i++) {
        int64_t y = nnk_patch_source(&patch->y, box->y.begin, ky) + i * patch->y.spacing;
        unsigned char *row = to + (ky * patch->y.length + i) * row_bytes;
        pack_line(packer, &columns, y, box->c, row, patch->pixel_bytes);
      }
    }
  }
}
