// The kernel of gpu.reduce, which folds a formula's values along some axes. formula.cuh defines
// formulas and walks, and folds.cuh the operations.
// 1. Each thread folds its part of an output's elements into a state, in registers.
// 2. The threads of a group merge their states, with shuffles and then through shared memory.
// 3. If one group had the whole output, it stores the result. Otherwise the output is split along
//    the grid's y. Each block publishes a partial state, and the last block to start merges those.
//    A few blocks with one output do so as a cluster, which is faster.
// A fused kernel may also store the values that it folds, and others, and hand each result to a
// second formula, the late one, in place of storing it.
// The order of the folding depends only on the launch's geometry, so every run gives the same bits.
#pragma once
#include <lugra/common/formula.cuh>
#include <lugra/ops/folds.cuh>

namespace lugra {

// The group of threads that work on one item, which is an output or a pack of outputs. Its
// 2^log2_size threads are 2^log2_stride apart, with the threads of neighbouring items in between.
// Without `Cooperative`, a group is one thread and needs no barrier.
template <int Block, bool Cooperative>
struct group {
  static constexpr bool cooperative = Cooperative;
  unsigned log2_stride, log2_size;

  __device__ unsigned size() const { return Cooperative ? 1u << log2_size : 1; }
  __device__ unsigned thread_rank() const { return threadIdx.x >> log2_stride & (size() - 1); }

  template <class Index>
  __device__ Index item() const {
    unsigned within = threadIdx.x >> (log2_stride + log2_size) << log2_stride |
                      (threadIdx.x & ((1u << log2_stride) - 1));
    return (Index)blockIdx.x * (Block >> log2_size) + within;
  }

  // Leaves the group's result in its thread of rank 0. Every thread of the block must call this.
  // The loops are unrolled, since a small reduction spends most of its time waiting on them.
  template <class Fold, class State>
  __device__ void reduce(State &state) const {
    if constexpr (Cooperative) {
      unsigned stride = 1u << log2_stride, span = stride << log2_size;
#pragma unroll
      for (unsigned step = 1; step < 32; step *= 2) {
        auto shuffle = [=](unsigned word) { return __shfl_down_sync(~0u, word, step); };
        if (step >= stride && step < span) state = Fold::merge(state, map_words(state, shuffle));
      }
      if (span <= 32) return;

      __shared__ State slots[Block];
      __syncthreads();  // the last call may still be reading
      slots[threadIdx.x] = state;
      __syncthreads();
      if (thread_rank()) return;
      State warps[Block / 32] = {state};
#pragma unroll
      for (unsigned w = 1; w < Block / 32; w++)
        warps[w] = 32 * w < span ? slots[threadIdx.x + 32 * w] : Fold::none();
#pragma unroll
      for (unsigned step = 1; step < Block / 32; step *= 2)
#pragma unroll
        for (unsigned w = 0; w < Block / 32; w += 2 * step)
          warps[w] = Fold::merge(warps[w], warps[w + step]);
      state = warps[0];
    }
  }

  // Gives all the group's threads the value of its thread of rank 0. They must be adjacent.
  template <class State>
  __device__ void broadcast(State &state) const {
    if constexpr (Cooperative) {
      unsigned first = threadIdx.x - thread_rank();
      if (size() <= 32) {
        state = map_words(state, [=](unsigned word) { return __shfl_sync(~0u, word, first % 32); });
        return;
      }
      __shared__ State slots[Block / 32];
      if (!thread_rank()) slots[first / 32] = state;
      __syncthreads();
      state = slots[first / 32];
    }
  }
};

// A state as the words that a block publishes. No word is 0, so each word shows by itself that it
// has arrived, and neither the writer nor the reader needs a fence.
template <class State>
struct published {
  enum { Words = is<State, double>() ? 1 : sizeof(State) / 4 };
  long long words[Words];

  // A double's bits are inverted. Only a NaN has all its bits set, and another NaN serves as well.
  // Any other state is cut into 32-bit pieces, each with a flag above it.
  static __device__ published of(State state) {
    published made;
    if constexpr (is<State, double>()) {
      long long bits = ~__double_as_longlong(state);
      made.words[0] = bits + !bits;
    } else {
      int i = 0;
      map_words(state, [&](unsigned piece) { return made.words[i++] = piece | 1ll << 32; });
    }
    return made;
  }

