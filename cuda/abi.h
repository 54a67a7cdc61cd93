// What the Go binding and the kernel library agree on. Every entry point is listed at the end, and
// has the form
//
//   const char* s1q_NAME(void* context, S1qArguments* arguments);
//
// It returns NULL or an error message. The ABI number is the start of this file's SHA-256, so a
// binary refuses a library that was built from any other version of it.
#pragma once

#include <stdint.h>

// Go sees addresses as integers, so that its collector never follows them.
#ifdef __cplusplus
#include <cuda_bf16.h>
using bf16 = __nv_bfloat16;
#define S1Q_POINTER(type) type*
#else
#define S1Q_POINTER(type) uint64_t
#endif

// Marks a state or feature row that is absent.
#define S1Q_NONE (-1)

// ---- Runtime

typedef struct {
  char unused;
} S1qNothing;

typedef struct {
  int32_t index;
  int32_t portable;
  // Filled in by the library:
  char name[256];
  int32_t major, minor, hopper;
  int32_t unified;  // whether its memory is the host's
  int32_t driver_version, blas_version;
  int64_t cache_bytes;
} S1qOpen;

typedef struct {
  int64_t free_bytes, total_bytes;
} S1qMemoryInfo;

typedef struct {
  S1Q_POINTER(void) address;
  S1Q_POINTER(const void) source;
  int64_t bytes;
  int32_t fill;
} S1qMemory;

typedef struct {
  S1Q_POINTER(void) graph;
} S1qGraph;

typedef struct {
  S1Q_POINTER(void) event;
  S1Q_POINTER(void) since;
  float milliseconds;
} S1qEvent;

// A run of bytes on the card, and its place in pinned host memory.
typedef struct {
  S1Q_POINTER(void) card;
  S1Q_POINTER(void) host;
  int64_t bytes;
} S1qSpan;

#define S1Q_TRANSFER_SPANS 8

typedef struct {
  S1qSpan spans[S1Q_TRANSFER_SPANS];
  int32_t count;
  int32_t to_host;
} S1qTransfer;

// ---- Weights and products

typedef struct {
  S1Q_POINTER(bf16) data;
  int32_t width;
  int32_t stride;
} S1qRows;

// Rows in FP8, without gaps, each with a scale: see kernels/fp8.cuh.
typedef struct {
  S1Q_POINTER(uint8_t) codes;
  S1Q_POINTER(bf16) scales;
  int32_t width;
} S1qFp8Rows;

#define S1Q_MAX_FP8_WIDTH 32768

typedef struct {
  S1qFp8Rows out;
  S1qRows in;
  int32_t rows;
} S1qQuantize;

enum { S1Q_BF16, S1Q_F16, S1Q_F32 };

// Gate and up weights alternate in runs of this many rows, so that one thread gets both.
#define S1Q_GATE_RUN 8

// Writes source + update_scale·B·A to rows of a matrix, from first_row on.
typedef struct {
  S1qRows matrix;
  S1Q_POINTER(const void) source;
  S1Q_POINTER(const float) a;
  S1Q_POINTER(const float) b;
  int32_t source_type, first_row, rows, rank;
  int32_t interleaved;
  float update_scale;
} S1qPlaceWeights;

// A slot holds this many ranks of an adapter, and an adapter takes at most so many slots.
#define S1Q_SLOT_RANK 16
#define S1Q_ADAPTER_SLOTS 16
// Rows are taken in bands of this many, and a sum over the inputs is split after every so many.
#define S1Q_BAND_ROWS 16
#define S1Q_SPLIT_DEPTH 2560
#define S1Q_MAX_PARTS 4

// The rows of one band that share an adapter. Segment n is band n's first.
typedef struct {
  uint32_t members;  // a bit for each row
  int32_t next;      // the band's next segment, or S1Q_NONE
  int32_t slot_count;
  int16_t slots[S1Q_ADAPTER_SLOTS];
} S1qSegment;

// One of the weights that a product joins. In a slot its A is [rank][input] and its B [output][rank].
typedef struct {
  int32_t a, b;  // where they start in a slot
  int32_t first_output, outputs;
} S1qPart;

// The adapters' updates to one product.
typedef struct {
  S1Q_POINTER(const S1qSegment) segments;
  S1Q_POINTER(const bf16) slots;
  S1Q_POINTER(float) shrunk;  // [slot of its adapter][band][part][split] of a band × rank fragment
  int64_t slot_values;
  S1qPart parts[S1Q_MAX_PARTS];
  int32_t part_count, bands, splits;
} S1qUpdates;

