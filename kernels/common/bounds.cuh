// Checks the indices that a kernel loads or computes. One that is out of range becomes an error at
// the context's next wait, and the context stays usable.
#pragma once
#include <lugra/common/bounds.h>

// This is not one of the module's globals: it orders no launches, and a store through it does not
// count as following a stored address.
__constant__ unsigned long long lugra_index_report = LG_INDEX_REPORT_PLACEHOLDER;

namespace lugra {

#define LUGRA_ENUMERATOR(name, text) name,
enum operation { NO_OPERATION, LG_INDEXING_OPERATIONS(LUGRA_ENUMERATOR) };
#undef LUGRA_ENUMERATOR

// Returns whether base <= index < base + extent, and reports the index if not. `base` is 0 or 1.
template <class Index>
__device__ inline bool in_range(operation op, Index index, long long extent, int base = 0) {
  using word = unsigned long long;
  constexpr word IS_U64 = sizeof(Index) == 8 && Index(-1) > 0;
  bool inside = (word)index - base < (word)extent;
  if (__builtin_expect(!inside, false))
    *(lg_index_report *)lugra_index_report = {
        (long long)index, (word)op << LG_REPORT_OPERATION | (word)base << LG_REPORT_BASE |
                              IS_U64 << LG_REPORT_UNSIGNED | (word)extent << LG_REPORT_EXTENT};
  return inside;
}

}  // namespace lugra
