// Each of the loader's and the simulator's guards stops a program that was damaged on purpose.
#include "nnkit.h"
#include "runtime/file.h"
#include "runtime/stage.h"
#include "sim/simulate.h"
#include "tiles.h"

enum { SIDE = 96, ELEMENTS = 3 * SIDE * SIDE, SCRATCHPAD = 48 * 1024 };

// The demo enhancer has convolutions and a global pool, and at this size it spills to DRAM.
static nnk_program *compile_enhancer(void) {
  static const int64_t SHAPE[] = {1, 3, SIDE, SIDE};
  static const nnk_input_spec INPUT = {.shape = SHAPE, .rank = 4};
  nnk_model model = {.size = sizeof model,
                     .path = NNK_SOURCE_DIR "/python/nnkit/demo/enhancer.onnx",
                     .inputs = &INPUT,
                     .input_count = 1};
  nnk_target target;
  nnk_graph *graph = NULL;
  nnk_program *program = NULL;
  nnk_diag diag = {0};
  REQUIRE(!nnk_builtin_target("k230-ideal", &target, &diag), "%s", diag.message);
  target.has.scratchpad_bytes = SCRATCHPAD;
  nnk_compile_options options = {.size = sizeof options, .target = &target};
  REQUIRE(!nnk_graph_load(&model, NULL, &graph, &diag) &&
              !nnk_compile(graph, &options, NULL, &program, &diag),
          "%s", diag.message);
  nnk_graph_release(graph);
  return program;
}

typedef struct {
  nnk_group *group;
  nnk_stage *stage;
} place;

static place find(nnk_program *program, bool (*wanted)(const nnk_group *, const nnk_stage *)) {
  for (nnk_group *g = program->groups.items; g < program->groups.items + program->groups.count; g++)
    for (nnk_stage *stage = g->stages; stage < g->stages + g->stage_count; stage++)
      if (wanted(g, stage)) return (place){g, stage};
  REQUIRE(false, "the program has no such stage");
  return (place){0};
}

static bool is_global_pool(const nnk_group *group, const nnk_stage *stage) {
  (void)group;
  return stage->kind == &nnk_stage_accumulate;
}

static bool is_window(const nnk_group *group, const nnk_stage *stage) {
  return stage->kind == &nnk_stage_conv && stage->parameters->conv.window.kernel[0] == 3 &&
         group->tiling.iteration_rows < group->tiling.tile_height &&
         nnk_buffer_of(group, stage->operands)->memory == NNK_RING_BUFFER;
}

static bool is_spill(const nnk_group *group, const nnk_stage *stage) {
  return stage->kind == &nnk_stage_copy && nnk_buffer_of(group, &stage->out)->memory == NNK_SPILLED;
}

static bool is_map(const nnk_group *group, const nnk_stage *stage) {
  return stage->kind == &nnk_stage_map &&
         nnk_buffer_of(group, &stage->out)->memory == NNK_RING_BUFFER &&
         nnk_buffer_of(group, stage->operands)->memory == NNK_RING_BUFFER;
}

static nnk_buffer *window_ring(nnk_program *program) {
  place conv = find(program, is_window);
  return &conv.group->buffers[conv.stage->operands[0].buffer];
}

static void remove_stage(nnk_group *group, nnk_stage *stage) {
  memmove(stage, stage + 1, (size_t)(group->stages + --group->stage_count - stage) * sizeof *stage);
}

static void leave_whole(nnk_program *program) { (void)program; }

static void widen_pool_window(nnk_program *program) {
  static nnk_parameters wider;
  nnk_stage *pool = find(program, is_global_pool).stage;
  wider = *pool->parameters;
  wider.reduce.piece[0] = 16;
  wider.reduce.piece[1] = 17;
  pool->parameters = &wider;
}

static void shrink_scratchpad(nnk_program *program) { program->target.has.scratchpad_bytes /= 4; }
static void move_ring_out(nnk_program *program) { window_ring(program)->offset += SCRATCHPAD; }
static void narrow_ring(nnk_program *program) { window_ring(program)->row_bytes = 16; }
static void shorten_ring(nnk_program *program) { window_ring(program)->slots = 2; }
static void shrink_dram(nnk_program *program) { program->sizes.spilled /= 2; }

static void drop_weight_load(nnk_program *program) {
  place conv = find(program, is_window);
  nnk_stage *load = conv.group->stages;
  while (load->out.buffer != conv.stage->operands[1].buffer) load++;
  remove_stage(conv.group, load);
}

