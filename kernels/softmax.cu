// Softmax over rows.
#include <lugra/tile.cuh>

using namespace rows;

#define LOWEST __uint_as_float(0xff800000)

// The hardware's own exponential errs far less than a 16-bit result can show.
template <class T>
__device__ compute<T> exponential(compute<T> value) {
#ifndef __LUGRA_CPU__
  if constexpr (sizeof(T) == 2) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * 1.44269504f));
    return value;
  }
#endif
  return exp(value);
}

// The largest of some values, and the sum of exp(value - largest). With both in one, a team needs
// to agree only once.
template <class T>
struct Mass {
  using C = compute<T>;
  C largest, sum;

  // Mass() is empty, as is that of values that are all minus infinity.
  __device__ C top() const { return sum == 0 ? LOWEST : largest; }
  __device__ C sum_from(C base) const {
    return sum == 0 ? 0 : sum * exponential<T>(largest - base);
  }

  __device__ Mass operator+(Mass other) const {
    C base = fmax(top(), other.top());
    return {base, sum_from(base) + other.sum_from(base)};
  }

  // Agreeing on the largest first leaves one exponential, where pairs would need ten.
  __device__ friend Mass across_lanes(Mass mass, int lanes) {
    C base = rows::across_lanes(mass.top(), lanes, [](C a, C b) { return fmax(a, b); });
    return {base, rows::across_lanes(mass.sum_from(base), lanes)};
  }
};

template <class T, int N, int K>
__device__ Mass<T> mass_of(Packed<T, N> (&x)[K]) {
  Mass<T> mass = {LOWEST, 0};
#pragma unroll
  for (int k = 0; k < K; k++) mass.largest = fmax(mass.largest, x[k].largest());
  compute<T> base = mass.largest == LOWEST ? 0 : mass.largest;
#pragma unroll
  for (int k = 0; k < K; k++) {
    x[k].forget();
#pragma unroll
    for (int i = 0; i < N; i++) mass.sum += exponential<T>(x[k][i] - base);
    x[k].forget();
  }
  return mass;
}

// What turns an element of a row into its result.
template <class T>
struct Divisor {
  compute<T> largest, scale;
  __device__ Divisor(Mass<T> mass) : largest(mass.largest), scale(1 / mass.sum) {}
  __device__ compute<T> operator()(compute<T> x) const {
    return exponential<T>(x - largest) * scale;
  }
};

template <class P, int Rank, class T = typename P::T>
__global__ __maxnreg__(P::registers) void softmax(lugra::view<const T, Rank> x,
                                                  lugra::view<T, Rank> out, long long total,
                                                  int count, int jump, int rounds) {
  Crew<P::team> crew;
  Turns<P> turns(out, total, count, jump, rounds);
  take_turns<P, 1>(
      turns, x, x, [] {},
      [&](const Row<P> &row, auto &inputs) {
        auto &held = inputs.packs[0];
        Mass<T> mass = {};
#pragma unroll 1
        for (int round = row.rounds(); round--;) {
          inputs.load(row, round);
          row.pad(held, round, LOWEST);
          mass = P::rounds ? mass + mass_of(held) : mass_of(held);
        }
        Divisor<T> divide = crew.sum(mass);

#pragma unroll 1
        for (int round = 0; round < row.rounds(); round++) {
          if (round) inputs.load(row, round);
#pragma unroll
          for (int k = 0; k < P::K; k++)
            row.store(row.in(out), round, k, held[k].of([&](int i) { return divide(held[k][i]); }));
        }
      });
}

template <class P, int Rank, class T = typename P::T>
__global__ __maxnreg__(P::registers) void softmax_tiled(lugra::view<const T, Rank> x,
                                                        lugra::view<T, Rank> out, long long total,
                                                        int count, int step, int) {
  Tiles<P, 1, Mass<T>, Divisor<T>> tiles(out.shape[Rank - 1], total, count, step);
  take_turns<P, 1>(
      tiles, x, x, [] {},
      [&](const Row<P> &tile, auto &inputs) {
        auto &held = inputs.packs[0];
        inputs.load(tile, 0);
        tiles.summarise(
            held, LOWEST, [](Packed<T, P::N>(&part)[1]) { return mass_of(part); },
            [](Mass<T> mass) { return Divisor<T>(mass); });
        tiles.store(tile, tile.in(out),
                    [&](int k, int i, Divisor<T> divide) { return divide(held[k][i]); });
      });
}
