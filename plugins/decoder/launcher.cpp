// A launch table as a trtwave_vocoder, and the decoder engine's own functions of the C interface.
#include <map>

#include "common/entry_points.h"
#include "decoder/pass.h"

namespace trtwave::decoder {
namespace {

// What a thread block may have on Turing, on GeForce cards since, on an A100, and on Hopper and its successors.
constexpr size_t kSharedBytes[] = {64 << 10, 99 << 10, 163 << 10, 227 << 10};

// One workspace for all the decoders on a device, for as long as any is open.
std::shared_ptr<Arena> shared_arena() {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<Arena>> by_device;
  const std::lock_guard lock(mutex);
  std::weak_ptr<Arena>& known = by_device[current_device()];
  std::shared_ptr<Arena> arena = known.lock();
  if (!arena) known = arena = std::make_shared<Arena>();
  return arena;
}

// It launches its kernels directly, well ahead of the GPU, so it keeps nothing for any one length.
class Decoder final : public trtwave_vocoder {
 public:
  Decoder(const Table& table, const trtwave_bytes& matrices, const trtwave_bytes& constants,
          const trtwave_denoiser* denoiser, int frames)
      : trtwave_vocoder(table.frame_sizes(), denoiser, shared_arena()),
        table_(table),
        matrices_(uploaded<Cell>(matrices, own_stream())),
        constants_(uploaded<float>(constants, own_stream())),
        weights_{matrices_.get(), constants_.get(), std::vector<float>(2 * kFilterTaps * table.step_count)},
        multiprocessors_(device_attribute(cudaDevAttrMultiProcessorCount)) {
    check(cudaStreamSynchronize(own_stream()), "preparing the weights");
    for (int index = 0; index < table.step_count; ++index) {
      if (table.steps[index].kind != TRTWAVE_ANTIALIAS) continue;
      std::copy_n(static_cast<const float*>(constants.data) + table.steps[index].constants, 2 * kFilterTaps,
                  &weights_.filters[2 * kFilterTaps * index]);
    }
    for (const Tactic& tactic : all_tactics()) {
      if (!(refusals_[tactic.info.id] = tactic.prepare()).empty()) continue;
      const Plan plan(table, tactic, device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin), multiprocessors_);
      frame_cells_ = std::max(frame_cells_, plan.frame_cells);
      plans_.emplace(tactic.info.id, plan);
    }
    reserve(table.frame_sizes().checked_rows(frames));
  }

  std::string unsupported(int tactic) const override {
    return refusals_.count(tactic) ? refusals_.at(tactic) : "is not one of this library's";
  }

  int default_tactic(int64_t frames) const override {
    return decoder::default_tactic(plans_.count(kWgmmaSmall), frames * table_.hop / multiprocessors_);
  }

 private:
  size_t scratch_bytes(int rows) const override {
    return Workspace::bytes(table_, frame_cells_, denoiser().size, rows);
  }

  void enqueue(const Call& call) override {
    const Plan& plan = plans_.at(call.tactic);
    Carver carver(call.scratch);
    const Workspace workspace(table_, plan.frame_cells, denoiser().size, call.rows, carver);
    Pass pass(table_, plan, weights_, workspace, call);
    for (size_t group = 0; group < plan.groups.size(); ++group) {
      call.stopwatch.time_layer(group, [&] {
        for (const Launch& launch : plan.groups[group]) pass.enqueue(launch);
      });
    }
    write_audio(call, table_.hop, workspace.audio, denoiser(), workspace.denoiser_frames, plan.tactic->overlaps());
  }

  Table table_;
  DeviceArray<Cell> matrices_;
  DeviceArray<float> constants_;
  Weights weights_;
  int multiprocessors_;
  std::map<int, std::string> refusals_;  // by tactic; empty if it runs
  std::map<int, Plan> plans_;            // of those that run
  int64_t frame_cells_ = 0;              // the most of any plan
};

}  // namespace
}  // namespace trtwave::decoder

using namespace trtwave;
using namespace trtwave::decoder;

const trtwave_tactic* trtwave_tactics(int32_t* count) { return tactic_infos(all_tactics, count); }

int32_t trtwave_tactic_max_frames(int32_t) { return 0; }

trtwave_status trtwave_decoder_create(int32_t device, const trtwave_bytes* bytes, const trtwave_bytes* matrices,
                                      const trtwave_bytes* constants, const trtwave_denoiser* denoiser, int32_t frames,
                                      trtwave_vocoder** vocoder) {
  return guarded([&] {
    present(vocoder) = nullptr;
    const Table table(present(bytes));
    require(present(matrices).size == table.matrix_cells * sizeof(Cell) &&
                present(constants).size == table.constant_floats * sizeof(float),
            "the weights do not match the launch table");
    const DeviceScope scope(device);
    *vocoder = new Decoder(table, *matrices, *constants, denoiser, frames);
  });
}

size_t trtwave_decoder_bytes(const trtwave_bytes* bytes, const trtwave_denoiser* denoiser, int32_t frames) {
  return value_or(size_t{0}, [&] {
    const Table table(present(bytes));
    int64_t frame_cells = 0;
    for (const Tactic& tactic : all_tactics()) {
      for (const size_t shared : kSharedBytes)
        frame_cells = std::max(frame_cells, Plan(table, tactic, shared).frame_cells);
    }
    const int rows = table.frame_sizes().checked_rows(frames);
    return table.matrix_cells * sizeof(Cell) + table.constant_floats * sizeof(float) +
           Workspace::bytes(table, frame_cells, Denoiser::size_of(denoiser), rows) +
           Staging::bytes(table.frame_sizes(), rows);
  });
}

int32_t trtwave_decoder_gap(const trtwave_bytes* bytes) {
  return value_or(0, [&] { return Table(present(bytes)).gap; });
}

int32_t trtwave_decoder_launches(const trtwave_bytes* bytes, int32_t id, int32_t shared_bytes) {
  return value_or(0, [&] {
    const auto& tactics = all_tactics();
    const auto tactic = std::find_if(tactics.begin(), tactics.end(), [&](auto& each) { return each.info.id == id; });
    require(tactic != tactics.end(), "there is no such tactic");
    int launches = 1;  // write_audio()'s
    const Table table(present(bytes));
    for (const auto& group : Plan(table, *tactic, shared_bytes).groups) {
      for (const Launch& launch : group) launches += table.steps[launch.front().first].parts > 1 ? 2 : 1;
    }
    return launches;
  });
}
