// The arrays that an expression indexes, as in t[i] and t(i, j). A script marks them with
// gpu.whole.
#pragma once
#include <lugra/common/bounds.cuh>
#include <lugra/common/formula.cuh>

namespace lugra {

// The kernel's parameter, which is passed as a view is. Any thread may read any of its elements, so
// a launcher with `apart` refuses an argument that is written and overlaps this one at all.
template <class T, int Rank>
struct whole {
  T *data;
  long long shape[Rank], strides[Rank];
};

// A subscript that counts from `base`, with the operation to name if it is out of range.
template <class Integer>
struct subscript {
  operation op;
  Integer index;
  int base;
};

template <class Integer>
__device__ subscript<Integer> counted(operation op, Integer index, int base) {
  return {op, index, base};
}

// The last subscript, where it is lugra::index(axis) and the `Width` elements that a thread reads
// are an aligned vector of the array. This element is number `k` of the vector at `first`.
template <int Width>
struct lane {
  long long first;
  int k;
};

// A formula's member for a whole array. Offsets have the type Index.
//
// An index out of range reads the first element in its place and gives 0. It is reported only when
// the formula is destroyed, since a store or a branch between loads would keep them from
// overlapping.
template <class T, int Rank, class Index, bool Contiguous, bool Empty>
struct gather {
  whole<const T, Rank> array;
  mutable subscript<long long> wrong = {};
  mutable long long wrong_extent = -1;
  mutable bool wrong_is_u64 = false;

  __device__ ~gather() {
    if (wrong_extent < 0) return;
    if (wrong_is_u64)
      in_range(wrong.op, (unsigned long long)wrong.index, wrong_extent, wrong.base);
    else
      in_range(wrong.op, wrong.index, wrong_extent, wrong.base);
  }

  __device__ long long size() const {
    long long count = 1;
#pragma unroll
    for (int axis = 0; axis < Rank; axis++) count *= array.shape[axis];
    return count;
  }

  // Returns the index counted from 0, and clears `valid` if it is out of range.
  template <class Integer>
  __device__ Index check(subscript<Integer> at, long long extent, bool &valid) const {
    static_assert(integers<Integer>(), "an index must be an integer: cast it, as in t[(int)x]");
    bool inside = sizeof(Integer) <= 4 && sizeof(Index) == 4 && Integer(-1) < Integer(1)
                      ? (unsigned)at.index - at.base < (unsigned)extent
                      : (unsigned long long)at.index - at.base < (unsigned long long)extent;
    if (!inside) {
      wrong = {at.op, (long long)at.index, at.base}, wrong_extent = extent;
      wrong_is_u64 = sizeof(Integer) == 8 && Integer(-1) > Integer(1);
    }
    valid &= inside;
    return Index((unsigned long long)at.index - at.base);
  }

  __device__ Index stride(int axis) const {
    return Contiguous && axis == Rank - 1 ? 1 : array.strides[axis];
  }

  __device__ T load(Index offset, bool valid) const {
    if (Empty) return T();
    T value = array.data[valid ? offset : 0];
    return valid ? value : T();
  }

  template <class Integer>
  __device__ T at_position(subscript<Integer> at) const {
    bool valid = true;
    Index position = check(at, size(), valid), offset = 0;
#pragma unroll
    for (int axis = Rank - 1; !Contiguous && axis > 0; axis--) {
      offset += position % (Index)array.shape[axis] * stride(axis);
      position /= (Index)array.shape[axis];
    }
    return load(offset + position * stride(Contiguous ? Rank - 1 : 0), valid);
  }

  template <int Axis, class Integer, class... Rest>
  __device__ T at(Index offset, bool valid, subscript<Integer> first, Rest... rest) const {
    offset += check(first, array.shape[Axis], valid) * stride(Axis);
    if constexpr (sizeof...(rest) == 0)
      return load(offset, valid);
    else
      return at<Axis + 1>(offset, valid, rest...);
  }

  // Every element of a pack loads the same vector, and the compiler keeps one of those loads.
  template <int Axis, int Width>
  __device__ T at(Index offset, bool valid, lane<Width> last) const {
    using words = typename words_of<T, Width>::type;
    words loaded = *(const words *)(array.data + (valid ? offset + (Index)last.first : 0));
    T value;
    memcpy(&value, (const char *)&loaded + last.k * sizeof(T), sizeof value);
    return valid ? value : T();
  }
};

// What a whole array's name stands for in an expression. Its elements have the type `As` there.
template <class As, operation Op, int Rank, class Gather>
struct indexed {
  const Gather &source;

  struct {
    const Gather &source;

    __device__ long long operator[](long long axis) const {
      long long extent = 0;
      bool valid = true;
      source.check(counted(Op, axis, 0), Rank, valid);
#pragma unroll
      for (int each = 0; each < Rank; each++)
        if (each == axis) extent = source.array.shape[each];
      return extent;
    }
  } shape = {source};

  template <class Integer>
  static __device__ auto named(Integer index) {
    return counted(Op, index, 0);
  }
  template <class Integer>
  static __device__ auto named(subscript<Integer> at) {
    return at;
  }
  template <int Width>
  static __device__ auto named(lane<Width> at) {
    return at;
  }

  __device__ long long size() const { return source.size(); }

  template <class Integer>
  __device__ As operator[](Integer position) const {
    return convert<As>(source.at_position(named(position)));
  }

  template <class... Integer>
  __device__ As operator()(Integer... index) const {
    return convert<As>(source.template at<0>(0, true, named(index)...));
  }
};

}  // namespace lugra
