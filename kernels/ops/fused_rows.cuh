// The kernel of a row operation with maps before and after it. rows.cuh defines the terms, and
// formula.cuh formulas and walks. For each row:
// 1. The early formula computes the operation's input, which stays in registers.
// 2. The group reduces the row, in just the order of the operation's own kernel.
// 3. The late formula is given each element's result, not yet rounded, and its input.
//
// An operation is a struct with these members:
// - padding() is an input that leaves the reduction unchanged.
// - measure(fragment, row, round) reduces a thread's elements to a value that a group can sum.
// - finisher(sum) returns a function from an element to its result.
#pragma once
#include <lugra/common/formula.cuh>
#include <lugra/common/inputs.cuh>

namespace rows {

// The formulas load EarlyBatch and LateBatch packs at once, as far as registers allow. In the
// walks, the output is followed by the early formula's `Arrays` and then by those of the late
// formula.
template <class P, class Operation, int EarlyBatch, int LateBatch, int Arrays, class Index,
          class RowWalk, class ColumnWalk>
struct fused {
  using T = typename P::T;
  static constexpr int N = P::N, K = P::K;

  long long row_count;
  int width, rounds, prefetch_distance;
  RowWalk down;
  ColumnWalk along;
  Operation operation;

  // `skip` is the number of arrays between the output and the formula's own.
  __device__ auto at(const Row<P> &row, int skip, int column) const {
    return [this, &row, skip, column](int array, int k) {
      array += array ? skip : 0;
      return down.offset(array, Index(row.index)) + along.offset(array, Index(column + k));
    };
  }

  __device__ auto at_pack(const Row<P> &row, int skip, int round, int k) const {
    return at(row, skip, row.head + (row.first + (round * K + k) * row.step) * N);
  }

  template <int Count, class Formula>
  __device__ void load(Formula (&loaded)[Count], const Formula &formula, const Row<P> &row,
                       int skip, int round, int first) const {
#pragma unroll
    for (int k = first; k < first + Count && k < K; k++) {
      loaded[k - first] = formula;
      if (row.has(round, k)) loaded[k - first].template load<N>(at_pack(row, skip, round, k));
    }
  }

  // Fills the fragment with one round of the operation's input.
  template <class Early>
  __device__ void compute(Fragment<T, N, P::elements> &fragment, Early early, const Row<P> &row,
                          int round, bool stores) const {
    Early loaded[EarlyBatch];
#pragma unroll
    for (int k = 0; k < P::packs; k++) {
      auto &values = fragment.packs[k] = Packed<T, N>::filled(Operation::padding());
      if (k >= K) {
        row.each_edge(round, k, [&](int i, int column) {
          early.template load<1>(at(row, 0, column));
          values.set(i, early[0]);
          if (stores) early.template store<1>(at(row, 0, column));
        });
        continue;
      }
      if (k % EarlyBatch == 0) load(loaded, early, row, 0, round, k);
      if (!row.has(round, k)) continue;
      lugra::pack<T, N> computed;
#pragma unroll
      for (int i = 0; i < N; i++) computed.at[i] = loaded[k % EarlyBatch][i];
      memcpy(&values.words, &computed, sizeof computed);
      if (stores) loaded[k % EarlyBatch].template store<N>(at_pack(row, 0, round, k));
    }
  }

  template <int Count, lugra::access Access, class Out, class Late, class At, class Given>
  static __device__ void finish(Out *out, Late &late, At at, Given given) {
    lugra::pack<Out, Count> values;
#pragma unroll
    for (int i = 0; i < Count; i++) {
      late.give(given(i));
      values.at[i] = late[i];
    }
    lugra::store<Access>(out, at, values);
    late.template store<Count>(at);
  }

  // With one request for each line, as Row::prefetch does.
  template <class Formula>
  __device__ void prefetch(const Formula &formula, const Row<P> &row, int skip, int threads) const {
    formula.each_large([&](auto *data, int array, lugra::access how) {
      constexpr int line = platform::CACHE_LINE_BYTES / sizeof *data;
      if (how != lugra::packed && how != lugra::shifted) return;
#pragma unroll 1
      for (int column = row.thread_rank * line; column < width; column += threads * line)
        platform::prefetch_l2(data + at(row, skip, column)(array, 0));
    });
  }

  template <lugra::access Access, bool PrefetchLate, class Out, class Early, class Late>
  __device__ void run(Out *out, Early early, Late late) const {
    // Packs lie where they would in a contiguous result of the operation itself.
    Work work = {nullptr, row_count, 1, 1, rounds, prefetch_distance};
    lugra::view<T, 2> result = {nullptr, {row_count, width}, {width, 1}};
    Schedule<P, 2> schedule(work, result);
    Row<P> row = schedule.at(0);
    lugra::prefetch_ahead(row.index, prefetch_distance, [&](int ahead) {
      if (row.index + ahead >= row_count) return;
      prefetch(early, schedule.at(0, ahead), 0, schedule.group.size());
      if (PrefetchLate) prefetch(late, schedule.at(0, ahead), Arrays, schedule.group.size());
    });
    lugra::wait(lugra::SMALL_GRID);

    // A row of several rounds is computed twice. It is stored only the second time, since the early
    // formula may overwrite its own inputs.
    Fragment<T, N, P::elements> fragment;
    Late loaded[LateBatch];
    auto own = sum_rounds(schedule.group, row, [&](int round) {
      compute(fragment, early, row, round, !P::multi_round);
      if (!P::multi_round) load(loaded, late, row, Arrays, 0, 0);
      return operation.measure(fragment, row, round);
    });
    auto result_of = operation.finisher(schedule.group.sum(own));

#pragma unroll 1
    for (int round = 0; round < row.rounds(); round++) {
      if (P::multi_round) compute(fragment, early, row, round, true);
#pragma unroll
      for (int k = 0; k < P::packs; k++) {
        auto &x = fragment.packs[k];
        auto given = [&](int i) { return lugra::pair_of(result_of(x[i]), x.element(i)); };
        if (k >= K) {
          row.each_edge(round, k, [&](int i, int column) {
            late.template load<1>(at(row, Arrays, column));
            finish<1, Access>(out, late, at(row, Arrays, column), [&](int) { return given(i); });
          });
          continue;
        }
        if (k % LateBatch == 0 && (k || P::multi_round)) load(loaded, late, row, Arrays, round, k);
        if (row.has(round, k))
          finish<N, Access>(out, loaded[k % LateBatch], at_pack(row, Arrays, round, k), given);
      }
    }
  }
};

}  // namespace rows