  __device__ State state() const {
    if constexpr (is<State, double>()) {
      return __longlong_as_double(~words[0]);
    } else {
      int i = 0;
      return map_words(State(), [&](unsigned) { return words[i++]; });
    }
  }
};

// Where the blocks that share an item meet. The scratch memory has a counter for each item, and
// then a slot for each block and item. It is all zeros before a launch, and the launch leaves it
// so.
//
// CUDA does not promise to start blocks in order, so each takes a ticket. Only the block with the
// last ticket waits for others. Those have all started by then, so there is no deadlock.
template <class Fold, int Outputs, int Unroll>
struct meeting {
  using state = typename Fold::state;
  enum { Words = published<state>::Words * Outputs };

  long long *scratch;
  unsigned item, items;

  __device__ unsigned take_ticket() const {
    return atomicInc((unsigned *)(scratch + item), gridDim.y - 1);
  }

  __device__ long long *slot(unsigned block, int word) const {
    return scratch + ((size_t)(block * Words + word + 1) * items + item);
  }

  __device__ void publish(const state *states) const {
#pragma unroll
    for (int w = 0, word = 0; w < Outputs; w++)
#pragma unroll
      for (long long value : published<state>::of(states[w]).words)
        platform::store_word<false>(slot(blockIdx.y, word++), value);
  }

  // Waits for the states of the blocks first, first + step and so on, and merges them in order.
  __device__ void collect(unsigned first, unsigned step, state *states) const {
    constexpr int each = published<state>::Words;
#pragma unroll 1
    for (; first < gridDim.y; first += step * Unroll) {
      published<state> found[Unroll][Outputs];
      for (bool missing = true; missing;) {
        missing = false;
#pragma unroll
        for (int i = 0; i < Unroll * Words; i++) {
          unsigned block = first + i / Words * step;
          found[i / Words][i % Words / each].words[i % each] =
              block < gridDim.y ? platform::load_word<false>(slot(block, i % Words)) : 1;
        }
#pragma unroll
        for (int i = 0; i < Unroll * Words; i++)
          missing |= !found[i / Words][i % Words / each].words[i % each];
      }
#pragma unroll
      for (int u = 0; u < Unroll && first + u * step < gridDim.y; u++) {
#pragma unroll
        for (int word = 0; word < Words; word++)
          platform::store_word<false>(slot(first + u * step, word), 0);
#pragma unroll
        for (int w = 0; w < Outputs; w++) states[w] = Fold::merge(states[w], found[u][w].state());
      }
    }
  }
};

// Evaluates the N elements that a formula has loaded, and stores all its results.
template <int N, access Access, class T, class At, class Formula>
__device__ void store_results(T *out, At at, const Formula &loaded) {
  pack<T, N> values;
#pragma unroll
  for (int k = 0; k < N; k++) values.at[k] = loaded[k];
  store<Access>(out, at, values);
  loaded.template store<N>(at);
}

// The late formula of a reduction that only stores its result.
template <class T>
struct as_given {
  T value;

  template <class Given>
  __device__ void give(Given given) {
    value = convert<T>(given);
  }
  __device__ T operator[](int) const { return value; }
  template <int, class At>
  __device__ void load(At) {}
  template <int, class At>
  __device__ void store(At) const {}
};

// A load fetches one element for each of several adjacent outputs, or several adjacent elements of
// one output; so either OutputsPerLoad or TermsPerLoad is 1.
//
// With `Prefetch`, a group asks L2 for its next round, which pays if it has much else to do.
// A thread that merges the states of a split output loads `Collected` of them at once.
//
// Where rows start off a pack's boundary, packs are aligned for the array with the number
// `AlignedArray`, unless that is 0. `Edges` is false if every row is made of whole packs. In the
// walks, the output is followed by the formula's `Arrays` and then by those of the late formula.
template <class Fold, int Folds, class Group, int Unroll, int OutputsPerLoad, int TermsPerLoad,
          int Collected, int AlignedArray, bool Edges, bool Prefetch, bool Cluster, int Arrays,
          class Index, class KeptWalk, class FoldedWalk>
struct reduction {
  using state = typename Fold::state;

  Group group;
  Index outputs, length;  // each output has `length` elements
  double options[Folds];  // see folds.cuh
  FoldedWalk folded;      // over the elements of one output
  KeptWalk kept;          // over the outputs

  // `skip` is the number of arrays between the output and a formula's own.
  __device__ auto at(Index output, Index position, int skip = 0) const {
    return [this, output, position, skip](int array, int k) {
      array += array ? skip : 0;
      return kept.offset(array, output + (OutputsPerLoad > 1 ? k : 0)) +
             folded.offset(array, position + (TermsPerLoad > 1 ? k : 0));
    };
  }

