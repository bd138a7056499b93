// Descriptions of tensors for Hopper's bulk copies (TMA).
#pragma once

#include <cuda.h>
#include <cuda_fp16.h>

#include <string>
#include <type_traits>

#include "common/resources.h"

namespace trtwave::hopper {

// Of a plane. Those past the used ones are read as zeros.
struct PlaneRows {
  PlaneRows(int all) : PlaneRows(all, all) {}
  PlaneRows(int all, int used) : all(all), used(used) {}

  int all, used;
};

// Describes [planes][rows][width]. Boxes of fp16 are swizzled as wgmma reads them.
template <class Element>
CUtensorMap tensor_map(const Element* base, int planes, PlaneRows rows, int width, int box_rows, int box_width = 64) {
  static const auto encode = driver_function<decltype(&cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  constexpr bool kHalf = std::is_same_v<Element, half>;
  const auto type = kHalf ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  const auto swizzle = kHalf ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE;
  const cuuint64_t sizes[] = {cuuint64_t(width), cuuint64_t(rows.used), cuuint64_t(planes)};
  const cuuint64_t strides[] = {width * sizeof(Element), width * sizeof(Element) * rows.all};
  const cuuint32_t box[] = {cuuint32_t(box_width), cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, type, 3, const_cast<Element*>(base), sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) throw Failure(TRTWAVE_FAILED, "error " + std::to_string(result) + " making a tensor map");
  return map;
}

}  // namespace trtwave::hopper
