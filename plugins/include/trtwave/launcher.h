/* The one way into trtwave's WaveGlow kernels.
 *
 * A "stack" is one flow's gated layers on dense tensors, which is what the TensorRT plugin forwards to.
 * A "vocoder" is the whole model, which is what the `cuda` back end runs. Both use the same kernels.
 *
 * No function throws. One that fails returns a status and leaves a message for trtwave_last_error().
 */
#ifndef TRTWAVE_LAUNCHER_H_
#define TRTWAVE_LAUNCHER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TRTWAVE_API __attribute__((visibility("default")))

/* Changes when a declaration here does, or the packing of the weights. A new function leaves it alone. */
#define TRTWAVE_ABI_VERSION 1

typedef enum {
  TRTWAVE_OK = 0,
  TRTWAVE_INVALID_ARGUMENT = 1,
  TRTWAVE_OUT_OF_MEMORY = 2,
  TRTWAVE_FAILED = 3
} trtwave_status;

TRTWAVE_API int32_t trtwave_abi_version(void);

/* The message of this thread's last failure. */
TRTWAVE_API const char* trtwave_last_error(void);

/* ---- Weights, as trtwave/models/waveglow/cuda/packing.py lays them out. Creation copies them. ---- */

typedef struct {
  int32_t bands;
  int32_t window;   /* mel frames that the upsampler reads for one sample */
  int32_t group;    /* samples in a column */
  int32_t phases;   /* columns in a frame */
  int32_t channels; /* after padding to a multiple of 64 */
  int32_t layers;
} trtwave_shape;

/* Host memory. */
typedef struct {
  const void* data;
  size_t size; /* in bytes */
} trtwave_bytes;

typedef struct {
  trtwave_shape shape;
  trtwave_bytes upsampler; /* fp16 */
  int32_t fold;            /* nonzero: multiply the upsampler into the conditioning weights; faster and larger */
} trtwave_model;

typedef struct {
  int32_t half_width;     /* audio channels that condition the stack */
  trtwave_bytes matrices; /* fp16 */
  trtwave_bytes biases;   /* fp32 */
} trtwave_stack_weights;

/* Checks the sizes without touching a GPU. */
TRTWAVE_API trtwave_status trtwave_check_weights(const trtwave_model* model, const trtwave_stack_weights* weights);

/* ---- Tactics: interchangeable kernels. One that applies to a model serves every batch and length. ---- */

/* Applies to every model on every GPU. */
#define TRTWAVE_FALLBACK_TACTIC 1

typedef struct {
  int32_t id; /* positive, and never reused for another kernel */
  const char* name;
  int32_t portable;     /* runs on every GPU from sm_75 on */
  int32_t fp16_partial; /* rounds partial sums to fp16, so it is fit only where its output has been checked */
} trtwave_tactic;

/* Every tactic, in a static array. Needs no GPU. */
TRTWAVE_API const trtwave_tactic* trtwave_tactics(int32_t* count);

/* The most frames in all, gaps included, for which a tactic has a kernel of its own, or 0 if it has no maximum. On
 * longer input it runs the default tactic.
 */
TRTWAVE_API int32_t trtwave_tactic_max_frames(int32_t tactic);

/* Why a tactic cannot run this shape on the current device, or NULL if it can. Valid until this thread's next call. */
TRTWAVE_API const char* trtwave_tactic_refusal(const trtwave_shape* shape, int32_t tactic);

/* A good choice, without timing anything, for this many frames in all on the current device. */
TRTWAVE_API int32_t trtwave_default_tactic(const trtwave_shape* shape, int64_t frames);

/* ---- One flow's gated stack. It never changes, so any number of threads and streams may share it. ---- */

typedef struct trtwave_stack trtwave_stack;

/* Uploads and folds the weights on the current device. It allocates and synchronises: call it before any capture. */
TRTWAVE_API trtwave_status trtwave_stack_create(const trtwave_model* model, const trtwave_stack_weights* weights,
                                                trtwave_stack** stack);
TRTWAVE_API void trtwave_stack_destroy(trtwave_stack* stack);

/* Enough for any tactic, at this size or a smaller one. Needs no GPU, and reads only the model's `shape` and `fold`. */
TRTWAVE_API size_t trtwave_stack_workspace_bytes(const trtwave_model* model, int32_t batch, int32_t frames);

/* Launches kernels on `stream`, a cudaStream_t, and nothing else, so it may be captured.
 *   mel       [batch, bands, frames]
 *   audio     [batch, half_width, phases * frames]
 *   out       [batch, 2 * half_width, phases * frames]: the shift, then the log scale
 *   workspace aligned to 256 bytes, with any content
 */
TRTWAVE_API trtwave_status trtwave_stack_enqueue(const trtwave_stack* stack, int32_t tactic, int32_t batch,
                                                 int32_t frames, const float* mel, const float* audio, float* out,
                                                 void* workspace, void* stream);

