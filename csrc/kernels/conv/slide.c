#include "kernels/conv/slide.h"

int64_t nnk_slide_pixels(const nnk_conv_plan *plan, const nnk_direct *it) {
  const nnk_window *window = &plan->conv.window;
  bool suits = it->arithmetic->slide && !it->inner && !it->wide && !it->fetches &&
               window->kernel[0] <= NNK_SLIDE_ROWS && window->kernel[1] == 3 &&
               window->stride[1] * window->dilation[1] == 1 &&
               plan->conv.group_inputs % it->depth == 0;
  int64_t pixels = NNK_SLIDE_SUMS / (it->channels / it->lanes % 2 ? 1 : 2);
  return suits && it->at.patch.x.outputs >= pixels ? pixels : 0;
}

static void slide_panels(const nnk_slides *s, nnk_slide_job *job) {
  const nnk_direct *it = nnk_direct_of(s->plan);
  for (int64_t c = s->channels.begin; c < s->channels.end; c += it->panel) {
    nnk_sweep_job *sweep = &job->sweep;
    nnk_aim_sweep(it, s->packed, s->group, (nnk_span){c, s->channels.end}, sweep);
    job->step_bytes = sweep->vectors * it->lanes * it->weight_unit;
    for (int64_t left = sweep->channels, most = 2 * it->lanes; left > 0; left -= most) {
      sweep->channels = (int)nnk_min(left, most);
      sweep->vectors = left > it->lanes ? 2 : 1;
      it->arithmetic->slide(job);
      sweep->weights += most * it->weight_unit;
      sweep->bias += 4 * most;
      sweep->scale += most;
      sweep->to += most * s->out->channel_stride;
    }
  }
}

// `box` has the input's channels.
static void slide_box(const nnk_slides *s, nnk_slide_job *job, const nnk_box *box, bool in_place) {
  const nnk_patch *patch = &nnk_direct_of(s->plan)->at.patch;
  const nnk_tile *in = s->stager->in;
  if (!in_place) nnk_stage_patch(s->stager, patch, box, s->staged);
  job->sweep.from_stride = in_place ? in->pixel_stride : patch->pixel_bytes;
  job->sweep.pixels = nnk_length(box->x);
  int64_t left = nnk_patch_source(&patch->x, box->x.begin, 0);
  int64_t first = s->group * s->plan->conv.group_outputs + s->channels.begin;
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    for (int64_t ky = 0; ky < patch->y.taps; ky++) {
      int64_t row = (y - box->y.begin) * patch->y.step + ky * patch->y.tap_step;
      job->rows[ky] = in_place
                          ? nnk_tile_at(in, nnk_patch_source(&patch->y, y, ky), left, box->c.begin)
                          : s->staged + row * nnk_patch_row_bytes(patch);
    }
    job->sweep.to = nnk_tile_at(s->out, y, box->x.begin, first);
    slide_panels(s, job);
  }
}

static void slide_rows(const nnk_slides *s, nnk_slide_job *job, nnk_box box) {
  const nnk_direct *it = nnk_direct_of(s->plan);
  const nnk_patch *patch = &it->at.patch;
  const nnk_tile *in = s->stager->in;
  nnk_span all = box.x;
  int64_t tile = it->slide_pixels, clear_end = in->box.x.end + patch->x.pad - 2;
  bool as_stored = in->format.dtype != NNK_U8 || !it->arithmetic->centre;
  box.x = (nnk_span){clear_end - 1, clear_end};  // the last column that is clear of the padding
  bool rows_in_place = as_stored && nnk_patch_is_inside(patch, in, &box);
  for (int64_t x = all.begin; x < all.end; x = box.x.end) {
    x = nnk_min(x, all.end - tile);
    int64_t clear = (nnk_min(clear_end, all.end) - x) & -tile;
    bool in_place = rows_in_place && x - patch->x.pad >= in->box.x.begin && clear > 0;
    int64_t most = in_place ? clear : rows_in_place ? tile : patch->x.outputs & -tile;
    box.x = nnk_span_from(x, most, all.end);
    slide_box(s, job, &box, in_place);
  }
}

bool nnk_run_slides(const nnk_slides *slides) {
  const nnk_conv_plan *plan = slides->plan;
  const nnk_direct *it = nnk_direct_of(plan);
  nnk_box all = slides->out->box, box = all;
  // The general path wastes no pixels, and on whole panels is only an eighth slower.
  int64_t columns = nnk_length(all.x), computed = nnk_round_up(columns, it->slide_pixels);
  if (columns < it->slide_pixels || (it->channels > it->lanes && 7 * computed > 8 * columns))
    return false;
  int64_t inputs = plan->conv.group_inputs;
  nnk_slide_job job = {.tap_steps = inputs / it->depth};
  job.sweep.to_stride = slides->out->pixel_stride;
  job.sweep.ending = nnk_conv_ending(plan);
  box.c = (nnk_span){slides->group * inputs, (slides->group + 1) * inputs};
  for (int64_t y = all.y.begin; y < all.y.end; y = box.y.end) {
    box.y = nnk_span_from(y, it->at.patch.y.outputs, all.y.end);
    slide_rows(slides, &job, box);
  }
  return true;
}
