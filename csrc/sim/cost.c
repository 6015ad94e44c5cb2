#include "sim/cost.h"

#include <math.h>

#include "sim/tuning.h"

static double round_up(double value, double granule) {
  return granule == 1 ? value : ceil(value / granule) * granule;
}

static double elements_of(const nnk_group *group, const nnk_operand *operand) {
  const int64_t *shape = nnk_buffer_of(group, operand)->shape;
  return (double)shape[NNK_Y] * (double)shape[NNK_X] * (double)operand->channels;
}

// The DRAM bytes behind one element of an operand. A broadcast is read once.
static double dram_bytes_each(const nnk_buffer *buffer) {
  if (nnk_on_chip(buffer)) return 0;
  double bytes = (double)nnk_element_bytes(buffer);
  for (int64_t i = 0; i < buffer->factor_count; i++)
    if (!buffer->factors[i].stride && buffer->factors[i].axis != NNK_N)
      bytes /= (double)buffer->factors[i].size;
  return bytes;
}

// Only copies touch DRAM on an NPU. A CPU's kernels read it in place, each operand once in all.
static double dram_bytes_of(const nnk_group *group, const nnk_stage *stage) {
  double domain = elements_of(group, nnk_stage_domain(stage));
  double bytes = dram_bytes_each(nnk_buffer_of(group, &stage->out));
  for (int i = 0; i < stage->operand_count; i++) {
    const nnk_operand *in = &stage->operands[i];
    double each = dram_bytes_each(nnk_buffer_of(group, in));
    if (each > 0) bytes += each * (elements_of(group, in) / domain);
  }
  return bytes;
}

static bool is_wide(const nnk_group *group, const nnk_operand *operand) {
  return nnk_format_of(group, operand).dtype == NNK_I16;
}

// The MAC array takes a block of input channels, from one row of the kernel, for a block of output
// channels and pixels. Few channels leave most of it idle; 16-bit operands halve its rate.
static void rate_array(const nnk_figures *has, const nnk_group *group, const nnk_stage *stage,
                       nnk_rate *rate) {
  const nnk_conv *conv = &stage->parameters->conv;
  double rows = (double)conv->window.kernel[0], columns = (double)conv->window.kernel[1];
  if (conv->group_inputs == 1 && conv->groups > 1) {
    rate->cycles = rows * columns / (double)has->depthwise_macs;
  } else {
    double passes = rows * ceil(columns * (double)conv->group_inputs / (double)has->array_inputs);
    double outputs = (double)nnk_min(has->array_outputs, conv->group_outputs);
    rate->cycles = passes / (outputs * (double)has->array_pixels);
    rate->granule[1] = (double)has->array_pixels;
    rate->granule[2] = outputs;
  }
  if (is_wide(group, &stage->operands[0])) rate->cycles *= 2;
  if (is_wide(group, &stage->operands[1])) rate->cycles *= 2;
}

static bool uses_winograd(const nnk_figures *has, const nnk_group *group, const nnk_stage *stage) {
  const nnk_conv *conv = &stage->parameters->conv;
  const nnk_window *window = &conv->window;
  for (int i = 0; i < 2; i++) {
    int64_t dilation = window->dilation[i];
    int64_t extent = nnk_extent_of(group, &stage->out, NNK_Y + i);
    if (window->kernel[i] != 3 || window->stride[i] != 1) return false;
    if (dilation != 1 && extent < NNK_WINOGRAD_LEAST_DILATIONS * dilation) return false;
  }
  return conv->group_inputs >= has->array_outputs;
}

// In every command, a CPU reads the weights again from its last cache, and copies or transforms
// every input channel.
static void adjust_for_cpu(const nnk_figures *has, const nnk_group *group, const nnk_stage *stage,
                           double work, nnk_rate *rate) {
  const nnk_conv *conv = &stage->parameters->conv;
  const nnk_window *window = &conv->window;
  bool winograd = uses_winograd(has, group, stage);
  double weight_bytes =
      (double)nnk_max(nnk_element_bytes(nnk_buffer_of(group, &stage->operands[1])), 2);
  if (winograd) weight_bytes *= NNK_WINOGRAD_WEIGHT_GROWTH;
  rate->channel_cycles = work * weight_bytes * has->clock_hz / has->scratchpad_bytes_per_second;
  rate->fixed_cycles *= NNK_CPU_CONV_LAUNCHES;
  if (conv->groups == 1) {
    double inputs = (double)(conv->group_inputs * window->stride[0] * window->stride[1]);
    rate->pixel_cycles = inputs * (winograd ? NNK_CPU_TRANSFORM_CYCLES : NNK_CPU_COPY_CYCLES);
  }
  if (winograd) {
    rate->cycles /= NNK_WINOGRAD_SPEEDUP;
    for (int i = 0; i < 2; i++) rate->granule[i] = NNK_WINOGRAD_BLOCK * (double)window->dilation[i];
  }
}

