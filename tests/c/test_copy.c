// Random strided copies against one element at a time.
#include "kernels/copy.h"
#include "tiles.h"

typedef struct array {
  unsigned char *memory;
  size_t bytes;
  ptrdiff_t start, strides[NNK_COPY_MAX_AXES];
} array;

// The axes are in order or shuffled, and now and then padded, reversed or broadcast.
static array random_array(const nnk_copy *copy, nnk_dtype dtype, bool may_broadcast) {
  int order[NNK_COPY_MAX_AXES] = {0};
  bool shuffled = draw(0, 1);
  for (int i = 0; i < copy->axis_count; i++) {
    int64_t other = shuffled ? draw(0, i) : i;
    order[i] = order[other];
    order[other] = i;
  }
  int64_t size = (int64_t)nnk_dtype_size(dtype), stride = size;
  array made = {.bytes = (size_t)size};
  for (int i = 0; i < copy->axis_count; i++) {
    if (may_broadcast && draw(0, 11) == 0) continue;
    if (draw(0, 7) == 0) stride += size;
    int64_t span = (copy->axes[order[i]].size - 1) * stride;
    bool reversed = draw(0, 11) == 0;
    made.strides[order[i]] = reversed ? -stride : stride;
    made.start += reversed ? span : 0;
    made.bytes += (size_t)span;
    stride += span;
  }
  made.memory = allocate(made.bytes);
  fill_randomly(made.memory, dtype, (int64_t)made.bytes / size);
  return made;
}

static void plain_copy(const nnk_copy *copy, int axis, unsigned char *to,
                       const unsigned char *from) {
  if (axis < copy->axis_count) {
    const nnk_copy_axis *along = &copy->axes[axis];
    for (int64_t i = 0; i < along->size; i++)
      plain_copy(copy, axis + 1, to + i * along->to_stride, from + i * along->from_stride);
  } else if (copy->to_format.dtype == copy->from_format.dtype) {
    memcpy(to, from, nnk_dtype_size(copy->to_format.dtype));
  } else {
    float real = to_real(nnk_get_real(from, copy->from_format.dtype, 0), copy->from_format);
    nnk_set_real(to, copy->to_format.dtype, 0, to_stored(real, copy->to_format));
  }
}

static nnk_copy random_copy(void) {
  nnk_copy copy = {.streaming = draw(0, 1),
                   .axis_count = (int)ONE_OF(0, 1, 2, 2, 2, 2, 3, 3, 4, 5, 16)};
  nnk_format real = nnk_plain_format(NNK_F32), integer = random_format(ONE_OF(NNK_U8, NNK_I16));
  nnk_format any = nnk_plain_format((nnk_dtype)ONE_OF(NNK_F32, NNK_F32, NNK_U8, NNK_F16, NNK_F64));
  const nnk_format pairs[][2] = {{any, any}, {any, any}, {real, integer}, {integer, real}};
  const nnk_format *pair = pairs[draw(0, 3)];
  copy.to_format = pair[0];
  copy.from_format = pair[1];
  for (int64_t i = 0, room = ONE_OF(12000, 12000, 12000, 40000); i < copy.axis_count; i++) {
    copy.axes[i].size =
        draw(1, nnk_min(copy.axis_count > 5 ? 2 : ONE_OF(3, 4, 40, 150, 5000, 20000), room));
    room /= copy.axes[i].size;
  }
  return copy;
}

static void check_random_copy(int trial) {
  nnk_copy copy = random_copy();
  array to = random_array(&copy, copy.to_format.dtype, false),
        from = random_array(&copy, copy.from_format.dtype, true);
  for (int i = 0; i < copy.axis_count; i++) {
    copy.axes[i].to_stride = to.strides[i];
    copy.axes[i].from_stride = from.strides[i];
  }
  if (copy.axis_count && draw(0, 50) == 0) copy.axes[copy.axis_count - 1].size = 0;
  unsigned char *want = memcpy(allocate(to.bytes), to.memory, to.bytes);
  copy.from = from.memory + from.start;
  plain_copy(&copy, 0, want + to.start, copy.from);
  FOR_EACH_ISA(isa) {
    size_t misalignment = (size_t)draw(0, 7) * nnk_dtype_size(copy.to_format.dtype);
    unsigned char *block = allocate(to.bytes + misalignment),
                  *got = memcpy(block + misalignment, to.memory, to.bytes);
    copy.to = got + to.start;
    nnk_copy_run(&copy, isa);
    REQUIRE(!memcmp(got, want, to.bytes), "trial %d on %s", trial, nnk_isa_name(isa));
    free(block);
  }
  free(want);
  free(to.memory);
  free(from.memory);
}

static void check_planes(int64_t planes, int64_t pixels, bool to_pixels) {
  nnk_format real = nnk_plain_format(NNK_F32);
  nnk_copy copy = {.to_format = real, .from_format = real, .axis_count = 2};
  copy.axes[0] =
      to_pixels ? (nnk_copy_axis){planes, 4, 4 * pixels} : (nnk_copy_axis){planes, 4 * pixels, 4};
  copy.axes[1] =
      to_pixels ? (nnk_copy_axis){pixels, 4 * planes, 4} : (nnk_copy_axis){pixels, 4, 4 * planes};
  size_t bytes = (size_t)(4 * planes * pixels);
  unsigned char *from = allocate(bytes), *want = allocate(bytes);
  fill_randomly(from, NNK_F32, planes * pixels);
  plain_copy(&copy, 0, want, from);
  copy.from = from;
  FOR_EACH_ISA(isa) {
    copy.to = memset(allocate(bytes), 0, bytes);
    nnk_copy_run(&copy, isa);
    REQUIRE(!memcmp(copy.to, want, bytes), "%d planes of %d on %s", (int)planes, (int)pixels,
            nnk_isa_name(isa));
    free(copy.to);
  }
  free(from);
  free(want);
}

int main(void) {
  for (int trial = 0; trial < 1500; trial++) check_random_copy(trial);
  for (int64_t planes = 2; planes <= 8; planes++) {
    for (int64_t pixels = 3; pixels <= 49; pixels++) {
      check_planes(planes, pixels, true);
      check_planes(planes, pixels, false);
    }
  }
  return 0;
}
