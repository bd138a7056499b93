/* The functions that the decoder engine adds to launcher.h, and the launch table that it runs.
 *
 * trtwave/lowering writes the table from a model's graph. One library runs any table, through
 * trtwave_vocoder_run() with segments that end in a trtwave_stretch.
 */
#ifndef TRTWAVE_DECODER_H_
#define TRTWAVE_DECODER_H_

#include "trtwave/launcher.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Changes when a declaration here does, or the packing of the weights. */
#define TRTWAVE_TABLE_VERSION 1

#define TRTWAVE_MAX_TERMS 4
#define TRTWAVE_MAX_LANES 4
#define TRTWAVE_NONE (-1) /* in place of an index */

/* fp32 [channels, rate * frames], or [channels, 1] if the rate is 0. */
typedef struct {
  int32_t channels, rate;
  int32_t limit; /* of codes, or 0 */
  int32_t noise; /* its index among the inputs that are drawn when a segment leaves them NULL, or TRTWAVE_NONE */
} trtwave_input;

/* The size of a value: planes of 8 channels, with rate * frames + extra rows. A vector has rate 0 and extra 1. */
typedef struct {
  int32_t planes, rate, extra;
} trtwave_size;

/* A view of an earlier step's result. Step i has the results 2 i, as it computes it, and 2 i + 1, through its Snake.
 * Only those that are read are stored.
 */
typedef struct {
  int32_t result; /* or TRTWAVE_NONE */
  int32_t first_plane;
  int32_t start, stop; /* the planes of the mix that it adds to. Only a pointwise step takes fewer than all */
  int32_t repeat;      /* each stored row stands for this many; 0 for a vector, whose one row stands for all */
  int32_t broadcast;   /* its first channel stands for all. Not in the mix of a convolution */
  float slope;         /* a leaky ReLU to undo, or 1 */
} trtwave_term;

enum { TRTWAVE_ZEROS, TRTWAVE_REFLECT, TRTWAVE_REPLICATE };

/* With the parameters a and b of trtwave/graph/ops.py. */
enum {
  TRTWAVE_IDENTITY,
  TRTWAVE_LEAKY_RELU,
  TRTWAVE_SNAKE,
  TRTWAVE_ELU,
  TRTWAVE_CLAMP,
  TRTWAVE_TANH,
  TRTWAVE_SIGMOID,
  TRTWAVE_EXP,
  TRTWAVE_SIN,
  TRTWAVE_RECIPROCAL
};

/* What a step reads: function(scale * the sum of the terms + shift), padded at the segment's ends.
 * Each channel has the four coefficients (scale, shift, a, b). With none, the mix is a leaky ReLU of scale * the sum.
 */
typedef struct {
  trtwave_size size;
  int32_t term_count;
  trtwave_term terms[TRTWAVE_MAX_TERMS];
  float scale, slope; /* if it has no coefficients */
  int32_t function;
  int32_t coefficients;  /* their offset in the constants, or TRTWAVE_NONE */
  int32_t normalisation; /* or the result that holds them for each segment */
  int32_t padding;       /* the mode */
  int32_t lead;          /* rows of padding before the first row; negative to crop */
} trtwave_mix;

enum {
  TRTWAVE_READ,      /* scale * input + shift */
  TRTWAVE_EMBED,     /* the sum over the input's channels of each code's row in that channel's table */
  TRTWAVE_DENSE,     /* convolution(mix) * factor + residual, where the factor has one channel; transposed if it has a
                        stride */
  TRTWAVE_DEPTHWISE, /* the same, channel by channel */
  TRTWAVE_POINTWISE, /* mix * factor + residual; with a stride, that many rows side by side */
  TRTWAVE_ANTIALIAS, /* Snake of the mix at twice its rate, between two filters */
  TRTWAVE_NORMALISE, /* the coefficients that turn the mix's sum into instance_norm(mix) * factor + residual */
  TRTWAVE_AUDIO      /* function(convolution(mix)), with one channel, up to 8 taps and 22 bits. It is the last step */
};

typedef struct {
  int32_t kind;
  /* Groups run in order. A group's lanes do not depend on each other, and a lane's steps are adjacent. */
  int32_t group, lane;
  trtwave_size result;
  float slope;   /* the first result is stored as its leaky ReLU of this slope */
  int32_t split; /* it has twice the planes: its fp16 values, and then their rounding errors */
  int32_t snake; /* the offset in the constants of each channel's (a, b) for the second result, or TRTWAVE_NONE */
  /* Of the rows that the step computes, which for a transposed convolution are the input's: how many there are, and
   * how many the wanted audio needs before its own first frame and after its last. */
  int32_t rate, extra, before, after;
  trtwave_mix mix, factor; /* either may have no terms */
  trtwave_term residual;
  int32_t taps, dilation, stride;
  int32_t crop;    /* rows that a transposed convolution drops from the start of its result */
  int32_t columns; /* of a convolution's weights, with padding */
  int32_t parts;   /* into which a norm cuts a segment's rows, to sum them side by side */
  int32_t input;
  int32_t function;
  int32_t matrices, constants; /* the offsets of its weights, in cells of 16 bytes and in floats; see layout.h */
} trtwave_step;

/* Followed by its inputs and its steps. */
typedef struct {
  int32_t version;
  int32_t input_count, step_count;
  int32_t lead;          /* the input whose range is reported */
  int32_t hop, overhang; /* the audio has hop * frames + overhang samples */
  int32_t matrix_cells, constant_floats;
} trtwave_table;

/* `denoiser` may be NULL. Room for `frames` is allocated now, and grows on demand. The decoders that one library opens
 * on a device share a workspace, so their calls take turns.
 */
TRTWAVE_API trtwave_status trtwave_decoder_create(int32_t device, const trtwave_bytes* table,
                                                  const trtwave_bytes* matrices, const trtwave_bytes* constants,
                                                  const trtwave_denoiser* denoiser, int32_t frames,
                                                  trtwave_vocoder** vocoder);

/* The rest need no GPU. They give 0 on a failure. */

/* The most GPU memory that a decoder with room for `frames`, gaps included, takes on any GPU. */
TRTWAVE_API size_t trtwave_decoder_bytes(const trtwave_bytes* table, const trtwave_denoiser* denoiser, int32_t frames);

/* The frames between segments. */
TRTWAVE_API int32_t trtwave_decoder_gap(const trtwave_bytes* table);

/* The launches that a tactic makes of the table, on a GPU that gives a thread block this much shared memory. */
TRTWAVE_API int32_t trtwave_decoder_launches(const trtwave_bytes* table, int32_t tactic, int32_t shared_bytes);

#ifdef __cplusplus
}
#endif

#endif /* TRTWAVE_DECODER_H_ */
