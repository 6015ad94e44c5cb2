#include "tools/arguments.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

const char NNK_USAGE[] =
    "usage: nnk COMMAND MODEL [INPUT...] [flags]\n"
    "\n"
    "  check     model.onnx                     list every problem and host fallback\n"
    "  compile   model.onnx -o model.nnk        compile a program\n"
    "  quantize  model.onnx -o quantized.onnx   write quantized (QDQ) ONNX\n"
    "  run       model.nnk x.bin -o y.bin       run on this machine\n"
    "  simulate  model.nnk [x.bin -o y.bin]     simulate, or estimate if there is no input\n"
    "\n"
    "run and simulate also take an ONNX file. A tensor's file holds its elements alone, "
    "row-major,\n"
    "as NumPy's tofile writes them; a sample's file holds each input in turn.\n"
    "\n"
    "  -o, --output FILE          repeat it for each output of a program\n"
    "  -t, --target NAME          cpu (the default), k230 or ethos-u65\n"
    "      --set FIGURE=VALUE     change a figure of the target, such as scratchpad_bytes\n"
    "      --shape NAME=1x3xHxW   fix an input's shape\n"
    "      --constant NAME=VALUE  fix an input to one value\n"
    "      --sample FILE          a calibration sample; repeat it for each\n"
    "      --precision TYPE       int8, int16, or auto (the default with samples)\n"
    "      --min-psnr DB          what auto must reach (40)\n"
    "      --optimize GOAL        time (the default), traffic or memory\n"
    "      --dump-dir FOLDER      write each step of the compiler there\n"
    "      --strip                save the program without its graph\n"
    "      --threads N            for run (1)\n"
    "      --repeats N            run this many times, and print the least time (1)\n"
    "      --trace FILE           for simulate: write a trace for Perfetto\n"
    "  -v, --verbose              log each step; -vv for details\n"
    "  -h, --help, --version\n"
    "\n"
    "Exit codes: 0 done; 1 a problem with the model or a file; 2 wrong usage.\n";

enum { STRIP = 256, THREADS, REPEATS, TRACE, VERSION };
enum { SET = 512, SHAPE, CONSTANT, SAMPLE, PRECISION, MIN_PSNR, OPTIMIZE, DUMP_DIR };  // to compile

static const struct option FLAGS[] = {
    {"output", required_argument, NULL, 'o'},
    {"target", required_argument, NULL, 't'},
    {"set", required_argument, NULL, SET},
    {"shape", required_argument, NULL, SHAPE},
    {"constant", required_argument, NULL, CONSTANT},
    {"sample", required_argument, NULL, SAMPLE},
    {"precision", required_argument, NULL, PRECISION},
    {"min-psnr", required_argument, NULL, MIN_PSNR},
    {"optimize", required_argument, NULL, OPTIMIZE},
    {"dump-dir", required_argument, NULL, DUMP_DIR},
    {"strip", no_argument, NULL, STRIP},
    {"threads", required_argument, NULL, THREADS},
    {"repeats", required_argument, NULL, REPEATS},
    {"trace", required_argument, NULL, TRACE},
    {"verbose", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, VERSION},
    {0},
};

static nnk_status expected(const char *what, const char *text, nnk_diag *diag) {
  return nnk_fail(diag, NNK_BAD_INPUT, "expected %s, not '%s'", what, text);
}

static nnk_status parse_real(const char *text, double *value, nnk_diag *diag) {
  char *end = NULL;
  *value = strtod(text, &end);
  return end == text || *end ? expected("a number", text, diag) : NNK_OK;
}

static nnk_status parse_count(const char *text, int most, int *count, nnk_diag *diag) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  if (*end || value < 1 || value > most)
    return nnk_fail(diag, NNK_BAD_INPUT, "expected 1 to %d, not '%s'", most, text);
  *count = (int)value;
  return NNK_OK;
}

static nnk_status parse_word(const char *text, const char *const words[3], int *index,
                             nnk_diag *diag) {
  for (*index = 0; *index < 3; ++*index)
    if (!strcmp(text, words[*index])) return NNK_OK;
  return nnk_fail(diag, NNK_BAD_INPUT, "expected %s, %s or %s, not '%s'", words[0], words[1],
                  words[2], text);
}

// Ends `text` at its last "=", and points at what follows.
static nnk_status split(char *text, char **value, nnk_diag *diag) {
  char *equals = strrchr(text, '=');
  if (!equals || equals == text) return expected("NAME=VALUE", text, diag);
  *equals = 0;
  *value = equals + 1;
  return NNK_OK;
}

// The one spec of the named input, or NULL when memory runs out.
static nnk_input_spec *spec_named(nnk_arguments *to, const char *name) {
  for (int64_t i = 0; i < to->specs.count; i++)
    if (!strcmp(to->specs.items[i].name, name)) return &to->specs.items[i];
  if (!NNK_PUSH(&to->arena, &to->specs, (nnk_input_spec){.name = name})) return NULL;
  return &to->specs.items[to->specs.count - 1];
}

