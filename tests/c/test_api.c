// The public API from end to end: results, options from other releases, cancelling, and the failure
// of each allocation in turn.
#include <execinfo.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nnkit.h"

#define EXPECT(condition) \
  ((condition) ? (void)0 : (void)(failures++, printf("line %d: %s\n", __LINE__, #condition)))

enum { SIDE = 12, ELEMENTS = 3 * SIDE * SIDE };

static int failures, trials;
static bool exhaustive;
static float dark[ELEMENTS];
static char path[] = "nnkit-test-XXXXXX";

typedef struct ledger {
  long allocations, live;
  bool failing;
  bool failed;  // this process is a child, in which an allocation failed
  long reports, cancel_at, lines;
} ledger;

// A child goes on without the memory while its parent waits, so no trial repeats the work before
// it.
static bool fails_in_a_child(ledger *book) {
  trials++;
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) return book->failed = true;
  int ending = -1;
  EXPECT(child > 0 && waitpid(child, &ending, 0) == child && ending == 0);
  if (failures) printf("when allocation %ld fails\n", book->allocations);
  return false;
}

// Whether no allocation has come through these callers before, this test's and the arena's
// included.
static bool is_new_place(void) {
  static bool seen[1 << 20];
  void *callers[10];
  uint64_t hash = 0;
  for (int i = backtrace(callers, sizeof callers / sizeof *callers); i > 0; i--)
    hash =
        (hash + (uintptr_t)callers[i - 1] - (uintptr_t)is_new_place) * UINT64_C(0x9e3779b97f4a7c15);
  bool is_new = !seen[hash >> 44];
  seen[hash >> 44] = true;
  return is_new;
}

static void *allocate(void *user, size_t bytes) {
  ledger *book = user;
  book->allocations++;
  bool due = book->failing && !book->failed && !failures && (exhaustive || is_new_place());
  if (due && fails_in_a_child(book)) return NULL;
  book->live++;
  return malloc(bytes);
}

static void release(void *user, void *memory) {
  ((ledger *)user)->live--;
  free(memory);
}

static void count_line(void *user, nnk_log_level level, const char *message) {
  ((ledger *)user)->lines += level == NNK_LOG_INFO && *message;
}

static int progress(void *user, const char *task, int64_t done, int64_t total) {
  ledger *book = user;
  EXPECT(*task && done >= 0 && (!total || done <= total));
  return ++book->reports == book->cancel_at;
}

static nnk_status read_sample(void *user, int64_t index, const void **inputs, nnk_diag *diag) {
  (void)diag;
  if (index == 0) inputs[0] = user;
  return NNK_OK;
}

static void count_error(void *user, const nnk_finding *finding) {
  *(int *)user += finding->severity == NNK_SEVERITY_ERROR;
}

static nnk_model enhancer(void) {
  static const int64_t SHAPE[] = {1, 3, SIDE, SIDE};
  static const nnk_input_spec INPUT = {.shape = SHAPE, .rank = 4};
  return (nnk_model){.size = sizeof(nnk_model),
                     .path = NNK_SOURCE_DIR "/python/nnkit/demo/enhancer.onnx",
                     .inputs = &INPUT,
                     .input_count = 1};
}

static nnk_status count_bytes(void *user, const nnk_tensor_info *tensor, const void *values,
                              nnk_diag *diag) {
  (void)diag;
  EXPECT(isfinite(*(const float *)values));
  *(size_t *)user += tensor->bytes;
  return NNK_OK;
}

// Compares a quantized program with its model, and keeps its output and a tensor that was fused.
static nnk_status look_inside(const nnk_program *program, const nnk_graph *graph,
                              const nnk_env *env, nnk_diag *diag) {
  static const char *const NAMES[] = {"bright", "/tail/Conv_output_0", "/se1/Mul_output_0"};
  size_t bytes = 0;
  nnk_binding input = {dark, sizeof dark};
  nnk_keep_options keep = {sizeof keep, &input, NAMES, 3, graph, &bytes, count_bytes};
  nnk_compare_options options = {sizeof options, {dark, read_sample, 1}};
  nnk_comparison *comparison = NULL;
  nnk_status status = nnk_compare(program, graph, &options, env, &comparison, diag);
  if (!status) status = nnk_keep(program, &keep, env, diag);
  EXPECT(status || (nnk_comparison_output(comparison, 0)->closeness.psnr > 35 &&
                    !nnk_comparison_output(comparison, 1) &&
                    nnk_comparison_layer(comparison, 1)->own.psnr > 35 && bytes > 2 * sizeof dark));
  nnk_comparison_release(comparison);
  return status;
}

// Compiles, saves, loads, runs into `ran`, and simulates, which must agree.
static nnk_status journey(ledger *book, const nnk_quantize_options *quantize, float *ran) {
  nnk_env env = {sizeof env, book, allocate, release, count_line, progress};
  nnk_model model = enhancer();
  nnk_target *target = NULL;
  nnk_graph *graph = NULL;
  nnk_program *compiled = NULL, *loaded = NULL;
  nnk_context *context = NULL;
  nnk_simulation *simulation = NULL;
  float simulated[ELEMENTS];
  nnk_binding input = {dark, sizeof dark};
  nnk_diag diag = {0};

  nnk_status status = nnk_target_create("k230", &env, &target, &diag);
  nnk_compile_options options = {.size = sizeof options, .target = target, .quantize = quantize};
  if (!status) status = nnk_graph_load(&model, &env, &graph, &diag);
  if (!status) status = nnk_compile(graph, &options, &env, &compiled, &diag);
  if (!status && quantize) status = look_inside(compiled, graph, &env, &diag);
  nnk_graph_release(graph);
  nnk_target_release(target);
  if (!status) status = nnk_program_save(compiled, path, NULL, &env, &diag);
  if (!status) status = nnk_program_load_file(path, &env, &loaded, &diag);
  if (!status) status = nnk_context_create(loaded, NULL, &context, &diag);
  long before = book->allocations;
  if (!status) status = nnk_run(context, &input, &(nnk_binding){ran, sizeof dark}, &diag);
  EXPECT(book->allocations == before);
  nnk_binding output = {simulated, sizeof simulated};
  if (!status) status = nnk_simulate(compiled, &input, &output, NULL, &env, &simulation, &diag);
  for (int i = 0; !status && i < ELEMENTS; i++)
    EXPECT(fabsf(ran[i] - simulated[i]) <= (quantize ? 0 : 1e-4F));
  EXPECT(status || nnk_simulation_totals(simulation)->dram_bytes >= 2 * (int64_t)sizeof dark);
  EXPECT(!status || (diag.status == status && *diag.message));

  nnk_simulation_release(simulation);
  nnk_context_release(context);
  nnk_program_release(loaded);
  nnk_program_release(compiled);
  EXPECT(book->live == 0);
  return status;
}

// Fails allocations in turn, and cancels at some reports.
static void test_journey(const nnk_quantize_options *quantize, float *bright) {
  ledger whole = {0};
  EXPECT(journey(&whole, quantize, bright) == NNK_OK);
  EXPECT(whole.lines > 0 && whole.reports > 0);
  float again[ELEMENTS];
  ledger failing = {.failing = true};
  nnk_status status = journey(&failing, quantize, again);
  // A log line may be done without.
  EXPECT(status == NNK_OK || (failing.failed && status == NNK_NO_MEMORY));
  for (int i = 0; status == NNK_OK && i < ELEMENTS; i++) EXPECT(again[i] == bright[i]);
  if (failing.failed) {
    fflush(stdout);
    _exit(failures != 0);
  }
  for (long at = 1; at <= whole.reports; at += 1 + whole.reports / 10)
    EXPECT(journey(&(ledger){.cancel_at = at}, quantize, again) == NNK_CANCELLED);
}

static void test_check(void) {
  nnk_model model = enhancer();
  int errors = 0;
  EXPECT(nnk_check(&model, NULL, count_error, &errors, NULL, NULL) == NNK_OK && errors == 0);
  model.size = offsetof(nnk_model, inputs);  // as from a release without them: sizes stay dynamic
  EXPECT(nnk_check(&model, NULL, count_error, &errors, NULL, NULL) == NNK_OK && errors == 1);
}

static void test_sizes_of_structs(void) {
  struct {
    nnk_env env;
    size_t from_a_later_release;
  } later = {{.size = sizeof later}};
  nnk_target *target = NULL;
  nnk_diag diag = {0};
  EXPECT(nnk_target_create("cpu", &later.env, &target, &diag) == NNK_OK);
  nnk_target_release(target);
  later.from_a_later_release = 1;
  EXPECT(nnk_target_create("cpu", &later.env, &target, &diag) == NNK_UNSUPPORTED && !target);

  nnk_model model = enhancer();
  nnk_graph *graph = NULL;
  nnk_program *program = NULL;
  EXPECT(nnk_graph_load(&model, NULL, &graph, &diag) == NNK_OK);
  nnk_compile_options unsized = {.optimize = NNK_OPTIMIZE_MEMORY};
  EXPECT(nnk_compile(graph, &unsized, NULL, &program, &diag) == NNK_BAD_INPUT && !program);
  EXPECT(strstr(diag.message, "sizeof(nnk_compile_options)") != NULL);
  nnk_graph_release(graph);
}

static void test_uncalibrated(void) {
  nnk_model model = enhancer();
  nnk_quantize_options quantize = {.size = sizeof quantize, .precision = NNK_QUANT_INT8};
  nnk_compile_options options = {.size = sizeof options, .quantize = &quantize};
  nnk_graph *graph = NULL;
  nnk_program *program = NULL;
  nnk_simulation *estimate = NULL;
  EXPECT(!nnk_graph_load(&model, NULL, &graph, NULL) &&
         !nnk_compile(graph, &options, NULL, &program, NULL) &&
         !nnk_estimate(program, NULL, &estimate, NULL));
  if (estimate) {
    EXPECT(nnk_graph_input(graph, 0).bytes == sizeof dark && !nnk_graph_input(graph, 1).name);
    EXPECT(nnk_simulation_totals(estimate)->cycles > 0 && nnk_simulation_layer(estimate, 0));
    EXPECT(!nnk_simulation_layer(estimate, nnk_program_layer_count(program)));
    EXPECT(nnk_program_save(program, path, NULL, NULL, NULL) == NNK_BAD_INPUT);
  }
  nnk_simulation_release(estimate);
  nnk_program_release(program);
  nnk_graph_release(graph);
}

// Fails the first allocation from each place in the code, or with "all" every one of them.
int main(int argc, char **argv) {
  exhaustive = argc > 1 && !strcmp(argv[1], "all");
  int file = mkstemp(path);
  if (file < 0) return 1;
  close(file);
  for (int i = 0; i < ELEMENTS; i++) dark[i] = 0.1F + 0.08F * sinf(0.1F * (float)i);

  float exact[ELEMENTS] = {0}, rounded[ELEMENTS] = {0};
  nnk_quantize_options quantize = {
      .size = sizeof quantize, .samples = {dark, read_sample, 1}, .precision = NNK_QUANT_INT8};
  test_journey(NULL, exact);
  test_journey(&quantize, rounded);
  quantize.precision = NNK_QUANT_AUTO;
  quantize.min_psnr = 70;  // out of reach, so that all is tried
  test_journey(&quantize, rounded);
  for (int i = 0; i < ELEMENTS; i++)
    EXPECT(exact[i] > dark[i] && fabsf(exact[i] - rounded[i]) < 0.03F);
  test_check();
  test_sizes_of_structs();
  test_uncalibrated();
  printf("failed %d allocations in turn\n", trials);
  remove(path);
  return failures != 0;
}
