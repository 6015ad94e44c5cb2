// A program: groups of stages, each run depth first over tiles. docs/format.md describes it.
//
// Every tensor here is an image of four axes, channels last. Nothing in a program lists tiles, so
// its size does not depend on the image's. The structs called records are stored in files as they
// are (base/record.h): add members and enumerators only at the end.
#pragma once

#include "kernels/conv.h"
#include "kernels/expr.h"
#include "kernels/frame.h"
#include "kernels/host.h"
#include "kernels/pool.h"
#include "kernels/reduce.h"
#include "kernels/resample.h"
#include "target/rules.h"

enum { NNK_N, NNK_Y, NNK_X, NNK_C, NNK_AXES };
enum { NNK_MAX_FACTORS = 12, NNK_MAX_OPERANDS = NNK_EXPR_MAX_OPERANDS };

typedef enum nnk_memory {
  NNK_RING_BUFFER,  // rolling rows in the scratchpad; each thread has its own
  NNK_RESIDENT,     // a whole tensor that stays in an NPU's scratchpad between groups
  NNK_SPILLED,      // a whole tensor in DRAM
  NNK_CONSTANT,
  NNK_INPUT,
  NNK_OUTPUT,
} nnk_memory;

// One digit of an axis's index. An axis is the product of its factors, the outermost first; more
// than one describes a pixel shuffle or a reshaped transpose. The stride is in elements.
typedef struct nnk_factor {
  int64_t axis, size, stride;
} nnk_factor;

typedef struct nnk_buffer {  // a record, up to `moved`
  int64_t memory, port;      // `port` is the number of an input or output
  int64_t offset;            // of element (0, 0, 0, 0), or of a ring buffer's first slot, in bytes
  int64_t dtype, zero_point;
  double scale;
  int64_t shape[NNK_AXES];
  // Of a ring buffer: it holds `slots` rows of the tile in hand. A shared ring buffer gives up its
  // memory to others once the iteration's last reader has run.
  int64_t slots, row_bytes, shared;
  // Of the others, by rising axis.
  int64_t factor_count;
  nnk_factor factors[NNK_MAX_FACTORS];
  // Of a constant in a packed program: how much less `offset` is than in the file, and whether its
  // bytes are gone (runtime/constants.h).
  int64_t moved, in_gap;
} nnk_buffer;

typedef struct nnk_operand {  // a record: a run of a buffer's channels
  int64_t buffer, first_channel, channels;
} nnk_operand;

// The result is the operand with `begin` rows and columns added before it, and `end` after.
typedef enum nnk_border { NNK_BORDER_VALUE, NNK_BORDER_EDGE, NNK_BORDER_REFLECT } nnk_border;
typedef struct nnk_pad_stage {
  int64_t border, begin[2], end[2];
  int64_t value;  // the bytes of one stored element
} nnk_pad_stage;

// Each digit of the result's index moves `stride` along axis `from` of the operand, from `origin`.
typedef struct nnk_digit {
  int64_t axis, size, from, stride;
} nnk_digit;
typedef struct nnk_rearrange_stage {
  int64_t origin[NNK_AXES], digit_count;
  nnk_digit digits[NNK_MAX_FACTORS];
} nnk_rearrange_stage;

typedef struct nnk_host_stage {
  nnk_host_call call;
  struct {
    int64_t rank, dims[NNK_MAX_RANK];
  } shapes[1 + NNK_HOST_MAX_INPUTS];  // the result's, then each operand's
} nnk_host_stage;

typedef struct nnk_map_stage {
  int64_t relaxed;  // its last bits may depend on the instruction set
} nnk_map_stage;

typedef union nnk_parameters {  // a record
  int64_t words[64];
  nnk_map_stage map;
  nnk_conv conv;
  nnk_pool pool;
  nnk_reduce reduce;
  nnk_resample resample;
  nnk_pad_stage pad;
  nnk_rearrange_stage rearrange;
  nnk_host_stage host;
  nnk_frame frame;
} nnk_parameters;

// What loading works out for a stage on this CPU.
typedef struct nnk_stage_plan {
  int64_t shared_offset, shared_bytes;  // prepared once for the program: packed weights, tables
  int64_t private_offset,
      private_bytes;  // kept by each thread; its first NNK_ALIGNMENT bytes are zeroed in each run
  int64_t workspace_bytes;  // used within a command
  double work;              // for one element, as its kind says
  nnk_conv_plan conv;
  int epilogue_operand;  // 0; or plus one, that of the next stage, which may run as an epilogue
  // Of a convolution, until they are packed, if they are among the constants; otherwise all zeros.
  nnk_tile weights;
  const nnk_operand *packs_whole;  // those weights, if they are dense and no command reads them
} nnk_stage_plan;

typedef struct nnk_stage {
  const struct nnk_stage_kind *kind;
  int64_t layer;
  nnk_operand out;
  int operand_count;
  nnk_operand operands[NNK_MAX_OPERANDS];
  int64_t largest[3];  // the most rows, columns and channels in one command
  const nnk_parameters *parameters;
  const nnk_expr *expr;  // of a map
  nnk_stage_plan *plan;
} nnk_stage;

