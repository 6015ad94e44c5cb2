#include "kernels/conv/fast/slide.h"

// Panels are taken two vectors at a time, unless one would be left over.
static int64_t pixels_in_tile(const nnk_direct *direct) {
  int64_t vectors = direct->channels / direct->lanes;
  return vectors % 2 ? NNK_SLIDE_SUMS : NNK_SLIDE_SUMS / 2;
}

bool nnk_suits_slides(const nnk_conv_plan *plan, const nnk_direct *direct) {
  const nnk_window *window = &plan->conv.window;
  bool window_suits = window->kernel[0] <= NNK_SLIDE_ROWS && window->kernel[1] == 3 &&
                      window->stride[1] == 1 && window->dilation[1] == 1;
  bool whole_iterations = plan->conv.group_inputs % direct->depth == 0;
  return !nnk_conv_is_float(plan) && window_suits && whole_iterations && !direct->fetches &&
         direct->at.patch.x.outputs >= pixels_in_tile(direct);
}

// One call's state.
typedef struct slider {
  const nnk_fast_args *group;
  const nnk_direct *direct;
  nnk_slide_loop *loop;
  int64_t tile_pixels;
  nnk_slide_args args;
} slider;

// One row of outputs, in every channel.
static void slide_panels(slider *s) {
  const nnk_fast_args *group = s->group;
  const nnk_direct *direct = s->direct;
  nnk_sweep_args *sweep = &s->args.sweep;
  int64_t at_once = 2 * direct->lanes;
  for (int64_t c = group->channels.begin; c < group->channels.end; c += direct->panel) {
    nnk_aim_sweep(direct, group->packed, group->group, (nnk_span){c, group->channels.end}, sweep);
    s->args.iteration_bytes = sweep->vectors * direct->lanes * direct->weight_unit;
    for (int64_t left = sweep->channels; left > 0; left -= at_once) {
      sweep->channels = (int)nnk_min(left, at_once);
      sweep->vectors = left > direct->lanes ? 2 : 1;
      s->loop(&s->args);
      sweep->weights += at_once * direct->weight_unit;
      sweep->bias += 4 * at_once;
      sweep->scale += at_once;
      sweep->to += at_once * group->out->channel_stride;
    }
  }
}

// `box` has the rows and columns of the outputs, and the channels of the input.
static void slide_box(slider *s, const nnk_box *box, bool in_place) {
  const nnk_fast_args *group = s->group;
  const nnk_patch *patch = &s->direct->at.patch;
  const nnk_tile *in = group->packer->in;
  if (!in_place) nnk_pack_patch(group->packer, patch, box, group->inputs);
  s->args.sweep.from_stride = in_place ? in->pixel_stride : patch->pixel_bytes;
  s->args.sweep.pixels = nnk_length(box->x);
  int64_t left = nnk_patch_source(&patch->x, box->x.begin, 0);
  int64_t first_output = group->group * group->plan->conv.group_outputs + group->channels.begin;
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    for (int64_t ky = 0; ky < patch->y.taps; ky++) {
      if (in_place) {
        s->args.rows[ky] = nnk_tile_at(in, nnk_patch_source(&patch->y, y, ky), left, box->c.begin);
      } else {
        int64_t row = (y - box->y.begin) * patch->y.pitch + ky * patch->y.tap_pitch;
        s->args.rows[ky] = group->inputs + row * nnk_patch_row_bytes(patch);
      }
    }
    s->args.sweep.to = nnk_tile_at(group->out, y, box->x.begin, first_output);
    slide_panels(s);
  }
}

// Cuts rows into runs of whole tiles. Those that are clear of the padding are read where they lie.
static void slide_rows(slider *s, nnk_box box) {
  const nnk_patch *patch = &s->direct->at.patch;
  const nnk_tile *in = s->group->packer->in;
  nnk_span all = box.x;
  int64_t tile = s->tile_pixels;
  nnk_span clear = {in->box.x.begin + patch->x.pad, in->box.x.end + patch->x.pad - 2};
  bool needs_no_packing = in->format.dtype != NNK_U8 || !s->direct->arithmetic->centre;
  box.x = (nnk_span){clear.end - 1, clear.end};  // so that only the rows can be outside
  bool rows_in_place = needs_no_packing && nnk_patch_is_inside(patch, in, &box);

  for (int64_t x = all.begin; x < all.end; x = box.x.end) {
    x = nnk_min(x, all.end - tile);  // the last tile moves back to overlap the one before it
    int64_t clear_pixels = (nnk_min(clear.end, all.end) - x) & -tile;
    bool in_place = rows_in_place && x >= clear.begin && clear_pixels > 0;
    int64_t pixels = patch->x.outputs & -tile;
    if (rows_in_place) pixels = in_place ? clear_pixels : tile;
    box.x = nnk_span_from(x, pixels, all.end);
    slide_box(s, &box, in_place);
  }
}

bool nnk_run_slides(const nnk_fast_args *group, nnk_slide_loop *loop) {
  const nnk_direct *direct = nnk_direct_of(group->plan);
  nnk_box all = group->out->box;
  int64_t tile = pixels_in_tile(direct);
  int64_t columns = nnk_length(all.x), computed = nnk_round_up(columns, tile);
  bool wasteful = (computed - columns) * NNK_SLIDE_GAIN > computed;
  if (columns < tile || (wasteful && direct->channels > direct->lanes)) return false;

  int64_t inputs = group->plan->conv.group_inputs;
  slider s = {group, direct, loop, tile, {.tap_iterations = inputs / direct->depth}};
  s.args.sweep.to_stride = group->out->pixel_stride;
  s.args.sweep.ending = nnk_conv_ending(group->plan);
  nnk_box box = {.x = all.x, .c = {group->group * inputs, (group->group + 1) * inputs}};
  for (int64_t y = all.y.begin; y < all.y.end; y = box.y.end) {
    box.y = nnk_span_from(y, direct->at.patch.y.outputs, all.y.end);
    slide_rows(&s, box);
  }
  return true;
}
