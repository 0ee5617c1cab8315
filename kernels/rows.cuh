// What operations on rows share. A team of threads takes a row, holds it in registers so that it is
// read just once, agrees on a summary of it, and writes it back.
#pragma once
#include <lugra/packed.cuh>
#include <lugra/team.cuh>

namespace rows {

// How rows lie against 16-byte boundaries.
enum Fit {
  Aligned,  // every row starts and ends on one
  Ragged,   // rows start anywhere, but alike in every operand
  Skewed    // other operands' rows may start elsewhere than the output's
};

// Where a row waits for its team's sum. A thread works on K packs at a time, in one or more rounds.
enum Hold {
  Registers,  // in one round
  Ahead,      // the same, but by way of shared memory, into which the next row is copied meanwhile
  Shared,     // all rounds are copied into shared memory at once
  Memory      // each round is read twice
};

// A team that `loops` takes several rows in turn. Rows are `even` if one stride leads from each to
// the next. A thread may use this many `registers`.
template <class T_, Team team_, int K_, Fit fit_, Hold hold_, bool loops_, bool even_,
          int registers_>
struct Plan {
  using T = T_;
  static constexpr Team team = team_;
  static constexpr Fit fit = fit_;
  static constexpr Hold hold = hold_;
  static constexpr int N = 16 / sizeof(T), K = K_, registers = registers_;
  static constexpr bool rounds = hold >= Shared, loops = loops_, even = even_;
};

// One thread's part in one row. Packs are placed so that the output's are aligned, so the first and
// the last may stick out of the row.
template <class P>
struct Row {
  static constexpr int N = P::N, K = P::K;

  long long index;
  int width, first, step, round_count;

  template <class T, int Rank>
  __device__ T *in(const lugra::view<T, Rank> &view) const {
    long long offset = 0, rest = index;
#pragma unroll
    for (int axis = Rank - 2; axis >= 0; axis--) {
      long long outer = axis && !P::even ? rest / view.shape[axis] : 0;
      offset += (rest - outer * view.shape[axis]) * view.strides[axis];
      rest = outer;
    }
    return view.data + offset;
  }

  __device__ int rounds() const { return P::rounds ? round_count : 1; }
  __device__ int column(int round, int k) const { return first + (round * K + k) * step; }
  __device__ bool whole(int column) const {
    return P::fit == Aligned ? column < width : column >= 0 && column + N <= width;
  }

  // A pack that is wholly outside the row is zeros. One that sticks out has other elements in it.
  template <bool aligned = P::fit != Skewed, class T>
  __device__ Packed<T, N> load(const T *row, int round, int k) const {
    int at = column(round, k);
    if (!aligned)
      return Packed<T, N>::load_across(row, at, width,
                                       (size_t)(row + (sizeof(T) * N % 16 ? at : first)) % 16);
    return at < width ? Packed<T, N>::load(row + at) : Packed<T, N>();
  }

  // All loads are issued before any is used.
  template <class T>
  __device__ void load(Packed<T, N> (&packs)[K], const T *row, int round) const {
#pragma unroll
    for (int k = 0; k < K; k++) packs[k] = load(row, round, k);
  }

  // Sets what lies outside the row to `value`.
  template <class T>
  __device__ void pad(Packed<T, N> (&packs)[K], int round, float value = 0) const {
#pragma unroll
    for (int k = 0; k < K; k++) {
      int at = column(round, k);
      if (at >= width && value != 0) packs[k] = packs[k].only(0, 0, value);
      if (at < width && !whole(at)) packs[k] = packs[k].only(-at, width - at, value);
    }
  }

  template <bool aligned = true, class T>
  __device__ void store(T *row, int round, int k, const Packed<T, N> &values) const {
    int at = column(round, k);
    if (aligned && whole(at)) {
      values.store(row + at);
    } else if (P::fit != Aligned && at < width) {
#pragma unroll
      for (int i = 0; i < N; i++)
        if ((unsigned)(at + i) < (unsigned)width) row[at + i] = values.element(i);
    }
  }
};

// The rows that a team takes in turn, `jump` apart. They all start alike, so a thread keeps its
// columns. Teams that are neighbours take rows that are neighbours.
template <class P>
struct Turns {
  Row<P> start;
  long long total;
  int count, jump;