// The loops of a group, over the image `extent`; a sink of another size takes the same share of
// its own. From the outside in: chunks of channels, the batch, tiles across, tiles down, and the
// iterations of a tile, each of which adds `iteration_rows` rows. The tiles of one chunk and batch
// item are dealt in order to `jobs` jobs, which threads take; each job has its own partial sums, so
// no result depends on who runs it.
typedef struct nnk_tiling {  // a record
  int64_t on_host;           // of an NPU; its ring buffers are then in the host's memory
  int64_t extent[NNK_AXES];
  int64_t tile_channels, tile_width, tile_height, iteration_rows;
  int64_t warm_up;  // iterations before a tile's first, in which early layers run ahead
  int64_t jobs;
  int64_t waiting_bytes;  // resident tensors that stay on chip through the group, unused by it
  int64_t backward;       // jobs are taken last first
  int64_t parts;  // the most parts, by rows, that a run may cut each tile into for more threads
} nnk_tiling;

typedef struct nnk_group {
  nnk_tiling tiling;
  int buffer_count, stage_count;
  nnk_buffer *buffers;
  nnk_stage *stages;  // a ring buffer's writers come before its readers
} nnk_group;

// What a layer of a vendor's plan costs; sim/planned.h says how the parts add up.
typedef struct nnk_price {  // a record
  int64_t launch_cycles, load_cycles, weight_cycles, compute_cycles, store_cycles;
  int64_t dram_bytes, scratchpad_bytes;
  int64_t idle_cycles;  // of `compute_cycles`, what a full MAC array would save
} nnk_price;
#define NNK_MOST_PRICE 0x1p56  // of any member

typedef struct nnk_layer {
  nnk_layer_info info;
  const char *rule;
  nnk_price price;  // all zeros unless the program is planned
} nnk_layer;

typedef struct nnk_sizes {  // a record, in bytes
  int64_t ring_buffers, residents, spilled;
  // Whether the layers are a vendor's plan for the target. The groups are then tiled for a CPU, and
  // serve only to compute the results.
  int64_t planned;
  int64_t planned_footprint;  // in DRAM: the vendor's file, and the most tensors at once
} nnk_sizes;

// What a quantized input can hold; both are 0 if that is not known.
typedef struct nnk_input_range {  // a record
  double low, high;
} nnk_input_range;

// Constants that only a stage's packed weights still hold.
typedef struct nnk_gap {
  nnk_span bytes;  // in the file's constants
  int64_t place;   // in those that are held
  const nnk_stage_plan *holder;
} nnk_gap;

// A stage that has shared bytes.
typedef struct nnk_sharer {
  const nnk_group *group;
  const nnk_stage *stage;
} nnk_sharer;

struct nnk_program {
  nnk_arena arena;  // holds the program itself
  nnk_target target;
  nnk_sizes sizes;
  NNK_LIST(nnk_tensor_info) inputs, outputs;
  nnk_input_range *input_ranges;  // of a planned program, whose stages do not show them
  NNK_LIST(int64_t) fed_by;       // by input: 0, or the output that is its state, plus one
  NNK_LIST(nnk_layer) layers;
  NNK_LIST(nnk_group) groups;
  unsigned char *constants;
  int64_t constant_bytes;  // in the file
  nnk_bytes attachment;
  NNK_LIST(struct nnk_program *) other_sizes;  // which it owns
  const char *refusal;                         // NULL, or why it may be estimated but not run

  // Set by nnk_program_finish.
  nnk_isa isa;
  bool allows_float16, uses_float16;  // in any layer; the second, on this CPU
  int64_t shared_bytes, private_bytes, workspace_bytes;
  int most_buffers, most_stages;  // in one group
  NNK_LIST(nnk_sharer) sharers;   // in the order of their weights, and so of their shared bytes

  // Set by nnk_program_pack. Nothing in a program changes after that, and any borrowing.
  unsigned char *packed;  // the stages' shared bytes
  NNK_LIST(nnk_gap) gaps;
  int64_t held_bytes;  // of `constants`

  void *own_constants, *own_packed;  // each is NULL if that memory is another's
};

nnk_status nnk_program_make(nnk_allocator allocator, nnk_program **program, nnk_diag *diag);
// Lets a packed program use the weights of `lender`, which must outlive it, as far as they are
// the same bytes. No context may be using `program`.
void nnk_program_borrow(nnk_program *program, const nnk_program *lender);
// Takes a packed program as another size of `first`, unless memory runs out.
nnk_status nnk_program_add_size(nnk_program *first, nnk_program *other, nnk_diag *diag);
// Appends an input or output. The name and the shape are copied.
nnk_status nnk_program_add_port(nnk_program *program, bool output, nnk_tensor_info port,
                                nnk_diag *diag);
// Checks that no command can reach outside its memory, then chooses kernels for this CPU.
nnk_status nnk_program_finish(nnk_program *program, const nnk_env *env, nnk_diag *diag);
// Logs a warning if the program allows float16, and this CPU has none.
void nnk_program_warn_of_float16(const nnk_program *program, const nnk_env *env);
nnk_status nnk_program_validate(const nnk_program *program, nnk_diag *diag);
// Makes a finished program ready to run: packs its weights and tables, and takes a copy of the
// constants that are still needed. If the old ones are its own, or `expendable`, their pages are
// given up on the way. After a failure the program can only be released.
nnk_status nnk_program_pack(nnk_program *program, bool expendable, nnk_diag *diag);

// Fails with a message that starts with the layer's name, and with its first node in `diag`.
void nnk_describe_layer(nnk_diag *diag, const nnk_program *program, int64_t layer,
                        nnk_status status, const char *format, ...) NNK_PRINTF(5, 6);
#define nnk_fail_in(diag, program, layer, status, ...) \
  (nnk_describe_layer(diag, program, layer, status, __VA_ARGS__), (status))