static double run_cycles_of(const nnk_target *target, const nnk_buffer *buffer) {
  if (buffer->memory == NNK_RING_BUFFER) return 0;
  int64_t bytes = nnk_length(nnk_buffer_reach(buffer));
  bool uncached = bytes > NNK_CPU_UNCACHED_CACHES * target->has.scratchpad_bytes;
  return uncached ? nnk_dram_cycles(target, NNK_CPU_RUN_BYTES) : 0;
}

static void rate_runs(const nnk_target *target, const nnk_group *group, const nnk_stage *stage,
                      nnk_rate *rate) {
  rate->all_channels = (double)nnk_stage_domain(stage)->channels;
  rate->run_cycles = run_cycles_of(target, nnk_buffer_of(group, &stage->out));
  if (stage->kind == &nnk_stage_conv) return;  // adjust_for_cpu prices its reading
  for (int i = 0; i < stage->operand_count; i++)
    rate->run_cycles += run_cycles_of(target, nnk_buffer_of(group, &stage->operands[i]));
}

static double lanes_of(const nnk_figures *has, nnk_engine engine) {
  if (engine == NNK_ENGINE_POOL) return (double)has->pool_lanes;
  return (double)(engine == NNK_ENGINE_RESAMPLE ? has->resample_lanes : has->elementwise_lanes);
}

nnk_rate nnk_stage_rate(const nnk_target *target, const nnk_group *group, const nnk_stage *stage) {
  const nnk_figures *has = &target->has;
  const nnk_buffer *out = nnk_buffer_of(group, &stage->out);
  nnk_engine engine = stage->kind->engine;
  double work = stage->kind->work ? stage->kind->work(group, stage) : 1;
  nnk_rate rate = {.track = (int)engine,
                   .fixed_cycles = (double)has->launch_cycles,
                   .granule = {1, 1, 1},
                   .dram_bytes = dram_bytes_of(group, stage)};
  if (stage->kind->ends_job) rate.dram_bytes = dram_bytes_each(out);
  if (engine == NNK_ENGINE_HOST || (has->is_npu && group->tiling.on_host)) {
    rate.cycles = work * has->clock_hz / has->host_ops_per_second;
    rate.fixed_cycles = 0;
  } else if (engine == NNK_ENGINE_DMA) {
    rate.cycles = (double)nnk_element_bytes(out) * has->clock_hz / has->scratchpad_bytes_per_second;
    if (has->is_npu && rate.dram_bytes > 0) rate.fixed_cycles = (double)has->dma_latency_cycles;
    // Copies within the chip follow the results that they move, as stores do, so loads run ahead.
    if (!stage->operand_count || nnk_on_chip(nnk_buffer_of(group, &stage->operands[0])))
      rate.track = NNK_TRACK_STORE;
  } else if (engine == NNK_ENGINE_CONV) {
    rate_array(has, group, stage, &rate);
    if (!has->is_npu) adjust_for_cpu(has, group, stage, work, &rate);
  } else {
    rate.cycles = work / lanes_of(has, engine);
  }
  if (!has->is_npu) rate_runs(target, group, stage, &rate);
  if (!has->is_npu || group->tiling.on_host) rate.track = NNK_ENGINE_HOST;
  if (rate.track == NNK_ENGINE_HOST)
    rate.cycles += nnk_dram_cycles(target, rate.dram_bytes);
  else
    rate.cycles = fmax(rate.cycles, nnk_dram_cycles(target, rate.dram_bytes));
  return rate;
}

nnk_cost nnk_command_cost(const nnk_rate *rate, double rows, double columns, double channels) {
  double padded = round_up(rows, rate->granule[0]) * round_up(columns, rate->granule[1]) *
                  round_up(channels, rate->granule[2]);
  double runs = channels < rate->all_channels ? rows * columns : rows;
  return (nnk_cost){rate->fixed_cycles + rate->channel_cycles * channels + rate->cycles * padded +
                        rate->pixel_cycles * rows * columns + rate->run_cycles * runs,
                    rate->dram_bytes * rows * columns * channels};
}