typedef struct {
  S1qUpdates updates;
  S1qRows in;
} S1qShrink;

typedef struct {
  S1qUpdates updates;
  S1qRows out, product;  // the same rows, unless the epilogue is gated
  int32_t epilogue;
} S1qExpand;

// A tile of rows by weight rows, and the blocks of a cluster in those two directions.
typedef struct {
  int32_t rows, width, down, across;
} S1qTiling;

// A cuBLASLt algorithm, or our own product if the tiling has rows.
typedef struct {
  uint64_t blas[8];
  S1qTiling tiling;
} S1qAlgorithm;

// The last two are gated: silu(gate) ⊙ up, and the same with the tanh GELU.
enum { S1Q_IDENTITY, S1Q_GELU_TANH, S1Q_GELU_ERF, S1Q_SWIGLU, S1Q_GEGLU };

#define S1Q_MAX_CANDIDATES 16
// With so few rows, a pass spends its time on reading weights and on starting kernels.
#define S1Q_SHORT_ROWS 64

typedef struct {
  S1qRows out, in, weights;
  S1qFp8Rows fp8_in, fp8_weights;  // read in place of in and weights, if they have codes
  S1Q_POINTER(const bf16) bias;
  S1Q_POINTER(bf16) ungated;  // scratch for a gated product through cuBLASLt
  int32_t rows, outputs, epilogue;
  int32_t beside;  // whether it needs nothing from the tiled product before it, and may run meanwhile
  S1qAlgorithm algorithm;
  S1qUpdates updates;  // for our gated product alone, and only if it has segments
} S1qProduct;

typedef struct {
  S1qProduct product;
  S1qAlgorithm candidates[S1Q_MAX_CANDIDATES];
  int32_t count;
} S1qCandidates;

typedef struct {
  S1qRows out, sums;  // the same rows, unless they are gated
  S1Q_POINTER(const bf16) bias;
  int32_t rows, epilogue;
} S1qAddBias;

// Trial inputs repeat after this many rows. A prime, so that each meets every place in a tile.
#define S1Q_TRIAL_PERIOD 61

typedef struct {
  S1qRows values, expected;
  S1Q_POINTER(int32_t) differs;
  int32_t rows;
} S1qTrial;

// ---- A language batch

typedef struct {
  int32_t id;
  int32_t feature_row;
  int32_t position[3];
} S1qToken;

// The rows that the delta rule's convolution looks back.
#define S1Q_HISTORY 3

// Where one of those lies: a row of the batch, or else of a state. With neither it is zero.
typedef struct {
  int32_t state, row;
} S1qEarlier;

// Up to 64 consecutive tokens of one sequence.
typedef struct {
  int32_t row, count;
  int32_t index;  // among its prompt's blocks
  int32_t pages;  // where its prompt's pages start in the page table
  int32_t read;   // whether any of its rows is read
  // It attends to its prompt's first key_blocks. It sees last_keys of the last, or with 0 those up to its own.
  int32_t key_blocks, last_keys;
  int32_t short_block, short_keys;  // a short one before the last, or S1Q_NONE
  int32_t resume, save;
  int32_t opens;  // whether its history is other than the rows before it
  S1qEarlier history[S1Q_HISTORY];
} S1qBlock;

// The blocks of a sequence, and then those of its descendants in the batch.
typedef struct {
  int32_t first_block, blocks;
} S1qLineage;

typedef struct {
  int32_t blocks, lineages, reads;
} S1qCounts;

// The batch lives in device memory, so that a recorded pass serves any batch of its size.
typedef struct {
  S1Q_POINTER(const S1qCounts) counts;
  S1Q_POINTER(const S1qToken) tokens;
  S1Q_POINTER(const S1qBlock) blocks;
  S1Q_POINTER(const int32_t) deepest_first;  // block numbers
  S1Q_POINTER(const S1qLineage) lineages;
  S1Q_POINTER(const int32_t) read_rows;
  S1Q_POINTER(const int32_t) page_table;
  S1Q_POINTER(const float) frequencies;  // [pair]
  S1Q_POINTER(float) rotations;          // [row][pair][cos, sin]
  int32_t rows, max_blocks, max_sequences;
  int32_t rotary_pairs;  // a power of two
} S1qBatch;

typedef struct {
  S1qBatch batch;
  S1qRows out, table, features;
  float scale;
} S1qEmbed;

