#include "sim/planned.h"

#include <string.h>

#include "base/limits.h"

void nnk_add_price(nnk_price *call, nnk_price layer) {
  call->launch_cycles = nnk_saturating_add(call->launch_cycles, layer.launch_cycles);
  call->load_cycles = nnk_saturating_add(call->load_cycles, layer.load_cycles);
  call->weight_cycles = nnk_saturating_add(call->weight_cycles, layer.weight_cycles);
  call->compute_cycles = nnk_saturating_add(call->compute_cycles, layer.compute_cycles);
  call->store_cycles = nnk_saturating_add(call->store_cycles, layer.store_cycles);
  call->dram_bytes = nnk_saturating_add(call->dram_bytes, layer.dram_bytes);
  call->scratchpad_bytes = nnk_max(call->scratchpad_bytes, layer.scratchpad_bytes);
}

int64_t nnk_call_cycles(nnk_price call) {
  int64_t before = nnk_saturating_add(call.launch_cycles, call.load_cycles);
  int64_t during = nnk_max(call.compute_cycles, call.weight_cycles);
  return nnk_saturating_add(nnk_saturating_add(before, during), call.store_cycles);
}

static nnk_engine engine_of(const nnk_layer *layer) {
  for (int engine = 0; engine < NNK_ENGINE_HOST; engine++) {
    if (strcmp(layer->info.engine, nnk_engine_name((nnk_engine)engine)) == 0)
      return (nnk_engine)engine;
  }
  return NNK_ENGINE_HOST;
}

// Puts `event`, whose `busy` is set, at `*clock`, and moves that on.
static bool add_event(nnk_timing *timing, nnk_event event, int64_t *clock) {
  if (event.busy == 0) return true;
  event.begin = *clock;
  event.end = *clock = nnk_saturating_add(*clock, event.busy);
  event.commands = 1;
  int64_t *busy = &timing->engine_cycles[event.engine];
  *busy = nnk_saturating_add(*busy, event.busy);
  return NNK_PUSH(&timing->arena, &timing->events, event);
}

// When the next of each of a call's parts begins.
typedef struct clocks {
  int64_t launch, load, weights, compute, store;
} clocks;

static bool add_layer(nnk_timing *timing, const nnk_layer *layer, int64_t index, clocks *next) {
  const nnk_price *price = &layer->price;
  nnk_engine engine = engine_of(layer);
  nnk_engine mover = engine == NNK_ENGINE_HOST ? NNK_ENGINE_HOST : NNK_ENGINE_DMA;
  timing->layers[index] = (nnk_layer_cost){
      .compute_cycles = price->compute_cycles,
      .memory_cycles = price->load_cycles + price->weight_cycles + price->store_cycles,
      .dram_bytes = price->dram_bytes};
  nnk_event launch = {NNK_ENGINE_HOST, index, .busy = price->launch_cycles};
  nnk_event load = {mover, index, .busy = price->load_cycles};
  nnk_event weights = {NNK_ENGINE_DMA, index, .busy = price->weight_cycles, .weights = true};
  nnk_event compute = {engine, index, .busy = price->compute_cycles,
                       .outward = engine == NNK_ENGINE_DMA};
  nnk_event store = {mover, index, .busy = price->store_cycles, .outward = mover == NNK_ENGINE_DMA};
  return add_event(timing, launch, &next->launch) && add_event(timing, load, &next->load) &&
         add_event(timing, weights, &next->weights) && add_event(timing, compute, &next->compute) &&
         add_event(timing, store, &next->store);
}

static bool add_call(const nnk_program *program, int64_t begin, int64_t end, nnk_timing *timing) {
  const nnk_layer *layers = program->layers.items;
  nnk_price call = {0};
  for (int64_t i = begin; i < end; i++) nnk_add_price(&call, layers[i].price);
  clocks next = {.launch = timing->cycles};
  next.load = nnk_saturating_add(next.launch, call.launch_cycles);
  next.weights = next.compute = nnk_saturating_add(next.load, call.load_cycles);
  next.store = nnk_saturating_add(next.compute, nnk_max(call.compute_cycles, call.weight_cycles));
  int64_t finish = nnk_saturating_add(timing->cycles, nnk_call_cycles(call));
  timing->groups[timing->group_count++] =
      (nnk_group_cost){timing->cycles, finish, call.scratchpad_bytes};
  timing->cycles = finish;
  if (call.launch_cycles > 0) timing->npu_calls++;
  timing->dram_bytes = nnk_saturating_add(timing->dram_bytes, call.dram_bytes);
  timing->scratchpad_peak = nnk_max(timing->scratchpad_peak, call.scratchpad_bytes);
  for (int64_t i = begin; i < end; i++) {
    if (!add_layer(timing, &layers[i], i, &next)) return false;
  }
  return true;
}

nnk_status nnk_time_plan(const nnk_program *program, nnk_timing *timing, nnk_diag *diag) {
  const nnk_layer *layers = program->layers.items;
  int64_t count = program->layers.count;
  timing->layers = NNK_NEW(&timing->arena, nnk_layer_cost, count);
  timing->groups = NNK_NEW(&timing->arena, nnk_group_cost, count);
  if (!timing->layers || !timing->groups) return nnk_out_of_memory(diag);
  timing->group_count = 0;
  for (int64_t begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && layers[end].info.group == layers[begin].info.group) end++;
    if (!add_call(program, begin, end, timing)) return nnk_out_of_memory(diag);
  }
  timing->seconds = (double)timing->cycles / program->target.has.clock_hz;
  timing->dram_footprint = program->sizes.planned_footprint;
  return NNK_OK;
}
