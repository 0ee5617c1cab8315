/* Views: arrays that show the memory of another array in another layout. */
#include <inttypes.h>

#include "core/memory/memory.h"

static lugra_status check_range(const lugra_layout *layout, int axis, int64_t first,
                                int64_t count) {
  if (axis < 0 || axis >= layout->rank)
    return lg_invalid("an array of rank %d has no axis %d", layout->rank, axis);
  if (first < 0 || count < 0 || first > layout->shape[axis] - count)
    return lg_invalid("%" PRId64 " elements from %" PRId64 " do not fit in an extent of %" PRId64,
                      count, first, layout->shape[axis]);
  return LUGRA_OK;
}

static size_t offset_at(const lugra_array *array, int axis, int64_t index) {
  return array->offset +
         (size_t)(index * array->layout.strides[axis]) * lugra_dtype_size(array->layout.dtype);
}

lugra_status lugra_array_slice(lugra_array *array, int axis, int64_t first, int64_t count,
                               lugra_array **view) {
  LG_CHECK(array, view);
  lugra_layout layout = array->layout;
  LG_TRY(check_range(&layout, axis, first, count));
  layout.shape[axis] = count;
  return lg_array_over(array->buffer, offset_at(array, axis, first), &layout, view);
}

lugra_status lugra_array_step(lugra_array *array, int axis, int64_t step, lugra_array **view) {
  LG_CHECK(array, view);
  lugra_layout layout = array->layout;
  LG_TRY(check_range(&layout, axis, 0, 0));
  if (step < 1) return lg_invalid("a view's step must be at least 1, not %" PRId64, step);
  if (layout.shape[axis]) layout.shape[axis] = (layout.shape[axis] - 1) / step + 1;
  if (layout.shape[axis] > 1) layout.strides[axis] *= step;
  return lg_array_over(array->buffer, array->offset, &layout, view);
}

lugra_status lugra_array_select(lugra_array *array, int axis, int64_t index, lugra_array **view) {
  LG_CHECK(array, view);
  lugra_layout layout = array->layout;
  LG_TRY(check_range(&layout, axis, index, 1));
  layout.rank--;
  for (int i = axis; i < layout.rank; i++) {
    layout.shape[i] = layout.shape[i + 1];
    layout.strides[i] = layout.strides[i + 1];
  }
  return lg_array_over(array->buffer, offset_at(array, axis, index), &layout, view);
}

lugra_layout lg_transposed(const lugra_layout *layout, int a, int b) {
  lugra_layout turned = *layout;
  turned.shape[a] = layout->shape[b];
  turned.shape[b] = layout->shape[a];
  turned.strides[a] = layout->strides[b];
  turned.strides[b] = layout->strides[a];
  return turned;
}

lugra_status lugra_array_transpose(lugra_array *array, int a, int b, lugra_array **view) {
  LG_CHECK(array, view);
  const lugra_layout *old = &array->layout;
  LG_TRY(check_range(old, a, 0, 0));
  LG_TRY(check_range(old, b, 0, 0));
  lugra_layout layout = lg_transposed(old, a, b);
  return lg_array_over(array->buffer, array->offset, &layout, view);
}

lugra_status lugra_array_permute(lugra_array *array, int rank, const int *axes,
                                 lugra_array **view) {
  LG_CHECK(array, view);
  LG_CHECK_LIST(axes, rank);
  const lugra_layout *old = &array->layout;
  if (rank != old->rank)
    return lg_invalid("expected a list of all %d axes, got %d", old->rank, rank);
  lugra_layout layout = *old;
  bool seen[LUGRA_MAX_RANK] = {false};
  for (int i = 0; i < rank; i++) {
    LG_TRY(check_range(old, axes[i], 0, 0));
    if (seen[axes[i]]) return lg_invalid("the list of axes names one of them twice");
    seen[axes[i]] = true;
    layout.shape[i] = old->shape[axes[i]];
    layout.strides[i] = old->strides[axes[i]];
  }
  return lg_array_over(array->buffer, array->offset, &layout, view);
}

