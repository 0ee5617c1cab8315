// Running sums, with a thread for each chunk of a line. The first pass sums each chunk. The next
// passes turn those totals into running sums, each by adding totals from twice as far back. The
// last pass sums each chunk again, starting from the total before it.
#include <lugra/ops/fallback/pass.cuh>

enum { TO, FROM };

template <class T, class Sum>
__device__ void scan_chunk(const lg_pass &pass, long long thread) {
  const lg_chunk_pass &scan = pass.chunks;
  long long inner = scan.inner, chunk = thread / inner % scan.chunks;
  Sum *total = (Sum *)pass.workspace + scan.number % 2 * scan.half + thread;
  const Sum *earlier = (Sum *)pass.workspace + (scan.number + 1) % 2 * scan.half + thread;
  if (scan.number && !scan.last) {
    long long back = 1ll << (scan.number - 1);
    *total = chunk >= back ? earlier[-back * inner] + *earlier : *earlier;
    return;
  }
  long long outer = thread / inner / scan.chunks, first = chunk * LG_CHUNK;
  long long i = (outer * scan.length + first) * inner + thread % inner;
  Sum sum = scan.last && chunk ? earlier[-inner] : 0;
  for (int left = min(scan.length - first, (long long)LG_CHUNK); left--; i += inner) {
    Sum before = sum;
    sum += ((const T *)pass.arrays[FROM])[i];
    if (scan.last) ((T *)pass.arrays[TO])[i] = T(scan.exclusive ? before : sum);
  }
  *total = sum;
}

__global__ void fallback_scan(const lg_pass pass) {
  wait();
  long long thread = thread_number();
  if (thread >= pass.threads) return;
  with_type(pass.chunks.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (is<T, f16, bf16, float, double>())
      scan_chunk<T, compute<T>>(pass, thread);
    else if constexpr (sizeof(T) >= 4)
      scan_chunk<T, unsigned long long>(pass, thread);
  });
}
