// What threads may share: a graph while it is compiled, and a program while it runs. Each caller
// has a pool of its own, and every result has the bits of one thread's. Best under ThreadSanitizer.
#include <stdio.h>
#include <string.h>

#include "nnkit.h"

#ifdef NNK_NO_THREADS
int main(void) { return puts("skipped: built without threads") < 0; }
#else
#include <pthread.h>

// The picture is large enough to be cut into jobs.
enum { ROWS = 64, COLUMNS = 64, ELEMENTS = 3 * ROWS * COLUMNS, CALLERS = 3 };

static float dark[ELEMENTS];

typedef struct caller {
  const nnk_graph *graph;
  const nnk_compile_options *options;
  const nnk_program *shared;  // NULL compiles one from `graph`
  int threads;
  nnk_status status;
  nnk_diag diag;
  float bright[ELEMENTS];
} caller;

static void *call(void *user) {
  caller *self = user;
  nnk_program *own = NULL;
  nnk_context *context = NULL;
  nnk_context_options options = {.size = sizeof options, .threads = self->threads};
  nnk_binding input = {dark, sizeof dark}, output = {self->bright, sizeof self->bright};
  nnk_status status = NNK_OK;
  if (!self->shared) status = nnk_compile(self->graph, self->options, NULL, &own, &self->diag);
  if (!status)
    status = nnk_context_create(own ? own : self->shared, &options, &context, &self->diag);
  for (int i = 0; i < 2 && !status; i++) status = nnk_run(context, &input, &output, &self->diag);
  nnk_context_release(context);
  nnk_program_release(own);
  self->status = status;
  return NULL;
}

static int differs(const caller *one, const caller *reference) {
  int wrong = one->status != NNK_OK;
  for (int i = 0; i < ELEMENTS; i++) wrong |= one->bright[i] != reference->bright[i];
  if (wrong) printf("%d threads differ from one. %s\n", one->threads, one->diag.message);
  return wrong;
}

// The shared program has not run before, so the callers also race to prepare its weights.
static int count_failures(const nnk_graph *graph, const nnk_compile_options *options) {
  nnk_program *program = NULL;
  caller reference = {graph, options, .threads = 1}, callers[CALLERS];
  call(&reference);
  if (reference.status || nnk_compile(graph, options, NULL, &program, &reference.diag))
    return puts(reference.diag.message), 1;
  pthread_t ids[CALLERS];
  int started = 0;
  for (; started < CALLERS; started++) {
    callers[started] = (caller){graph, options, started ? program : NULL, 2 + started};
    if (pthread_create(&ids[started], NULL, call, &callers[started])) break;
  }
  int failures = CALLERS - started;
  for (int i = 0; i < started; i++)
    failures += pthread_join(ids[i], NULL) || differs(&callers[i], &reference);
  nnk_program_release(program);
  return failures;
}

static nnk_status read_dark(void *user, int64_t index, const void **inputs, nnk_diag *diag) {
  (void)user, (void)diag;
  inputs[0] = index ? NULL : dark;
  return NNK_OK;
}

int main(void) {
  for (int i = 0; i < ELEMENTS; i++) dark[i] = (float)(i * 37 % 64) / 255;
  nnk_input_spec input = {.shape = (const int64_t[]){1, 3, ROWS, COLUMNS}, .rank = 4};
  nnk_model model = {sizeof model, NNK_SOURCE_DIR "/python/nnkit/demo/enhancer.onnx",
                     .inputs = &input, .input_count = 1};
  nnk_quantize_options plain = {sizeof plain,
                                {.read = read_dark},
                                NNK_QUANT_INT8,
                                .ranges = NNK_RANGES_MINMAX,
                                .rounding = NNK_ROUNDING_NEAREST};
  nnk_graph *graph = NULL;
  int failures = nnk_graph_load(&model, NULL, &graph, NULL) != NNK_OK;
  nnk_compile_options options = {.size = sizeof options};
  if (!failures) failures = count_failures(graph, &options);
  options.quantize = &plain;
  if (!failures) failures = count_failures(graph, &options);
  nnk_graph_release(graph);
  return failures != 0;
}
#endif