  template <class T, int Rank>
  __device__ Turns(const lugra::view<T, Rank> &out, long long total, int count, int jump,
                   int rounds)
      : start{Crew<P::team>::number(), (int)out.shape[Rank - 1], Crew<P::team>::member() * P::N,
              Crew<P::team>::size() * P::N, rounds},
        total(total),
        count(P::loops ? count : 1),
        jump(jump) {
    long long within = (1ll << (32 - __clz(jump - 1))) - 1;
    if (P::loops) start.index = (start.index & ~within) * count + (start.index & within);
    if (P::fit != Aligned) start.first -= (size_t)start.in(out) / sizeof(T) % P::N;
  }

  // Past the last row a team has an empty one, so that it still takes part in shuffles.
  __device__ Row<P> operator[](int turn) const {
    Row<P> row = start;
    row.index += (long long)turn * jump;
    if (row.index >= total) row.width = -P::N;
    if (P::loops) forget(row.first);
    return row;
  }
};

extern __shared__ lugra::pack<unsigned, 4> scratch[];

// Copies into shared memory that need no register, and that a thread waits for in batches.
__device__ inline void request(void *shared, const void *global) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(shared)),
      "l"(__cvta_generic_to_global(global))
      : "memory");
#else
  *(lugra::pack<unsigned, 4> *)shared = *(const lugra::pack<unsigned, 4> *)global;
#endif
}

__device__ inline void await_requests() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// One row of each of the first M inputs, from wherever the plan holds it. Each thread has slots of
// its own in shared memory, and so needs no barrier.
template <class P, int M, class First, class Second>
struct Inputs {
  using T = typename P::T;
  static constexpr int N = P::N, K = P::K;
  const First &first;
  const Second &second;
  Packed<T, N> packs[M][K];

  __device__ const T *source(const Row<P> &row, int m) const {
    return m ? row.in(second) : row.in(first);
  }

  __device__ static auto *slot(int round, int m, int k) {
    return scratch + (((round * M + m) * K + k) * blockDim.y + threadIdx.y) * blockDim.x +
           threadIdx.x;
  }

  __device__ void fetch(const Row<P> &row) const {
#pragma unroll 1
    for (int round = 0; round < row.rounds(); round++)
#pragma unroll
      for (int i = 0; i < M * K; i++)
        if (int at = row.column(round, i % K); at < row.width)
          request(slot(round, i / K, i % K), source(row, i / K) + at);
  }

  __device__ void load(const Row<P> &row, int round, int m) {
    if (P::hold != Ahead && P::hold != Shared) return row.load(packs[m], source(row, m), round);
#pragma unroll
    for (int k = 0; k < K; k++)
      packs[m][k] =
          row.column(round, k) < row.width ? Packed<T, N>{*slot(round, m, k)} : Packed<T, N>();
  }

  __device__ void load(const Row<P> &row, int round) {
#pragma unroll
    for (int m = 0; P::hold != Ahead && m < M; m++) load(row, round, m);
  }

  // For an input that has been changed, in its packs and in global memory.
  __device__ void save(int round, int m) const {
#pragma unroll
    for (int k = 0; P::hold == Shared && round && k < K; k++)
      *slot(round, m, k) = packs[m][k].words;
  }
};

// Calls begin(), while the first row is on its way, and then work(row, inputs) for each turn.
template <class P, int M, class Schedule, class First, class Second, class Begin, class Work>
__device__ void take_turns(const Schedule &turns, const First &first, const Second &second,
                           Begin begin, Work work) {
  constexpr bool copies = P::hold == Ahead || P::hold == Shared;
  Inputs<P, M, First, Second> inputs{first, second};
  lugra::wait();
  if (copies) inputs.fetch(turns[0]);
  begin();
#pragma unroll 1
  for (int turn = 0; turn < (P::loops ? turns.count : 1); turn++) {
    Row<P> row = turns[turn];
    if (P::hold == Shared && turn) inputs.fetch(row);
    if (copies) await_requests();
#pragma unroll
    for (int m = 0; P::hold == Ahead && m < M; m++) inputs.load(row, 0, m);
    if (P::hold == Ahead && turn + 1 < turns.count) inputs.fetch(turns[turn + 1]);
    work(row, inputs);
  }
}

}  // namespace rows