static void drop_spills(nnk_program *program) {
  nnk_group *group = find(program, is_spill).group;
  for (int s = group->stage_count - 1; s >= 0; s--)
    if (is_spill(group, &group->stages[s])) remove_stage(group, &group->stages[s]);
}

// The bias lands on the weights, which are loaded just before it.
static void overlap_ring_buffers(nnk_program *program) {
  place conv = find(program, is_window);
  conv.group->buffers[conv.stage->operands[2].buffer].offset =
      conv.group->buffers[conv.stage->operands[1].buffer].offset;
}

// A map may work in place, but not with its rows laid out in two ways.
static void skew_map(nnk_program *program) {
  place map = find(program, is_map);
  nnk_buffer *in = &map.group->buffers[map.stage->operands[0].buffer];
  const nnk_buffer *out = nnk_buffer_of(map.group, &map.stage->out);
  in->offset = out->offset;
  in->slots = out->slots;
  in->row_bytes = out->row_bytes - 4;
}

static void read_weights_from_dram(nnk_program *program) {
  place conv = find(program, is_window);
  nnk_stage *load = conv.group->stages;
  while (load->out.buffer != conv.stage->operands[1].buffer) load++;
  conv.stage->operands[1] = load->operands[0];
}

static const struct {
  void (*damage)(nnk_program *program);
  const char *complaint;
} CASES[] = {
    {leave_whole, NULL},
    {widen_pool_window, "pool-area): A pooling window covers at most 256 pixels. Here it is 272."},
    {shrink_scratchpad, "out of bounds of the 12288-byte scratchpad"},
    {move_ring_out, "is out of bounds"},
    {narrow_ring, "out of bounds of its scratchpad buffer"},
    {shorten_ring, "out of bounds of its scratchpad buffer"},
    {shrink_dram, "is out of bounds"},
    {drop_weight_load, "conv command"},
    {drop_spills, "DRAM bytes that were never written"},
    {overlap_ring_buffers, "scratchpad bytes that were never written, or have been overwritten"},
    {skew_map, "a map stage writes over its own operand"},
    {read_weights_from_dram, "conv engine cannot reach DRAM"},
};

static nnk_status load_and_simulate(const nnk_bytes *file, nnk_diag *diag) {
  static float in[ELEMENTS], out[ELEMENTS];
  nnk_program *program = NULL;
  NNK_TRY(nnk_program_load_memory(file->data, file->size, NULL, &program, diag));
  nnk_timing timing;
  nnk_timing_options options = {NULL, &(nnk_binding){in, sizeof in},
                                &(nnk_binding){out, sizeof out}};
  nnk_status status = nnk_time_program(program, &options, &timing, diag);
  if (status == NNK_OK) nnk_arena_release(&timing.arena);
  nnk_program_release(program);
  return status;
}

static void test_damaged_commands(void) {
  for (size_t i = 0; i < NNK_COUNT(CASES); i++) {
    nnk_program *program = compile_enhancer();
    nnk_bytes file = nnk_bytes_make((nnk_allocator){0});
    CASES[i].damage(program);
    nnk_program_encode(program, NULL, 0, &file);
    nnk_diag diag = {0};
    nnk_status status = load_and_simulate(&file, &diag);
    const char *complaint = CASES[i].complaint;
    REQUIRE(complaint ? status == NNK_BAD_PROGRAM && strstr(diag.message, complaint) : !status,
            "case %zu: status %d, '%s'", i, (int)status, diag.message);
    nnk_bytes_release(&file);
    nnk_program_release(program);
  }
}

static void test_damaged_bytes(void) {
  nnk_program *program = compile_enhancer();
  nnk_bytes file = nnk_bytes_make((nnk_allocator){0});
  nnk_program_encode(program, NULL, 0, &file);
  for (int trial = 0; trial < 500; trial++) {
    size_t at = trial < 32 ? (size_t)trial : (size_t)draw(0, (int64_t)file.size - 1);
    unsigned char bit = (unsigned char)(1U << draw(0, 7));
    file.data[at] ^= bit;
    REQUIRE(load_and_simulate(&file, NULL) == NNK_BAD_PROGRAM, "a flip at byte %zu passed", at);
    file.data[at] ^= bit;
    nnk_bytes cut = {.data = file.data, .size = at};
    REQUIRE(load_and_simulate(&cut, NULL) == NNK_BAD_PROGRAM, "a cut at byte %zu passed", at);
  }
  nnk_bytes_release(&file);
  nnk_program_release(program);
}

int main(void) {
  test_damaged_commands();
  test_damaged_bytes();
  return 0;
}
