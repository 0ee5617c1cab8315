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

// An element, which means nothing unless its index was valid.
template <class T>
struct maybe {
  T value;
  bool valid;
};

template <class T, class Other>
__device__ auto value_or(maybe<T> element, Other other) {
  return element.valid ? element.value : other;
}

// A formula's member for a whole array. Offsets have the type Index.
//
// An index out of range reads the first element in its place and gives 0. It is reported only when
// the formula is destroyed, since a store or a branch between loads would keep them from
// overlapping.
template <class T, int Rank, class Index, bool Contiguous, bool Empty>
struct gather {
  whole<const T, Rank> array;
  mutable subscript<long long> wrong = {};
  mutable Index wrong_limit = 0;  // one more than the extent, once an index has been out of range
  mutable bool wrong_is_u64 = false;

  __device__ ~gather() {
    if (!wrong_limit) return;
    if (wrong_is_u64)
      in_range(wrong.op, (unsigned long long)wrong.index, wrong_limit - 1, wrong.base);
    else
      in_range(wrong.op, wrong.index, wrong_limit - 1, wrong.base);
  }

  __device__ long long size() const {
    Index count = 1;
#pragma unroll
    for (int axis = 0; axis < Rank; axis++) count *= array.shape[axis];
    return count;
  }

  // Returns the index counted from 0, and clears `valid` if it is out of range.
  template <bool Report, class Integer>
  __device__ Index check(subscript<Integer> at, Index extent, bool &valid) const {
    static_assert(integers<Integer>(), "an index must be an integer: cast it, as in t[(int)x]");
    bool inside = sizeof(Integer) <= 4 && sizeof(Index) == 4 && Integer(-1) < Integer(1)
                      ? (unsigned)at.index - at.base < (unsigned)extent
                      : (unsigned long long)at.index - at.base < (unsigned long long)extent;
    if (Report && !inside) {
      wrong = {at.op, (long long)at.index, at.base}, wrong_limit = extent + 1;
      wrong_is_u64 = sizeof(Integer) == 8 && Integer(-1) > Integer(1);
    }
    valid &= inside;
    return Index((unsigned long long)at.index - at.base);
  }

  __device__ Index stride(int axis) const {
    return Contiguous && axis == Rank - 1 ? 1 : array.strides[axis];
  }

  __device__ maybe<T> load(Index offset, bool valid) const {
    if (Empty) return {T(), false};
    return {array.data[valid ? offset : 0], valid};
  }

  template <bool Report, class Integer>
  __device__ maybe<T> at_position(subscript<Integer> at) const {
    bool valid = true;
    Index position = check<Report>(at, size(), valid), offset = 0;
#pragma unroll
    for (int axis = Rank - 1; !Contiguous && !Empty && axis > 0; axis--) {
      offset += position % (Index)array.shape[axis] * stride(axis);
      position /= (Index)array.shape[axis];
    }
    return load(offset + position * stride(Contiguous ? Rank - 1 : 0), valid);
  }

  template <bool Report, int Axis, class Integer, class... Rest>
  __device__ maybe<T> at(Index offset, bool valid, subscript<Integer> first, Rest... rest) const {
    offset += check<Report>(first, array.shape[Axis], valid) * stride(Axis);
    if constexpr (sizeof...(rest) == 0)
      return load(offset, valid);
    else
      return at<Report, Axis + 1>(offset, valid, rest...);
  }

  // Every element of a pack loads the same vector, and the compiler keeps one of those loads.
  template <bool, int Axis, int Width>
  __device__ maybe<T> at(Index offset, bool valid, lane<Width> last) const {
    using words = typename words_of<T, Width>::type;
    words loaded = *(const words *)(array.data + (valid ? offset + (Index)last.first : 0));
    T value;
    memcpy(&value, (const char *)&loaded + last.k * sizeof(T), sizeof value);
    return {value, valid};
  }
};

// What a whole array's name stands for in an expression. Its elements have the type `As` there.
// Within lugra::value_or it is `Optional`, and an index out of range is no error.
template <class As, operation Op, int Rank, class Gather, bool Optional = false>
struct indexed {
  const Gather &source;

  struct {
    const Gather &source;

    __device__ long long operator[](long long axis) const {
      long long extent = 0;
      bool valid = true;
      source.template check<true>(counted(Op, axis, 0), Rank, valid);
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

  template <class T>
  static __device__ auto converted(maybe<T> element) {
    if constexpr (Optional)
      return maybe<As>{convert<As>(element.value), element.valid};
    else
      return convert<As>(element.valid ? element.value : T());
  }

  __device__ indexed<As, Op, Rank, Gather, true> optional() const { return {source}; }
  __device__ long long size() const { return source.size(); }

  template <class Integer>
  __device__ auto operator[](Integer position) const {
    return converted(source.template at_position<!Optional>(named(position)));
  }

  template <class... Integer>
  __device__ auto operator()(Integer... index) const {
    return converted(source.template at<!Optional, 0>(0, true, named(index)...));
  }
};

}  // namespace lugra