  template <class Formula>
  static __device__ auto term_of(Formula &loaded, int w, Index position) {
    auto term = Fold::lift(loaded[w], position);
#pragma unroll
    for (int k = 1; k < TermsPerLoad; k++)
      term = Fold::join(term, Fold::lift(loaded[k], position + k));
    return term;
  }

  // The elements of a row that come before its first whole pack.
  __device__ Index head_of(Index output) const {
    if (!Edges || !AlignedArray) return 0;
    return min(length, -kept.offset(AlignedArray, output) & (TermsPerLoad - 1));
  }

  // Prefetches the round in which this thread's first load is `first`, with one request a line.
  template <class Formula>
  __device__ void prefetch(const Formula &formula, Index output, Index first, Index end) const {
    formula.each_large([&](auto *data, int array, access) {
      constexpr Index line = platform::CACHE_LINE_BYTES / (sizeof *data * TermsPerLoad);
      Index own = group.thread_rank() * line, load = first - group.thread_rank() + own;
      if (own < group.size() * Unroll && load < end)
        platform::prefetch_l2(data + at(output, load * TermsPerLoad)(array, 0));
    });
  }

  // The blocks of a split output take turns along it, so that they all move through memory
  // together. A stencil's neighbouring rows are then still in L2.
  template <class Formula>
  __device__ void accumulate(Formula formula, Index output, state *states) const {
    Index head = head_of(output);
    Index loads = (unsigned long long)(length - head) / TermsPerLoad, step = group.size();
    Index begin = blockIdx.y * step * Unroll, end = loads, turn = gridDim.y * step * Unroll;
    if constexpr (!Group::cooperative) {  // then a thread is fastest on consecutive elements
      Index each = ((loads + gridDim.y - 1) / gridDim.y + Unroll - 1) / Unroll * Unroll;
      begin = blockIdx.y * each, end = min(loads, begin + each), turn = Unroll;
    }
#pragma unroll 1
    for (Index first = begin + group.thread_rank(); first < end; first += turn) {
      if (Prefetch) prefetch(formula, output, first + turn, end);
      Formula loaded[Unroll];
#pragma unroll
      for (int u = 0; u < Unroll; u++) {
        loaded[u] = formula;
        loaded[u].template load<OutputsPerLoad * TermsPerLoad>(
            at(output, head + position_or_first(first, u * step, end) * TermsPerLoad));
      }
#pragma unroll
      for (int w = 0; w < OutputsPerLoad; w++) {
        auto term = term_of(loaded[0], w, head + first * TermsPerLoad);
#pragma unroll
        for (int u = 1; u < Unroll; u++) {
          Index i = first + u * step;
          auto more = Fold::join(term, term_of(loaded[u], w, head + i * TermsPerLoad));
          if (i < end) term = more;
        }
        states[w] = Fold::merge(states[w], Fold::widen(term));
      }
#pragma unroll
      for (int u = 0; u < Unroll; u++)
        if (Index i = first + u * step; i < end)
          loaded[u].template store<OutputsPerLoad * TermsPerLoad>(
              at(output, head + i * TermsPerLoad));
    }

    // The elements before the first whole pack and after the last.
    if (!Edges || blockIdx.y) return;
#pragma unroll 1
    for (Index edge = group.thread_rank(); edge < length - loads * TermsPerLoad; edge += step) {
      Index position = edge < head ? edge : edge + loads * TermsPerLoad;
      formula.template load<1>(at(output, position));
      states[0] = Fold::merge(states[0], Fold::widen(Fold::lift(formula[0], position)));
      formula.template store<1>(at(output, position));
    }
  }

  __device__ void merge_group(state *states) const {
#pragma unroll
    for (int w = 0; w < OutputsPerLoad; w++) group.template reduce<Fold>(states[w]);
  }

  // Older GPUs lack cluster_prepare(), and NVRTC wants it even in a discarded branch.
  static __device__ void prepare_cluster() { platform::cluster_prepare(); }

  // Merges the states that thread 0 of each block holds, and returns true where the result is.
  static __device__ bool merge_cluster(state &own) {
    struct alignas(8) alignas(state) padded {
      state value;
    };
    __shared__ padded first;
    const padded *all = platform::cluster_gather<padded>(0, [&] {
      if (!threadIdx.x) first.value = own;
      __syncthreads();
      return first;
    });
    if (blockIdx.y || threadIdx.x >= 32) return false;
    own = threadIdx.x < gridDim.y ? all[threadIdx.x].value : Fold::none();
    lugra::group<32, true>{0, 4}.template reduce<Fold>(own);
    return !threadIdx.x;
  }

