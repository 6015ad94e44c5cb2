#include "tiling/lower/view.h"

#include <stdlib.h>
#include <string.h>

bool nnk_view_append(nnk_view *view, nnk_factor factor) {
  if (factor.size == 1) return true;
  nnk_factor *last = view->count ? &view->factors[view->count - 1] : NULL;
  if (last && last->axis == factor.axis && last->stride == factor.size * factor.stride) {
    *last = (nnk_factor){factor.axis, last->size * factor.size, factor.stride};
    return true;
  }
  if (view->count == NNK_MAX_FACTORS) return false;
  view->factors[view->count++] = factor;
  return true;
}

nnk_view nnk_dense_view(int rank, const int64_t *dims) {
  nnk_view view = {0};
  int64_t stride = 1;
  for (int axis = 0; axis < rank; axis++) stride = nnk_saturating_mul(stride, dims[axis]);
  for (int axis = 0; axis < rank && stride; axis++)
    nnk_view_append(&view, (nnk_factor){axis, dims[axis], stride /= dims[axis]});
  return view;
}

bool nnk_view_equal(const nnk_view *a, const nnk_view *b) {
  return a->offset == b->offset && a->count == b->count &&
         !memcmp(a->factors, b->factors, (size_t)a->count * sizeof *a->factors);
}

static nnk_view flattened(const nnk_view *view) {
  nnk_view flat = {.offset = view->offset};
  for (int i = 0; i < view->count; i++)
    nnk_view_append(&flat, (nnk_factor){0, view->factors[i].size, view->factors[i].stride});
  return flat;
}

bool nnk_view_is_contiguous(const nnk_view *view) {
  nnk_view flat = flattened(view);
  return flat.count == 0 || (flat.count == 1 && flat.factors[0].stride == 1);
}

bool nnk_view_reshape(nnk_view *view, const nnk_shape *shape) {
  nnk_view flat = flattened(view), result = {.offset = view->offset};
  nnk_factor *next = flat.factors;
  for (int axis = 0; axis < shape->rank; axis++) {
    for (int64_t left = shape->dims[axis]; left > 1;) {
      int64_t taken = nnk_min(left, next->size);
      if (!taken || left % taken || next->size % taken) return false;
      next->size /= taken;
      left /= taken;
      if (!nnk_view_append(&result, (nnk_factor){axis, taken, next->stride * next->size}))
        return false;
      if (next->size == 1) next++;
    }
  }
  *view = result;
  return true;
}

void nnk_view_transpose(nnk_view *view, int rank, const int64_t *order) {
  nnk_view result = {.offset = view->offset};
  for (int axis = 0; axis < rank; axis++)
    for (const nnk_factor *f = view->factors; f < view->factors + view->count; f++)
      if (f->axis == order[axis]) nnk_view_append(&result, (nnk_factor){axis, f->size, f->stride});
  *view = result;
}

bool nnk_view_slice(nnk_view *view, int axis, int64_t start, int64_t size, int64_t step) {
  nnk_view result = {.offset = view->offset};
  int64_t inner = 1;
  for (int i = 0; i < view->count; i++)
    if (view->factors[i].axis == axis) inner *= view->factors[i].size;
  if (size == 1) step = 1;
  // Outer digits that the slice does not change drop out; then it must cut one digit alone.
  bool cut = false;
  for (int i = 0; i < view->count; i++) {
    nnk_factor factor = view->factors[i];
    if (factor.axis == axis && !cut) {
      inner /= factor.size;
      result.offset += start / inner * factor.stride;
      bool constant = start / inner == (start + (size - 1) * step) / inner;
      start %= inner;
      if (constant) continue;
      if (inner > 1 && (step != 1 || start || size % inner)) return false;
      factor = (nnk_factor){axis, size / inner, factor.stride * step};
      cut = true;
    }
    nnk_view_append(&result, factor);
  }
  *view = result;
  return true;
}

bool nnk_view_repeat(nnk_view *view, int axis, int64_t times) {
  nnk_view result = {.offset = view->offset};
  int i = 0;
  for (; i < view->count && view->factors[i].axis < axis; i++)
    nnk_view_append(&result, view->factors[i]);
  bool fits = nnk_view_append(&result, (nnk_factor){axis, times, 0});
  for (; i < view->count; i++) fits &= nnk_view_append(&result, view->factors[i]);
  if (fits) *view = result;
  return fits;
}

bool nnk_view_broadcast(nnk_view *view, const nnk_shape *from, const nnk_shape *to) {
  nnk_view result = *view;
  int added = to->rank - from->rank;
  for (int i = 0; i < result.count; i++) result.factors[i].axis += added;
  for (int axis = 0; axis < to->rank; axis++)
    if ((axis < added || from->dims[axis - added] == 1) &&
        !nnk_view_repeat(&result, axis, to->dims[axis]))
      return false;
  *view = result;
  return true;
}

// Puts the digits of one factor before those already found. It may run across several axes.
static bool locate_factor(nnk_factor factor, const int64_t *shape, const int64_t *strides,
                          nnk_rearrange_stage *located) {
  while (factor.size > 1) {
    int from = NNK_N;
    while (from < NNK_C && (shape[from] == 1 || llabs(factor.stride) < strides[from])) from++;
    if (factor.stride % strides[from] || located->digit_count == NNK_MAX_FACTORS) return false;
    int64_t stride = factor.stride / strides[from], size = factor.size;
    if ((size - 1) * llabs(stride) >= shape[from]) {
      size = shape[from] / llabs(stride);
      if (size < 2 || shape[from] % stride || factor.size % size) return false;
    }
    memmove(located->digits + 1, located->digits,
            (size_t)located->digit_count++ * sizeof *located->digits);
    located->digits[0] = (nnk_digit){factor.axis, size, from, stride};
    factor = (nnk_factor){factor.axis, factor.size / size, factor.stride * size};
  }
  return true;
}

bool nnk_view_locate(const nnk_view *view, const int64_t *shape, nnk_rearrange_stage *located) {
  int64_t strides[NNK_AXES] = {[NNK_C] = 1}, lowest[NNK_AXES], highest[NNK_AXES];
  for (int axis = NNK_C; axis > NNK_N; axis--) strides[axis - 1] = strides[axis] * shape[axis];
  *located = (nnk_rearrange_stage){0};
  for (int axis = 0; axis < NNK_AXES; axis++)
    located->origin[axis] = lowest[axis] = highest[axis] =
        view->offset / strides[axis] % shape[axis];
  for (int i = view->count - 1; i >= 0; i--)
    if (!locate_factor(view->factors[i], shape, strides, located)) return false;
  for (const nnk_digit *d = located->digits; d < located->digits + located->digit_count; d++) {
    int64_t travel = (d->size - 1) * d->stride;
    if (travel < 0)
      lowest[d->from] += travel;
    else
      highest[d->from] += travel;
  }
  for (int axis = 0; axis < NNK_AXES; axis++)
    if (lowest[axis] < 0 || highest[axis] >= shape[axis]) return false;
  return true;
}
