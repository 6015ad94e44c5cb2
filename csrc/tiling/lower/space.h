// Layout choice. A space says how a tensor's own axes are laid over the four of an image. A layer
// that does not care takes the space that its operand is already in, so transposes and reshapes
// between layers cost nothing.
#pragma once

#include "tiling/lower/view.h"

// A digit of the tensor's `axis`, worth `weight` indices, that lies along the image's `along`.
typedef struct nnk_piece {
  int axis, along;
  int64_t size, weight;
} nnk_piece;

typedef struct nnk_space {
  int count;
  nnk_piece pieces[NNK_MAX_FACTORS];  // in the image's order, the outermost first
} nnk_space;

// Lays each axis whole along the image axis that `along` gives it.
nnk_space nnk_space_along(const nnk_shape *shape, const int *along);
// The axes in `channel_axes` (a mask) are channels, and the rest keep their order before them.
nnk_space nnk_space_with_channels(const nnk_shape *shape, int64_t channel_axes);
// Row-major order; or, for an `image` of rank 4, channels last.
nnk_space nnk_default_space(const nnk_shape *shape, bool image);
// The space in which a view follows its dense image of this `shape`, if it has one.
bool nnk_space_of_view(const nnk_view *view, const int64_t *shape, nnk_space *space);

// Whether the channels are exactly the axes in the mask.
bool nnk_space_has_channels(const nnk_space *space, int64_t axes);
// Whether an axis lies partly along the channels and partly not, as after a pixel shuffle.
bool nnk_space_is_shuffled(const nnk_space *space);
nnk_space nnk_space_without(const nnk_space *space, int64_t axes);
// The same, but with `axis` as the channels, `size` long.
nnk_space nnk_space_resized(const nnk_space *space, int axis, int64_t size);

nnk_shape nnk_space_image(const nnk_space *space);
// The tensor's view of a dense image in this space.
nnk_view nnk_space_view(const nnk_space *space);
// Turns a view of the tensor into a view of the image.
bool nnk_view_in_space(nnk_view *view, const nnk_space *space);
