// Compiles a model of one picture for the K230 at 640x360: compile model.onnx model.nnk
#include <nnkit.h>
#include <stdio.h>

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("usage: compile model.onnx model.nnk\n", stderr);
    return 2;
  }
  const int64_t shape[] = {1, 3, 360, 640};
  nnk_input_spec input = {.shape = shape, .rank = 4};
  nnk_model model = {.size = sizeof model, .path = argv[1], .inputs = &input, .input_count = 1};
  nnk_target *target = NULL;
  nnk_graph *graph = NULL;
  nnk_program *program = NULL;
  nnk_simulation *estimate = NULL;
  nnk_diag diag;

  nnk_status status = nnk_target_create("k230", NULL, &target, &diag);
  nnk_compile_options options = {.size = sizeof options, .target = target};
  if (!status) status = nnk_graph_load(&model, NULL, &graph, &diag);
  if (!status) status = nnk_compile(graph, &options, NULL, &program, &diag);
  if (!status) status = nnk_program_save(program, argv[2], NULL, NULL, &diag);
  if (!status) status = nnk_estimate(program, NULL, &estimate, &diag);
  if (status)
    fprintf(stderr, "%s\n", diag.message);
  else
    printf("%.1f ms a frame, estimated\n", 1e3 * nnk_simulation_totals(estimate)->seconds);

  nnk_simulation_release(estimate);
  nnk_program_release(program);
  nnk_graph_release(graph);
  nnk_target_release(target);
  return status != NNK_OK;
}
