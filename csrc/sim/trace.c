// The timeline as Chrome trace JSON.
#include <math.h>

#include "sim/cost.h"
#include "sim/simulate.h"

static const char *track_name(const nnk_program *program, int track) {
  if (track == NNK_TRACK_STORE) return "dma store";
  if (track == NNK_ENGINE_DMA) return "dma load";
  return program->target.has.is_npu ? nnk_engine_name((nnk_engine)track) : "cpu";
}

static int track_of(const nnk_event *event) {
  return event->outward ? NNK_TRACK_STORE : (int)event->engine;
}

static int64_t nanoseconds(const nnk_program *program, int64_t cycles) {
  return llround(fmin((double)cycles * 1e9 / program->target.has.clock_hz, 0x1p62));
}

// Times are microseconds. Printing them from integers keeps the C locale's decimal separator out.
static void put_time(nnk_bytes *json, const char *key, int64_t time) {
  nnk_bytes_printf(json, ",\"%s\":%lld.%03d", key, (long long)(time / 1000), (int)(time % 1000));
}

void nnk_timing_trace(const nnk_timing *timing, const nnk_program *program, nnk_bytes *json) {
  nnk_bytes_printf(
      json,
      "{\"traceEvents\":[\n"
      "{\"ph\":\"M\",\"pid\":1,\"tid\":0,\"name\":\"process_name\",\"args\":{\"name\":");
  nnk_bytes_json_string(json, program->target.name);
  nnk_bytes_printf(json, "}}");
  bool named[NNK_TRACK_COUNT] = {0};
  for (int64_t i = 0; i < timing->events.count; i++) {
    const nnk_event *event = &timing->events.items[i];
    int track = track_of(event);
    if (!named[track])
      nnk_bytes_printf(json,
                       ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\","
                       "\"args\":{\"name\":\"%s\"}}",
                       track + 1, track_name(program, track));
    named[track] = true;
    nnk_bytes_printf(json, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"name\":", track + 1);
    nnk_bytes_json_string(json, program->layers.items[event->layer].info.name);
    int64_t begin = nanoseconds(program, event->begin);
    put_time(json, "ts", begin);
    put_time(json, "dur", nanoseconds(program, event->end) - begin);
    nnk_bytes_printf(json, ",\"args\":{\"commands\":%lld,\"busy_cycles\":%lld}}",
                     (long long)event->commands, (long long)event->busy);
  }
  for (int64_t g = 0; g < timing->group_count; g++) {
    nnk_bytes_printf(json, ",\n{\"ph\":\"C\",\"pid\":1,\"tid\":0,\"name\":\"scratchpad\"");
    put_time(json, "ts", nanoseconds(program, timing->groups[g].begin));
    nnk_bytes_printf(json, ",\"args\":{\"bytes\":%lld}}",
                     (long long)timing->groups[g].scratchpad_bytes);
  }
  nnk_bytes_printf(json, "\n]}\n");
}
