// Prints the table of predictions in docs/performance.md, for the stock model. It needs no GPU.
//
//   nvcc -std=c++17 -Iplugins tools/roofline.cpp -o roofline && ./roofline
#include "waveglow/roofline.h"

#include <cstdio>
#include <utility>

using namespace trtwave;

int main() {
  const Geometry stock{80, 4, 8, 32, 256, 8, true};
  const double layers = 12 * (7 + 0.35);  // A flow's first layer has about a third of the others' products.
  const std::pair<const char*, Card> cards[] = {{"A10", {72, 1.695e9, 512, 600e9}},
                                                {"RTX 3090", {82, 1.695e9, 256, 936e9}},
                                                {"L4", {58, 2.04e9, 512, 300e9}},
                                                {"A100 40 GB", {108, 1.41e9, 1024, 1555e9}},
                                                {"H200", {132, 1.98e9, 1024, 4800e9}}};
  const int rows[] = {862, 8 * (862 + stock.gap()) - stock.gap()};
  for (const int each : rows) {
    const Roofline layer(stock, each, cards[0].second);
    printf("%d rows: %.0f GFLOP a layer, and %.0f MB in two launches or %.0f MB in one\n", each,
           layer.operations() / 1e9, layer.two_launch_bytes() / 1e6, layer.fused_bytes() / 1e6);
  }
  for (const auto& [name, card] : cards) {
    printf("| %s | %d | %.0f |", name, card.multiprocessors, card.bytes_per_second / 1e9);
    for (const int each : rows) {
      const Roofline layer(stock, each, card);
      printf(" %.1f | %.1f |", 1e3 * layers * layer.two_launch_seconds(), 1e3 * layers * layer.fused_seconds());
    }
    printf("\n");
  }
}
