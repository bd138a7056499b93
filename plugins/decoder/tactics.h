// The kernels, and the interchangeable sets of them that run a launch table.
#pragma once

#include <string>
#include <vector>

#include "common/vocoder.h"
#include "decoder/layout.h"

namespace trtwave::decoder {

constexpr int kReservedBytes = 1 << 10;  // of shared memory, by the driver, for each thread block

template <class Kind>
struct Kernel {
  void (*function)(Jobs<Kind>);
  int rows, columns;  // of a thread block
  unsigned threads;
  size_t shared_bytes = 0;  // dynamic, beside the windows
  int resident_blocks = 0;  // that it is tuned to have in a multiprocessor
};

struct ConvolutionKernel : Kernel<Convolution> {
  int cost;  // of a tile, beside those of the tactic's other kernels
};

// What the links of a chain may do. Each kind adds to the one before, and takes more registers.
enum Links {
  kPlainLinks,  // Convolve the input as it is stored, and add a residual from a window. HiFi-GAN needs no more.
  kSnakeLinks,  // Give a Snake too, and add a residual from global memory. DAC needs no more.
  kAnyLinks,    // Activate the input, be separable, have a factor, and add the result of the link before.
};

struct ChainKernel : Kernel<Chain> {
  // Beyond this halo on each side, the rows that are computed twice cost more than a trip through global memory.
  int max_halo;
  Links links;
};

// Every tactic uses these.
extern const Kernel<Reading> kReadingKernel, kEmbeddingKernel;
extern const Kernel<Pointwise> kPointwiseKernel;
extern const Kernel<Convolution> kDepthwiseKernel;
extern const Kernel<AntiAlias> kAntiAliasKernel;
extern const Kernel<Normalisation> kPartsKernel, kNormalisationKernel;
extern const Kernel<Audio> kAudioKernel, kStoredAudioKernel;  // for any mix, and for one that is its term as stored

// Denoises the segments that ask for it, and writes every segment's audio.
void write_audio(const Call& call, int hop, const float* audio, const Denoiser& denoiser, float* frames, bool overlaps);

// Ids are stored in users' tactic records: never change or reuse one.
enum TacticId {
  kMmaUnfused = TRTWAVE_FALLBACK_TACTIC,
  kMmaSmall = 2,
  kMmaLarge = 3,
  kWgmmaUnfused = 10,
  kWgmmaSmall = 11,
  kWgmmaMedium = 12,
  kWgmmaLarge = 13,
};

struct Tactic {
  trtwave_tactic info;
  // A launch takes the one that would finish first, of those whose columns divide its own.
  std::vector<ConvolutionKernel> convolutions;
  // A lane takes the first that serves its steps and fits in shared memory, or else runs a step at a time.
  std::vector<ChainKernel> chains;

  // Code for Hopper waits for the kernel before by itself, and so may be started early.
  bool overlaps() const { return !info.portable; }

  // Loads its kernels on the current device. Returns why they cannot run there, or nothing.
  std::string prepare() const;
};

template <class Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Tactic> portable_tactics();
std::vector<Tactic> hopper_tactics();
const std::vector<Tactic>& all_tactics();

// A good choice, without timing anything, for this many samples for each multiprocessor.
int default_tactic(bool has_wgmma, int64_t samples_each);

}  // namespace trtwave::decoder