  // Leaves the states of a group's outputs in its thread of rank 0, and returns true in that
  // thread. `scratch` is nullptr itself, unless outputs are split.
  template <class Formula, class Scratch>
  __device__ bool fold(Formula formula, Scratch scratch, Index item, Index output,
                       state *states) const {
    constexpr bool split = is<Scratch, long long *>();
    Index items = (outputs + OutputsPerLoad - 1) / OutputsPerLoad;
    meeting<Fold, OutputsPerLoad, Collected> others{scratch, unsigned(item), unsigned(items)};
    bool leads = item < items && !group.thread_rank();
    unsigned ticket = 0;

    // A block takes its ticket at once, which hides the latency. A thread that works alone takes
    // its own at the end, so that it never has to wait.
    if (split && Group::cooperative && !threadIdx.x) ticket = others.take_ticket();
#pragma unroll
    for (int w = 0; w < OutputsPerLoad; w++) states[w] = Fold::none();
    if constexpr (Cluster) prepare_cluster();
    if (item < items) accumulate(formula, output, states);
    merge_group(states);
    if constexpr (Cluster) return merge_cluster(states[0]);
    if constexpr (split) {
      if (leads) others.publish(states);
      if (!Group::cooperative && leads) ticket = others.take_ticket();
      bool last = ticket == gridDim.y - 1;
      if constexpr (Group::cooperative) last = __syncthreads_or(last);
      if (!last) return false;
#pragma unroll
      for (int w = 0; w < OutputsPerLoad; w++) states[w] = Fold::none();
      if (item < items) others.collect(group.thread_rank(), group.size(), states);
      merge_group(states);
    }
    return leads;
  }

  template <access Access, class T, class Formula, class Late, class Scratch = decltype(nullptr)>
  __device__ void run_fused(T *out, Formula formula, Late late, Scratch scratch = nullptr) const {
    // If less than a pack of outputs is left, a group repeats some outputs of the previous group.
    Index item = group.template item<Index>(), own = item * OutputsPerLoad;
    Index output = OutputsPerLoad > 1 ? min(own, outputs - OutputsPerLoad) : own;
    auto at_output = [&](int array, int k) {
      return kept.offset(array ? Arrays + array : 0, output + k);
    };
    wait(SMALL_GRID);
    // Single elements take few registers, so they are loaded first, which hides their latency.
    if (OutputsPerLoad == 1 && own < outputs) late.template load<1>(at_output);
    state states[OutputsPerLoad];
    if (!fold(formula, scratch, item, output, states)) return;
    if (OutputsPerLoad > 1) late.template load<OutputsPerLoad>(at_output);
    pack<T, OutputsPerLoad> values;
#pragma unroll
    for (int w = 0; w < OutputsPerLoad; w++) {
      late.give(Fold::finish(states[w], length, options));
      values.at[w] = late[w];
    }
    store<Access>(out, at_output, values, own - output);
    late.template store<OutputsPerLoad>(at_output);
  }

  // Folds each row, and then goes over it again with the late formula, while it is in the cache.
  template <access Access, class T, class Formula, class Late>
  __device__ void spread(T *out, Formula formula, Late late) const {
    Index row = group.template item<Index>(), step = group.size();
    wait(SMALL_GRID);
    state total;
    fold(formula, nullptr, row, row, &total);
    group.broadcast(total);
    if (row >= outputs) return;
    late.give(Fold::finish(total, length, options));

    Index head = head_of(row), loads = (unsigned long long)(length - head) / TermsPerLoad;
#pragma unroll 1
    for (Index first = group.thread_rank(); first < loads; first += step * Unroll) {
      Late loaded[Unroll];
#pragma unroll
      for (int u = 0; u < Unroll; u++) {
        loaded[u] = late;
        loaded[u].template load<TermsPerLoad>(
            at(row, head + position_or_first(first, u * step, loads) * TermsPerLoad, Arrays));
      }
#pragma unroll
      for (int u = 0; u < Unroll; u++)
        if (Index i = first + u * step; i < loads)
          store_results<TermsPerLoad, Access>(out, at(row, head + i * TermsPerLoad, Arrays),
                                              loaded[u]);
    }
#pragma unroll 1
    for (Index edge = group.thread_rank(); Edges && edge < length - loads * TermsPerLoad;
         edge += step) {
      auto element = at(row, edge < head ? edge : edge + loads * TermsPerLoad, Arrays);
      late.template load<1>(element);
      store_results<1, Access>(out, element, late);
    }
  }

  template <access Access, class T, class Formula, class Scratch = decltype(nullptr)>
  __device__ void run(T *out, Formula formula, Scratch scratch = nullptr) const {
    run_fused<Access>(out, formula, as_given<T>(), scratch);
  }
};

}  // namespace lugra
