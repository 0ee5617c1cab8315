/* Arrays over a buffer: their layouts, and whether they overlap. */
#include "core/memory/memory.h"

static void array_drop(void *object) {
  lugra_array *array = object;
  lugra_release(array->buffer);
  free(array);
}

lugra_status lg_array_over(lg_buffer *buffer, size_t offset, const lugra_layout *layout,
                           lugra_array **array) {
  lugra_array *made = malloc(sizeof *made);
  if (!made) return lg_no_memory();
  made->object = (lg_object){LG_AN_ARRAY, 0, array_drop, buffer->object.context};
  made->buffer = lugra_retain(buffer);
  made->layout = *layout;
  int64_t count = 1, last = 0;
  bool contiguous = true, repeats = false;
  for (int axis = layout->rank; axis--;) {
    contiguous &= layout->shape[axis] == 1 || layout->strides[axis] == count;
    repeats |= layout->shape[axis] > 1 && !layout->strides[axis];
    count *= layout->shape[axis];
    last += (layout->shape[axis] - 1) * layout->strides[axis];
  }
  made->layout.count = count;
  made->layout.contiguous = contiguous || !count;
  made->dense_dtype = contiguous && count ? layout->dtype : LUGRA_DTYPES;
  made->repeats = repeats && count;
  made->offset = count ? offset : 0;
  made->span = count ? (size_t)(last + 1) * lugra_dtype_size(layout->dtype) : 0;
  *array = lugra_retain(made);
  return LUGRA_OK;
}

lugra_status lg_layout_dense(lugra_dtype dtype, int rank, const int64_t *shape,
                             lugra_layout *layout) {
  if ((unsigned)dtype >= LUGRA_DTYPES) return lg_invalid("unknown element type %d", dtype);
  if (rank < 0 || rank > LUGRA_MAX_RANK)
    return lg_invalid("an array has at most %d axes, not %d", LUGRA_MAX_RANK, rank);
  *layout = (lugra_layout){.dtype = dtype, .rank = rank, .contiguous = true, .count = 1};
  int64_t stride = 1;
  for (int axis = rank; axis--;) {
    if (shape[axis] < 0)
      return lg_invalid("the shape %s has a negative extent", lg_extents_text(shape, rank).at);
    layout->shape[axis] = shape[axis];
    layout->strides[axis] = stride;
    if (__builtin_mul_overflow(stride, LG_MAX(shape[axis], 1), &stride) ||
        stride > LG_MAX_BYTES / 8)
      return lg_invalid("the shape %s is too large", lg_extents_text(shape, rank).at);
    layout->count *= shape[axis];
  }
  return LUGRA_OK;
}

/* ---- Properties ----------------------------------------------------------------------------- */

const lugra_layout *lugra_array_layout(const lugra_array *array) {
  static const lugra_layout none;
  if (!LG_IS(array)) return &none;
  array->buffer->shape_read = true;
  return &array->layout;
}

lugra_place lugra_array_place(const lugra_array *array) {
  return LG_IS(array) ? array->buffer->place : LUGRA_PLACE_DEVICE;
}

size_t lugra_array_alignment(const lugra_array *array) {
  return LG_IS(array) ? lg_alignment(array->offset, array->buffer->alignment) : 0;
}

/* The bytes that an array covers once every multiple of `pitch` is taken out of its offsets. */
static size_t folded_span(const lugra_layout *layout, size_t pitch) {
  size_t size = lugra_dtype_size(layout->dtype), span = size;
  for (int axis = 0; axis < layout->rank; axis++)
    span += (size_t)(layout->shape[axis] - 1) * ((size_t)layout->strides[axis] * size % pitch);
  return span;
}

lugra_overlap lugra_array_overlap(const lugra_array *a, const lugra_array *b) {
  if (!LG_IS(a) || !LG_IS(b)) return LUGRA_DISJOINT;
  lg_access first = lg_identify(lg_touch(a, false, "")),
            second = lg_identify(lg_touch(b, false, ""));
  if (!a->span || !b->span || !lg_overlaps(first, second)) return LUGRA_DISJOINT;

  const lugra_layout *x = &a->layout, *y = &b->layout;
  size_t size = lugra_dtype_size(x->dtype);
  bool same =
      first.begin == second.begin && x->rank == y->rank && size == lugra_dtype_size(y->dtype);
  for (int axis = 0; same && axis < x->rank; axis++)
    same = x->shape[axis] == y->shape[axis] &&
           (x->shape[axis] == 1 || x->strides[axis] == y->strides[axis]);
  if (same) return LUGRA_IDENTICAL;

  /* Different columns of one matrix interleave in memory, but share no element. */
  for (int axis = 0; axis < x->rank; axis++) {
    size_t pitch = (size_t)x->strides[axis] * size;
    if (!pitch) continue;
    size_t gap = (second.begin % pitch + pitch - first.begin % pitch) % pitch;
    if (folded_span(x, pitch) <= gap && gap + folded_span(y, pitch) <= pitch) return LUGRA_DISJOINT;
  }
  return LUGRA_PARTIAL;
}