lugra_status lugra_array_expand(lugra_array *array, int rank, const int64_t *shape,
                                lugra_array **view) {
  LG_CHECK(array, view);
  LG_CHECK_LIST(shape, rank);
  const lugra_layout *old = &array->layout;
  lugra_layout layout;
  LG_TRY(lg_layout_dense(old->dtype, rank, shape, &layout));
  bool fits = rank >= old->rank;
  for (int axis = 0, from = old->rank - rank; fits && axis < rank; axis++, from++) {
    int64_t extent = from < 0 ? 1 : old->shape[from];
    fits = extent == shape[axis] || extent == 1;
    if (shape[axis] > 1) layout.strides[axis] = extent == 1 ? 0 : old->strides[from];
  }
  if (fits) return lg_array_over(array->buffer, array->offset, &layout, view);
  return lg_invalid(
      "cannot expand %s to %s: only an axis of extent 1, or a new first axis, can grow",
      lg_extents_text(old->shape, old->rank).at, lg_extents_text(shape, rank).at);
}

/* Finds strides that give the elements of `old` the shape of `fresh` without a copy. That works if
 * each new axis lies within one evenly spaced run of the old elements. */
static bool restride(const lugra_layout *old, lugra_layout *fresh) {
  int from = old->rank;
  int64_t left = 1, stride = 1; /* what the current run still holds, and how far apart */
  for (int axis = fresh->rank; axis--;) {
    while (left % fresh->shape[axis]) {
      do from--;
      while (old->shape[from] == 1);
      if (left == 1) stride = old->strides[from];
      if (old->strides[from] != stride * left) return false;
      left *= old->shape[from];
    }
    fresh->strides[axis] = stride;
    stride *= fresh->shape[axis];
    left /= fresh->shape[axis];
  }
  return true;
}

lugra_status lugra_array_reshape(lugra_array *array, int rank, const int64_t *shape,
                                 lugra_array **view) {
  LG_CHECK(array, view);
  LG_CHECK_LIST(shape, rank);
  const lugra_layout *old = &array->layout;
  int64_t extents[LUGRA_MAX_RANK] = {0}, *free_extent = NULL;
  for (int axis = 0; axis < LG_MIN(rank, LUGRA_MAX_RANK); axis++) {
    extents[axis] = shape[axis];
    if (shape[axis] == -1 && !free_extent) *(free_extent = &extents[axis]) = 1;
  }
  lugra_layout layout;
  LG_TRY(lg_layout_dense(old->dtype, rank, extents, &layout));
  if (free_extent && layout.count) {
    *free_extent = old->count / layout.count;
    LG_TRY(lg_layout_dense(old->dtype, rank, extents, &layout));
  }
  bool counted = layout.count == old->count;
  if (counted && (old->contiguous || restride(old, &layout)))
    return lg_array_over(array->buffer, array->offset, &layout, view);
  return lg_invalid(
      "cannot reshape %s to %s: %s", lg_extents_text(old->shape, old->rank).at,
      lg_extents_text(shape, rank).at,
      counted ? "the view is not contiguous; clone it first" : "the numbers of elements differ");
}

lugra_status lugra_array_view(lugra_array *array, lugra_dtype dtype, lugra_array **view) {
  LG_CHECK(array, view);
  if ((unsigned)dtype >= LUGRA_DTYPES) return lg_invalid("unknown element type %d", dtype);
  lugra_layout layout = array->layout;
  int64_t from = (int64_t)lugra_dtype_size(layout.dtype), to = (int64_t)lugra_dtype_size(dtype);
  const char *reason = NULL;
  int last = layout.rank - 1;
  layout.dtype = dtype;
  if (from == to) return lg_array_over(array->buffer, array->offset, &layout, view);

  if (last < 0 || (layout.strides[last] != 1 && layout.shape[last] > 1))
    reason = "it has no contiguous last axis";
  else if (layout.shape[last] * from % to)
    reason = "its last axis is not a whole number of them";
  else if (lugra_array_alignment(array) < (size_t)to)
    reason = "it is not aligned for them";
  for (int axis = 0; !reason && axis < last; axis++) {
    if (array->span && layout.shape[axis] > 1 && layout.strides[axis] * from % to)
      reason = "its rows are not aligned for them";
    layout.strides[axis] = layout.strides[axis] * from / to;
  }
  if (reason)
    return lg_invalid("cannot view an array of %s as %s elements: %s", lg_array_text(array).at,
                      lugra_dtype_names()[dtype], reason);
  layout.shape[last] = layout.shape[last] * from / to;
  layout.strides[last] = 1;
  return lg_array_over(array->buffer, array->offset, &layout, view);
}
