#include "decoder/table.h"

#include <algorithm>
#include <cstring>

#include "decoder/limits.h"

namespace trtwave::decoder {
namespace {

constexpr int kMaxRows = 1 << 29;  // A row's index, with the margins of every segment added, must fit in an int.
constexpr size_t kMaxVectorBytes = 32 << 20;

// Takes items from the front of the bytes.
template <class Item>
std::vector<Item> take(trtwave_bytes& bytes, int count) {
  const size_t size = count * sizeof(Item);
  require(count > 0 && bytes.data && size <= bytes.size, "the launch table is cut short");
  std::vector<Item> items(count);
  std::memcpy(items.data(), bytes.data, size);
  bytes = {static_cast<const char*>(bytes.data) + size, bytes.size - size};
  return items;
}

}  // namespace

Table::Table(const trtwave_bytes& bytes) {
  trtwave_bytes rest = bytes;
  static_cast<trtwave_table&>(*this) = take<trtwave_table>(rest, 1).front();
  require(version == TRTWAVE_TABLE_VERSION, "the launch table is of another version than the library");
  kInputs.check(input_count), kHop.check(hop);
  inputs = take<trtwave_input>(rest, input_count);
  steps = take<trtwave_step>(rest, step_count);
  require(rest.size == 0 && steps.back().kind == TRTWAVE_AUDIO, "the launch table must end with the audio's step");

  vector_planes.push_back(0), last_readers.assign(kStepResults * step_count, TRTWAVE_NONE);
  for (int index = 0; index < step_count; ++index) {
    const trtwave_size& result = steps[index].result;
    for (const int source : sources(steps[index])) {
      require(0 <= source && source < kStepResults * index, "a step reads one that does not come before it");
      last_readers[source] = index;
    }
    if (result.rate) gap = std::max(gap, ceil_div(result.extra, result.rate));
    const int planes = result.rate ? 0 : stored_planes(steps[index]);
    vector_planes.push_back(vector_planes.back() + planes);
    vector_planes.push_back(vector_planes.back() + (steps[index].snake == TRTWAVE_NONE ? 0 : planes));
  }
  max_segments = std::clamp<size_t>(kMaxVectorBytes / sizeof(Cell) / (vector_planes.back() + 1), 1, kMaxSegments);
}

std::vector<int> Table::sources(const trtwave_step& step) {
  std::vector<int> found{step.residual.result};
  for (const trtwave_mix* mix : {&step.mix, &step.factor}) {
    require(0 <= mix->term_count && mix->term_count <= TRTWAVE_MAX_TERMS, "a mix has too many terms");
    for (int i = 0; i < mix->term_count; ++i) found.push_back(mix->terms[i].result);
    found.push_back(mix->normalisation);
  }
  found.erase(std::remove(found.begin(), found.end(), TRTWAVE_NONE), found.end());
  return found;
}

bool Table::is_as_stored(const trtwave_mix& mix) {
  return mix.coefficients == TRTWAVE_NONE && mix.normalisation == TRTWAVE_NONE && mix.term_count == 1 &&
         mix.terms[0].slope == 1 && mix.scale == 1 && mix.slope == 1;
}

FrameSizes Table::frame_sizes() const {
  int max_rate = 1;
  bool normalises = false;
  for (const trtwave_step& step : steps) {
    max_rate = std::max(max_rate, step.result.rate), normalises |= step.kind == TRTWAVE_NORMALISE;
  }
  FrameSizes sizes{{}, hop, gap, 1, kMaxRows / max_rate, max_segments, std::max(overhang, 0), normalises};
  for (const trtwave_input& input : inputs)
    sizes.inputs.push_back({input.channels, input.rate, input.noise != TRTWAVE_NONE});
  return sizes;
}

}  // namespace trtwave::decoder