typedef struct {
  S1qBatch batch;
  S1qRows rows, table;
  S1Q_POINTER(const float) norm;
  int32_t width;  // of one layer's piece
  float projection_scale, table_scale, epsilon;
} S1qEmbedLayerInputs;

typedef struct {
  S1qRows gates, inputs;
  int32_t rows;
} S1qGate;

typedef struct {
  S1qRows out, residual, update;
  S1qFp8Rows fp8_out;  // add_norm also writes these, if they have codes
  S1Q_POINTER(const float) weight;
  S1Q_POINTER(const float) bias;
  S1Q_POINTER(const float) update_weight;  // sandwich_norm's two
  S1Q_POINTER(const float) scalar;
  int32_t rows;
  float epsilon;
} S1qAddNorm;

// Bytes of scratch for one block and one head.
#define S1Q_DELTA_KEY_BYTES 32768
#define S1Q_DELTA_VALUE_BYTES 33792
#define S1Q_VISION_BYTES 24576  // for every 64 values of a head, rounded up

typedef struct {
  S1qBatch batch;
  S1qRows out, projected;
  S1Q_POINTER(const float) convolution;
  S1Q_POINTER(const float) a_log;
  S1Q_POINTER(const float) dt_bias;
  S1Q_POINTER(const float) norm;
  S1Q_POINTER(void) key_scratch;
  S1Q_POINTER(void) value_scratch;
  S1Q_POINTER(char) states;  // this layer's share of state 0: recurrent, then convolution rows
  int64_t state_bytes;
  int32_t key_heads, value_heads;
  float epsilon;
} S1qDeltaRule;

// The places that a token sees in a sliding layer. A place is 64 × its block + its row there.
typedef struct {
  int32_t from, to;
} S1qReach;

// One layer's keys and values. The page table's entry n is block n of pages, and its entry ~n is block n of fresh.
// For a sliding layer the pages are the slots of states.
typedef struct {
  S1Q_POINTER(char) pages;
  S1Q_POINTER(char) fresh;
  int64_t page_bytes, fresh_bytes;
} S1qKeys;

// A copy between two such entries.
typedef struct {
  int32_t from, to;
} S1qWindowCopy;

typedef struct {
  S1qKeys keys;
  S1Q_POINTER(const int32_t) count;
  S1Q_POINTER(const S1qWindowCopy) copies;
} S1qSaveWindows;

// What follows the queries in a projected row.
enum { S1Q_KEYS_AND_VALUES, S1Q_KEYS_AS_VALUES, S1Q_QUERIES_ONLY };

typedef struct {
  S1qBatch batch;
  S1qRows out, projected;
  S1Q_POINTER(const float) query_norm;  // null without the norms
  S1Q_POINTER(const float) key_norm;
  S1Q_POINTER(void) queries;
  S1qKeys keys;
  S1Q_POINTER(const S1qReach) reach;  // for each row, or null unless the layer slides
  int32_t query_heads, kv_heads, head_size, gated, reads_only, projects, norms_values;
  float scale, epsilon;
} S1qAttention;

typedef struct {
  S1qBatch batch;
  S1qRows out, in;
  int32_t rows;
} S1qKeepReads;

typedef struct {
  S1qBatch batch;
  S1qRows in;
  S1Q_POINTER(const float) matrix;
  S1Q_POINTER(const float* const) own_matrices;  // for each row: its adapter's, or null
  S1Q_POINTER(float) out;
  int32_t outputs;
} S1qReadOut;

// The output head is summed in runs of this many rows.
#define S1Q_HEAD_RUN 256

typedef struct {
  S1qRows in, head;
  S1Q_POINTER(const int32_t) rows;  // of in
  S1Q_POINTER(float) out;           // [row][run]
  int32_t count, vocabulary;
  float cap;  // or 0
} S1qLogSumExp;

// ---- An image batch

typedef struct {
  int32_t pixels;  // where its image starts
  int32_t row, column, rows, columns;
} S1qPatch;

// Each image has a multiple of this many blocks, because that many share their keys.
#define S1Q_PATCH_BLOCK_RUN 4

// Up to 64 consecutive patches of one image.
typedef struct {
  int32_t row, count;
  int32_t image_block, image_patches;
} S1qPatchBlock;

