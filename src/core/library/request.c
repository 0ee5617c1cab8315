/* Requests: they replace the arrays that a library cannot take, and copy the results back. */
#include "core/library/fallback.h"

lugra_status lg_expect(const char *name, const lugra_array *array, lugra_dtype dtype, int rank,
                       const int64_t *shape) {
  const lugra_layout *layout = &array->layout;
  if (layout->dtype == dtype && layout->rank == rank &&
      !memcmp(layout->shape, shape, rank * sizeof *shape))
    return LUGRA_OK;
  return lg_invalid("%s: expected an array of %s %s, got %s", name, lugra_dtype_names()[dtype],
                    lg_extents_text(shape, rank).at, lg_array_text(array).at);
}

lugra_status lg_request_start(lg_request *request) {
  const lg_library_call *call = request->call;
  LG_TRY(lg_accepts_work(request->queue));
  for (int i = 0; i < call->count; i++)
    if (request->arrays[i] &&
        lg_usable(request->queue, request->arrays[i], call->operands[i].role != LG_INPUT))
      return lg_invalid("%s: %s", call->operands[i].name, lugra_error());
  if (lg_has_fallback(call->kind)) return LUGRA_OK;
  return lg_need_library(request->queue->object.context, call->kind);
}

lugra_status lg_request_view(lg_request *request, const lugra_array *array, size_t offset,
                             const lugra_layout *layout, lugra_array **view) {
  LG_TRY(LG_RESERVE(request->held, 1));
  LG_TRY(lg_array_over(array->buffer, array->offset + offset, layout, view));
  return LG_PUSH(request->held, *view);
}

lugra_status lg_request_array(lg_request *request, lugra_dtype dtype, int rank,
                              const int64_t *shape, lugra_array **array) {
  lugra_array_desc desc = {.dtype = dtype, .rank = rank};
  memcpy(desc.shape, shape, rank * sizeof *shape);
  LG_TRY(LG_RESERVE(request->held, 1));
  LG_TRY(lugra_array_create(request->queue, &desc, array));
  return LG_PUSH(request->held, *array);
}

lugra_status lg_request_replace(lg_request *request, int i, lugra_array *other) {
  lugra_array *old = request->arrays[i];
  const lg_library_operand *operand = &request->call->operands[i];
  if (!other)
    LG_TRY(
        lg_request_array(request, old->layout.dtype, old->layout.rank, old->layout.shape, &other));
  if (operand->role != LG_OUTPUT || request->accumulates)
    LG_TRY(lg_move(request->queue, other, old));
  request->arrays[i] = other;
  if (operand->role == LG_INPUT) return LUGRA_OK;
  /* An output that is replaced twice is copied back once, from its last replacement. */
  for (int c = 0; c < request->copy_backs.count; c++) {
    if (request->copy_backs.at[c].operand != i) continue;
    request->copy_backs.at[c].from = other;
    return LUGRA_OK;
  }
  return LG_PUSH(request->copy_backs, (lg_copy_back){i, old, other});
}

lugra_status lg_request_make_dense(lg_request *request, size_t alignment) {
  for (int i = request->call->count; i--;) {
    const lugra_array *array = request->arrays[i];
    if (array && (!array->layout.contiguous || lugra_array_alignment(array) < alignment))
      LG_TRY(lg_request_replace(request, i, NULL));
  }
  for (int i = 0; i < request->call->count; i++)
    if (lg_request_overlaps(request, i)) LG_TRY(lg_request_replace(request, i, NULL));
  return LUGRA_OK;
}

lugra_status lg_request_command(const lg_request *request, lg_buffer *plan,
                                lugra_array *workspace) {
  int count = request->call->count;
  lugra_value operands[count + LG_EXTRA_OPERANDS];
  for (int i = 0; i < count; i++) operands[i] = lg_array_or_nil(request->arrays[i]);
  operands[count + LG_ALPHA] = request->scalars[0];
  operands[count + LG_BETA] = request->scalars[1];
  operands[count + LG_WORKSPACE] = lg_array_or_nil(workspace);
  lg_call call = {&request->call->type, plan,
                  .operands = lugra_list(operands, count + LG_EXTRA_OPERANDS)};
  return lg_submit(request->queue, &call);
}

lugra_status lg_request_submit(const lg_request *request, const lg_descriptor *descriptor) {
  lg_buffer *plan;
  LG_TRY(lg_find_plan(request->queue->object.context, descriptor, &plan));
  size_t size = ((const lg_library_plan *)plan->data)->workspace;
  LG_LOCAL lugra_array *workspace = NULL;
  if (size) {
    lugra_array_desc desc = {.dtype = LUGRA_U8, .rank = 1, .shape = {(int64_t)size}};
    LG_TRY(lugra_array_create(request->queue, &desc, &workspace));
  }
  return lg_request_command(request, plan, workspace);
}

lugra_status lg_request_end(lg_request *request, lugra_status status) {
  for (int i = request->copy_backs.count; !status && i--;)
    status = lg_move(request->queue, request->copy_backs.at[i].to, request->copy_backs.at[i].from);
  for (int i = 0; i < request->held.count; i++) lugra_release(request->held.at[i]);
  free(request->copy_backs.at);
  free(request->held.at);
  return status ? lg_fail(status, "%s: %s", request->call->type.name, lugra_error()) : LUGRA_OK;
}
