// A merge sort of rows, in which each thread makes one chunk of a row in every pass. The first pass
// sorts each chunk. Each later one merges pairs of sorted runs, and the last also writes the
// results.
#include <lugra/ops/fallback/pass.cuh>
#include <lugra/ops/topk.cuh>

using Key = unsigned long long;
using Item = topk::item<Key>;

enum { SORTED, INDICES, KEYS, VALUES };

// The item that `beats` another comes before it.
__device__ Key key_at(const lg_chunk_pass &sort, const void *keys, long long i) {
  Key key = 0;
  with_type(sort.dtype, [&](auto element) {
    memcpy(&key, (const decltype(element) *)keys + i, sizeof element);
    key = topk::order<decltype(element), Key, Key, false>::key_of(key);
  });
  return sort.descending ? key : ~key;
}

// Writes `count` items of the merge of two sorted runs, from its position `first`.
__device__ void merge(Item *to, const Item *a, long long a_count, const Item *b, long long b_count,
                      long long first, int count) {
  // A binary search finds how many of the items before `first` come from `a`.
  long long i = max(first - b_count, 0ll), most = min(first, a_count);
  while (i < most) {
    long long middle = (i + most) / 2;
    if (a[middle].beats(b[first - 1 - middle]))
      i = middle + 1;
    else
      most = middle;
  }
  long long j = first - i;
  for (int k = 0; k < count; k++)
    to[k] = j == b_count || (i < a_count && a[i].beats(b[j])) ? a[i++] : b[j++];
}

__global__ void fallback_sort(const lg_pass pass) {
  wait();
  const lg_chunk_pass &sort = pass.chunks;
  long long thread = thread_number();
  if (thread >= pass.threads) return;
  long long row = thread / sort.chunks * sort.length, first = thread % sort.chunks * LG_CHUNK;
  int count = min(sort.length - first, (long long)LG_CHUNK);
  Item *items = (Item *)pass.workspace + row, *own = items + sort.number % 2 * sort.half + first;

  if (sort.number == 0) {
    for (int k = 0; k < count; k++) {
      Item item = {key_at(sort, pass.arrays[KEYS], row + first + k), unsigned(first + k)};
      int place = k;
      for (; place && item.beats(own[place - 1]); place--) own[place] = own[place - 1];
      own[place] = item;
    }
  } else {
    long long run = (long long)LG_CHUNK << (sort.number - 1), start = first & -(2 * run);
    long long middle = min(start + run, sort.length), end = min(middle + run, sort.length);
    const Item *from = items + (sort.number - 1) % 2 * sort.half;
    merge(own, from + start, middle - start, from + middle, end - middle, first - start, count);
  }
  if (!sort.last) return;

  const char *values = (const char *)pass.arrays[pass.arrays[VALUES] ? VALUES : KEYS];
  for (int k = 0; k < count; k++) {
    long long to = row + first + k, at = own[k].at, size = sort.value_size;
    memcpy((char *)pass.arrays[SORTED] + to * size, values + (row + at) * size, size);
    if (sort.index_size == sizeof(int))
      ((int *)pass.arrays[INDICES])[to] = at + sort.base;
    else
      ((long long *)pass.arrays[INDICES])[to] = at + sort.base;
  }
}
