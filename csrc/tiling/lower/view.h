// Strided views: reshapes, transposes, slices and broadcasts without moving anything.
//
// A function that returns false has met an access that strides cannot express, and has left its
// view unchanged. The caller then stores the tensor densely, and tries again.
#pragma once

#include "ir/shape.h"
#include "runtime/program.h"

// Where each element of a tensor is, in elements. Factors go by rising axis; an axis of size 1 has
// none, and two that could be one are.
typedef struct nnk_view {
  int64_t offset;
  int count;
  nnk_factor factors[NNK_MAX_FACTORS];
} nnk_view;

nnk_view nnk_dense_view(int rank, const int64_t *dims);
bool nnk_view_append(nnk_view *view, nnk_factor factor);
bool nnk_view_equal(const nnk_view *a, const nnk_view *b);
bool nnk_view_is_contiguous(const nnk_view *view);

bool nnk_view_reshape(nnk_view *view, const nnk_shape *shape);
void nnk_view_transpose(nnk_view *view, int rank, const int64_t *order);
bool nnk_view_slice(nnk_view *view, int axis, int64_t start, int64_t size, int64_t step);
bool nnk_view_repeat(nnk_view *view, int axis, int64_t times);
bool nnk_view_broadcast(nnk_view *view, const nnk_shape *from, const nnk_shape *to);

// Restates a view of a dense image of this `shape` as strides along the image's own axes.
bool nnk_view_locate(const nnk_view *view, const int64_t *shape, nnk_rearrange_stage *located);