typedef struct {
  S1Q_POINTER(const S1qCounts) counts;
  S1Q_POINTER(const S1qPatch) patches;
  S1Q_POINTER(const S1qPatchBlock) blocks;
  S1Q_POINTER(const int32_t) feature_rows;
  S1Q_POINTER(const uint8_t) pixels;
  S1Q_POINTER(float) rotations;  // [row][head_size / 2][cos, sin]
  int32_t rows, max_blocks, head_size;
} S1qImageBatch;

// The kinds of pixels, and of position table, as package device describes them.
enum { S1Q_TWO_FRAMES, S1Q_CENTRED, S1Q_LEVELS };
enum { S1Q_SAMPLED, S1Q_AXIS_FIRST, S1Q_AXIS_SECOND };

typedef struct {
  S1qImageBatch batch;
  S1qRows out;
  S1Q_POINTER(const float) table;
  int32_t merge;  // a row stands for a square with so many patches along its side
  int32_t kind, side;
} S1qPatchRows;

#define S1Q_AXIAL_BASE 100

typedef struct {
  S1qImageBatch batch;
  S1qRows out, in;
  S1Q_POINTER(const float) query_norm;  // null unless the attention is axial
  S1Q_POINTER(const float) key_norm;
  S1Q_POINTER(void) scratch;
  float epsilon;
} S1qVision;

typedef struct {
  S1qRows out, in;
  S1Q_POINTER(const float) least;
  S1Q_POINTER(const float) most;
  int32_t rows;
} S1qClamp;

typedef struct {
  S1qRows out, in;
  S1Q_POINTER(const float) bias;  // null without these two
  S1Q_POINTER(const float) factors;
  int32_t rows, pooled;  // of out, and of in for each
  float scale, epsilon;
} S1qPoolNorm;

typedef struct {
  S1qImageBatch batch;
  S1qRows out, in;
  int32_t rows;
} S1qStoreFeatures;

// ---- The entry points, each with its arguments. Both compilers hold every use to this list.

#define S1Q_ENTRIES(X)                       \
  X(open, S1qOpen)                           \
  X(close, S1qNothing)                       \
  X(synchronize, S1qNothing)                 \
  X(memory_info, S1qMemoryInfo)              \
  X(allocate, S1qMemory)                     \
  X(free, S1qMemory)                         \
  X(allocate_pinned, S1qMemory)              \
  X(free_pinned, S1qMemory)                  \
  X(fill, S1qMemory)                         \
  X(copy, S1qMemory)                         \
  X(pin, S1qMemory)                          \
  X(unpin, S1qMemory)                        \
  X(transfer, S1qTransfer)                   \
  X(begin_capture, S1qNothing)               \
  X(end_capture, S1qGraph)                   \
  X(replay, S1qGraph)                        \
  X(free_graph, S1qGraph)                    \
  X(mark_time, S1qEvent)                     \
  X(elapsed, S1qEvent)                       \
  X(place_weights, S1qPlaceWeights)          \
  X(quantize, S1qQuantize)                   \
  X(product, S1qProduct)                     \
  X(product_candidates, S1qCandidates)       \
  X(add_bias, S1qAddBias)                    \
  X(shrink, S1qShrink)                       \
  X(expand, S1qExpand)                       \
  X(fill_trial, S1qTrial)                    \
  X(compare_trial, S1qTrial)                 \
  X(flush_cache, S1qMemory)                  \
  X(embed, S1qEmbed)                         \
  X(embed_layer_inputs, S1qEmbedLayerInputs) \
  X(gate, S1qGate)                           \
  X(spread_reads, S1qKeepReads)              \
  X(keep_reads, S1qKeepReads)                \
  X(store_features, S1qStoreFeatures)        \
  X(add_norm, S1qAddNorm)                    \
  X(sandwich_norm, S1qAddNorm)               \
  X(add_layer_norm, S1qAddNorm)              \
  X(delta_solve, S1qDeltaRule)               \
  X(delta_scan, S1qDeltaRule)                \
  X(rotations, S1qBatch)                     \
  X(attention_prepare, S1qAttention)         \
  X(attention, S1qAttention)                 \
  X(save_windows, S1qSaveWindows)            \
  X(read_out, S1qReadOut)                    \
  X(log_sum_exp, S1qLogSumExp)               \
  X(cut_patches, S1qPatchRows)               \
  X(clamp, S1qClamp)                         \
  X(pool_norm, S1qPoolNorm)                  \
  X(add_positions, S1qPatchRows)             \
  X(vision_rotations, S1qVision)             \
  X(vision_attention_prepare, S1qVision)     \
  X(vision_attention, S1qVision)
