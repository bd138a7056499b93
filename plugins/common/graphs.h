// The most recently used CUDA graphs, by tactic and rows.
#pragma once

#include <algorithm>
#include <list>
#include <utility>

#include "common/queue.h"
#include "common/resources.h"

namespace trtwave {

class Graphs {
 public:
  using Key = std::pair<int, int>;

  bool has(Key key) const { return find(key) != graphs_.end(); }

  // Returns false if there is no such graph.
  bool replay(Key key, cudaStream_t stream) {
    const auto found = find(key);
    if (found == graphs_.end()) return false;
    graphs_.splice(graphs_.begin(), graphs_, found);
    check(cudaGraphLaunch(found->second.get(), stream), "launching a graph");
    return true;
  }

  template <class Fill>
  void add(Key key, Fill fill) {
    if (graphs_.size() == kCapacity) graphs_.pop_back();
    cudaGraph_t handle = nullptr;
    check(cudaGraphCreate(&handle, 0), "building a graph");
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(handle);
    Queue queue(handle);
    fill(queue);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, handle, 0), "building a graph");
    graphs_.emplace_front(key, Executable(executable));
  }

  void clear() { graphs_.clear(); }

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
  using Entry = std::pair<Key, Executable>;
  static constexpr size_t kCapacity = 64;

  std::list<Entry>::const_iterator find(Key key) const {
    return std::find_if(graphs_.begin(), graphs_.end(), [&](const Entry& entry) { return entry.first == key; });
  }

  std::list<Entry> graphs_;
};

}  // namespace trtwave
