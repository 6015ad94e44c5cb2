#include "tiling/lower/layout.h"

#include <stdlib.h>

static bool has(int64_t axes, int axis) { return axes >> axis & 1; }

nnk_layout nnk_layout_along(const nnk_shape *shape, const int *along) {
  nnk_layout layout = {0};
  for (int image_axis = 0; image_axis < NNK_AXES; image_axis++)
    for (int axis = 0; axis < shape->rank; axis++)
      if (along[axis] == image_axis && shape->dims[axis] != 1)
        layout.pieces[layout.count++] = (nnk_piece){axis, image_axis, shape->dims[axis], 1};
  return layout;
}

nnk_layout nnk_layout_with_channels(const nnk_shape *shape, int64_t channel_axes) {
  int along[NNK_MAX_RANK], next = NNK_X;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    along[axis] = has(channel_axes, axis) ? NNK_C : next;
    if (!has(channel_axes, axis) && next > NNK_N) next--;
  }
  return nnk_layout_along(shape, along);
}

nnk_layout nnk_default_layout(const nnk_shape *shape, bool image) {
  int channels = image && shape->rank == 4 ? 1 : shape->rank - 1;
  return nnk_layout_with_channels(shape, channels < 0 ? 0 : INT64_C(1) << channels);
}

bool nnk_layout_of_view(const nnk_view *view, const int64_t *shape, nnk_layout *layout) {
  nnk_rearrange_stage located;
  if (!nnk_view_locate(view, shape, &located)) return false;
  int64_t strides[NNK_MAX_FACTORS], weight = 1;
  layout->count = 0;
  for (int64_t i = located.digit_count - 1; i >= 0; i--) {
    const nnk_digit *digit = &located.digits[i];
    if (!digit->stride) return false;
    if (i + 1 == located.digit_count || digit[1].axis != digit->axis) weight = 1;
    int at = layout->count++;
    for (; at > 0 && (layout->pieces[at - 1].along > digit->from ||
                      (layout->pieces[at - 1].along == digit->from &&
                       strides[at - 1] < llabs(digit->stride)));
         at--) {
      layout->pieces[at] = layout->pieces[at - 1];
      strides[at] = strides[at - 1];
    }
    layout->pieces[at] = (nnk_piece){(int)digit->axis, (int)digit->from, digit->size, weight};
    strides[at] = llabs(digit->stride);
    weight *= digit->size;
  }
  return layout->count < NNK_MAX_FACTORS;  // leaves room for nnk_layout_resized
}

bool nnk_layout_has_channels(const nnk_layout *layout, int64_t axes) {
  for (const nnk_piece *p = layout->pieces; p < layout->pieces + layout->count; p++)
    if (has(axes, p->axis) != (p->along == NNK_C)) return false;
  return true;
}

bool nnk_layout_is_shuffled(const nnk_layout *layout) {
  int64_t in_channels = 0, elsewhere = 0;  // masks of the tensor's axes
  for (const nnk_piece *p = layout->pieces; p < layout->pieces + layout->count; p++) {
    if (p->along == NNK_C)
      in_channels |= INT64_C(1) << p->axis;
    else
      elsewhere |= INT64_C(1) << p->axis;
  }
  return (in_channels & elsewhere) != 0;
}

nnk_layout nnk_layout_without(const nnk_layout *layout, int64_t axes) {
  nnk_layout rest = {0};
  for (const nnk_piece *p = layout->pieces; p < layout->pieces + layout->count; p++)
    if (!has(axes, p->axis)) rest.pieces[rest.count++] = *p;
  return rest;
}

nnk_layout nnk_layout_resized(const nnk_layout *layout, int axis, int64_t size) {
  nnk_layout resized = nnk_layout_without(layout, INT64_C(1) << axis);
  if (size != 1) resized.pieces[resized.count++] = (nnk_piece){axis, NNK_C, size, 1};
  return resized;
}

nnk_shape nnk_layout_image(const nnk_layout *layout) {
  nnk_shape image = {NNK_AXES, {1, 1, 1, 1}};
  for (int i = 0; i < layout->count; i++)
    image.dims[layout->pieces[i].along] *= layout->pieces[i].size;
  return image;
}

nnk_view nnk_layout_view(const nnk_layout *layout) {
  nnk_factor sorted[NNK_MAX_FACTORS] = {0};
  int64_t stride = 1;
  for (int i = layout->count - 1; i >= 0; stride *= layout->pieces[i--].size) {
    const nnk_piece *piece = &layout->pieces[i];
    int place = 0;
    for (const nnk_piece *p = layout->pieces; p < layout->pieces + layout->count; p++)
      if (p->axis < piece->axis || (p->axis == piece->axis && p->weight > piece->weight)) place++;
    sorted[place] = (nnk_factor){piece->axis, piece->size, stride};
  }
  nnk_view view = {0};
  for (int i = 0; i < layout->count; i++) nnk_view_append(&view, sorted[i]);
  return view;
}

// A piece and a factor each cover a range of their axis's place values; where the two ranges meet,
// they must divide each other.
static bool append_piece(nnk_view *image, const nnk_view *view, const nnk_piece *piece) {
  int64_t top = 1, piece_top = piece->weight * piece->size;
  for (int i = 0; i < view->count; i++)
    if (view->factors[i].axis == piece->axis) top *= view->factors[i].size;
  for (const nnk_factor *f = view->factors; f < view->factors + view->count; f++) {
    if (f->axis != piece->axis) continue;
    int64_t weight = top / f->size;
    int64_t low = nnk_max(weight, piece->weight), high = nnk_min(top, piece_top);
    if (low < high) {
      bool starts_evenly = low % weight == 0 && low % piece->weight == 0;
      bool ends_evenly = top % high == 0 && piece_top % high == 0;
      if (!starts_evenly || !ends_evenly || high % low != 0) return false;
      nnk_factor common = {piece->along, high / low, f->stride * (low / weight)};
      if (!nnk_view_append(image, common)) return false;
    }
    top = weight;
  }
  return true;
}

bool nnk_view_in_layout(nnk_view *view, const nnk_layout *layout) {
  nnk_view image = {.offset = view->offset};
  for (int i = 0; i < layout->count; i++)
    if (!append_piece(&image, view, &layout->pieces[i])) return false;
  *view = image;
  return true;
}