static nnk_status parse_shape(nnk_arguments *to, char *text, nnk_diag *diag) {
  char *sizes = NULL;
  NNK_TRY(split(text, &sizes, diag));
  nnk_input_spec *spec = spec_named(to, text);
  int64_t *shape = NNK_NEW(&to->arena, int64_t, NNK_MAX_RANK);
  if (!spec || !shape) return nnk_out_of_memory(diag);
  spec->shape = shape;
  spec->rank = 0;
  for (char *next = sizes, *end = NULL; *next; next = *end ? end + 1 : end) {
    int64_t size = strtoll(next, &end, 10);
    if (end == next || !strchr("x,", *end) || spec->rank == NNK_MAX_RANK)
      return expected("sizes like 1x3x360x640", sizes, diag);
    shape[spec->rank++] = size;
  }
  return NNK_OK;
}

static nnk_status parse_constant(nnk_arguments *to, char *text, nnk_diag *diag) {
  char *number = NULL;
  NNK_TRY(split(text, &number, diag));
  nnk_input_spec *spec = spec_named(to, text);
  double *value = NNK_NEW(&to->arena, double, 1);
  if (!spec || !value) return nnk_out_of_memory(diag);
  spec->value = value;
  spec->dtype = NNK_F64;
  spec->fill = true;
  return parse_real(number, value, diag);
}

static nnk_status parse_setting(nnk_arguments *to, char *text, nnk_diag *diag) {
  char *number = NULL;
  struct nnk_setting setting = {.figure = text};
  NNK_TRY(split(text, &number, diag));
  NNK_TRY(parse_real(number, &setting.value, diag));
  return NNK_PUSH(&to->arena, &to->settings, setting) ? NNK_OK : nnk_out_of_memory(diag);
}

static nnk_status add_path(nnk_arguments *to, nnk_paths *paths, const char *path, nnk_diag *diag) {
  return NNK_PUSH(&to->arena, paths, path) ? NNK_OK : nnk_out_of_memory(diag);
}

static nnk_status read_compiler_flag(nnk_arguments *to, int flag, char *value, nnk_diag *diag) {
  static const char *const PRECISIONS[] = {
      [NNK_QUANT_AUTO] = "auto", [NNK_QUANT_INT8] = "int8", [NNK_QUANT_INT16] = "int16"};
  static const char *const GOALS[] = {[NNK_OPTIMIZE_TIME] = "time",
                                      [NNK_OPTIMIZE_TRAFFIC] = "traffic",
                                      [NNK_OPTIMIZE_MEMORY] = "memory"};
  int index = 0;
  to->quantizes |= flag == SAMPLE || flag == PRECISION;
  switch (flag) {
    case SET:
      return parse_setting(to, value, diag);
    case SHAPE:
      return parse_shape(to, value, diag);
    case CONSTANT:
      return parse_constant(to, value, diag);
    case SAMPLE:
      return add_path(to, &to->samples, value, diag);
    case MIN_PSNR:
      return parse_real(value, &to->quantize.min_psnr, diag);
    case PRECISION:
      NNK_TRY(parse_word(value, PRECISIONS, &index, diag));
      to->quantize.precision = (nnk_quant_precision)index;
      return NNK_OK;
    case OPTIMIZE:
      NNK_TRY(parse_word(value, GOALS, &index, diag));
      to->optimize = (nnk_optimize)index;
      return NNK_OK;
    default:
      *(flag == DUMP_DIR ? &to->dump_dir : &to->target) = value;
      return NNK_OK;
  }
}

static nnk_status read_flag(nnk_arguments *to, const struct option *flag, char *value,
                            nnk_diag *diag) {
  if (flag->val >= SET || flag->val == 't') {
    to->compiler_flag = flag->name;
    return read_compiler_flag(to, flag->val, value, diag);
  }
  if (flag->val == 'o') return add_path(to, &to->outputs, value, diag);
  if (flag->val == THREADS) return parse_count(value, NNK_MAX_THREADS, &to->threads, diag);
  if (flag->val == REPEATS) return parse_count(value, INT32_MAX, &to->repeats, diag);
  if (flag->val == TRACE) to->trace = value;
  to->strip |= flag->val == STRIP;
  to->help |= flag->val == 'h';
  to->version |= flag->val == VERSION;
  to->verbosity += flag->val == 'v';
  return NNK_OK;
}

nnk_status nnk_parse_arguments(int argc, char **argv, nnk_arguments *arguments, nnk_diag *diag) {
  *arguments =
      (nnk_arguments){.quantize.size = sizeof(nnk_quantize_options), .threads = 1, .repeats = 1};
  for (int code = 0; (code = getopt_long(argc, argv, "o:t:vh", FLAGS, NULL)) != -1;) {
    const struct option *flag = FLAGS;
    while (flag->name && flag->val != code) flag++;
    if (!flag->name) return nnk_fail(diag, NNK_BAD_INPUT, "wrong usage");  // getopt has said how
    NNK_TRY(read_flag(arguments, flag, optarg, diag));
  }
  if (arguments->help || arguments->version) return NNK_OK;
  if (argc - optind < 2) return nnk_fail(diag, NNK_BAD_INPUT, "expected a command and a model");
  arguments->command = argv[optind];
  arguments->model = argv[optind + 1];
  for (int i = optind + 2; i < argc; i++)
    NNK_TRY(add_path(arguments, &arguments->inputs, argv[i], diag));
  return NNK_OK;
}