/* ---- The whole model. It owns a workspace, so it serves one call at a time. ---- */

typedef struct trtwave_vocoder trtwave_vocoder;

/* A workspace that is too small grows to a multiple of this many frames. */
#define TRTWAVE_GROWTH_ROWS 1024

typedef struct {
  trtwave_stack_weights stack;
  int32_t swapped;       /* the second half of the channels conditions the first */
  trtwave_bytes inverse; /* fp32 [2 * half_width, 2 * half_width]: undoes the 1x1 convolution */
} trtwave_flow;

#define TRTWAVE_MAX_TRANSFORM 4096

typedef struct {
  trtwave_bytes window; /* fp32 [n], n a power of two up to TRTWAVE_MAX_TRANSFORM; the hop is the model's */
  trtwave_bytes bias;   /* fp32 [n / 2 + 1] */
} trtwave_denoiser;

/* fp32 rows in host or device memory. */
typedef struct {
  void* data;
  int64_t row_stride; /* in elements */
  int32_t on_host;
  int32_t integer_bytes; /* 4 or 8 if a decoder's input in device memory holds signed integers instead, or else 0 */
} trtwave_buffer;

/* A stretch of mel that is vocoded, and then denoised, as if it were a whole utterance. */
typedef struct {
  trtwave_buffer mel; /* [bands, frames] */
  trtwave_buffer z;   /* [group, phases * frames]; if NULL, noise is drawn from seed, position and sigma */
  trtwave_buffer out; /* [keep * phases * group]: the audio of frames skip to skip + keep */
  uint64_t seed;
  int64_t position; /* of the first frame in its utterance */
  int32_t frames, skip, keep;
  float sigma, denoise;
} trtwave_segment;

/* The segment of a decoder (decoder.h) is one trtwave_buffer for each of its inputs, and then this. */
typedef struct {
  trtwave_buffer out;
  uint64_t seed;
  int64_t position;
  int32_t frames, skip, keep;
  float sigma, denoise;
  int32_t tail; /* samples that `out` has after the last frame, if the model gives more than its frames hold */
} trtwave_stretch;

typedef struct {
  float mel_low, mel_high; /* a NaN counts as infinitely high */
  int32_t audio_finite;
} trtwave_outcome;

typedef struct {
  float kernels_ms; /* from the first kernel's start to the last one's end */
  float* layers_ms; /* [flows, layers], or NULL. Asking for it launches the layers one by one, which is slower. */
} trtwave_timing;

/* `flows` are in checkpoint order. `denoiser` may be NULL. Room for `frames` is allocated now, and grows on demand. */
TRTWAVE_API trtwave_status trtwave_vocoder_create(int32_t device, const trtwave_model* model, const trtwave_flow* flows,
                                                  int32_t flow_count, const trtwave_denoiser* denoiser, int32_t frames,
                                                  trtwave_vocoder** vocoder);
TRTWAVE_API void trtwave_vocoder_destroy(trtwave_vocoder* vocoder);

/* The GPU memory of a vocoder with room for `frames`, gaps included. Needs no GPU, and reads no weights. */
TRTWAVE_API size_t trtwave_vocoder_bytes(const trtwave_model* model, int32_t flow_count,
                                         const trtwave_denoiser* denoiser, int32_t frames);

/* trtwave_tactic_refusal() and trtwave_default_tactic() on the vocoder's device. */
TRTWAVE_API const char* trtwave_vocoder_tactic_refusal(const trtwave_vocoder* vocoder, int32_t tactic);
TRTWAVE_API int32_t trtwave_vocoder_default_tactic(const trtwave_vocoder* vocoder, int64_t frames);

/* Lays the segments end to end, runs them, and returns when their audio is complete.
 * `stream` is a cudaStream_t, or NULL for one of the vocoder's own. `timing` may be NULL.
 */
TRTWAVE_API trtwave_status trtwave_vocoder_run(trtwave_vocoder* vocoder, int32_t tactic,
                                               const trtwave_segment* segments, int32_t count, void* stream,
                                               trtwave_outcome* outcomes, trtwave_timing* timing);

/* trtwave_vocoder_run() in two halves, for a thread that must not wait. Only WaveGlow's library has them.
 *
 * The first launches one segment, whose buffers are in host memory, and returns 1. If that would be slow or would fail,
 * it returns 0 instead. The second, which any thread may call, waits for that segment and only then writes its audio.
 * Running, starting or destroying in between abandons the segment.
 */
TRTWAVE_API int32_t trtwave_vocoder_start(trtwave_vocoder* vocoder, int32_t tactic, const trtwave_segment* segment);
TRTWAVE_API trtwave_status trtwave_vocoder_finish(trtwave_vocoder* vocoder, trtwave_outcome* outcome);

#ifdef __cplusplus
}
#endif

#endif /* TRTWAVE_LAUNCHER_H_ */
