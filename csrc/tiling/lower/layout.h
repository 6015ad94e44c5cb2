// Layout choice. A layout says how a tensor's own axes are laid over the four of an image. A layer
// that does not care takes the layout that its operand is already in, so transposes and reshapes
// between layers cost nothing.
#pragma once

#include "tiling/lower/view.h"

// A digit of the tensor's `axis`, worth `weight` indices, that lies along the image's `along`.
typedef struct nnk_piece {
  int axis, along;
  int64_t size, weight;
} nnk_piece;

typedef struct nnk_layout {
  int count;
  nnk_piece pieces[NNK_MAX_FACTORS];  // in the image's order, the outermost first
} nnk_layout;

// Lays each axis whole along the image axis that `along` gives it.
nnk_layout nnk_layout_along(const nnk_shape *shape, const int *along);
// The axes in `channel_axes` (a mask) are channels, and the rest keep their order before them.
nnk_layout nnk_layout_with_channels(const nnk_shape *shape, int64_t channel_axes);
// Row-major order; or, for an `image` of rank 4, channels last.
nnk_layout nnk_default_layout(const nnk_shape *shape, bool image);
// The layout in which a view follows its dense image of this `shape`, if it has one.
bool nnk_layout_of_view(const nnk_view *view, const int64_t *shape, nnk_layout *layout);

// Whether the channels are exactly the axes in the mask.
bool nnk_layout_has_channels(const nnk_layout *layout, int64_t axes);
// Whether an axis lies partly along the channels and partly not, as after a pixel shuffle.
bool nnk_layout_is_shuffled(const nnk_layout *layout);
nnk_layout nnk_layout_without(const nnk_layout *layout, int64_t axes);
// The same, but with `axis` as the channels, `size` long.
nnk_layout nnk_layout_resized(const nnk_layout *layout, int axis, int64_t size);

nnk_shape nnk_layout_image(const nnk_layout *layout);
// The tensor's view of a dense image in this layout.
nnk_view nnk_layout_view(const nnk_layout *layout);
// Turns a view of the tensor into a view of the image.
bool nnk_view_in_layout(nnk_view *view, const nnk_layout *layout);
