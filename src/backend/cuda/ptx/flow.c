/* Solves the rules of flow.h, by sweeping over them until no node changes. */
#ifdef LUGRA_CUDA
#include "backend/cuda/ptx/flow.h"

/* Real code settles in a few sweeps. The limit keeps the time linear: code that needs more counts
 * as writing through every address. */
enum { MOST_SWEEPS = 64 };

static const uint64_t POINTERS = ~(uint64_t)(LG_FROM_ZERO | LG_FROM_NUMBER);

static void merge(lg_flow *flow, lg_node *to, lg_node value) {
  lg_node merged = *to;
  if (to->from & value.from & LG_FROM_FRAME) {
    lg_precision apart = to->frame != value.frame     ? LG_ANY_FRAME
                         : to->offset != value.offset ? LG_ANY_OFFSET
                                                      : LG_EXACT;
    merged.precision = LG_MAX(to->precision, value.precision);
    merged.precision = LG_MAX(merged.precision, apart);
  } else if (value.from & LG_FROM_FRAME) {
    merged = value;
  }
  merged.from = to->from | value.from;
  flow->changed |= merged.from != to->from || merged.precision != to->precision;
  *to = merged;
}

/* ---- Frames --------------------------------------------------------------------------------- */

/* A frame's contents are kept in cells of these kinds. Frame 0 stands for all frames. */
typedef enum cell_kind {
  AT_OFFSET, /* what was stored in these 8 bytes */
  IN_ITEMS,  /* what a parameter's C array holds in this field of any item */
  SOMEWHERE, /* what was stored at an unknown offset */
  ALL        /* all that was stored */
} cell_kind;

static uint64_t key_of(cell_kind kind, int frame, int offset) {
  return (uint64_t)kind << 62 | (uint64_t)frame << 30 | (uint32_t)offset / 8;
}

static lg_node cell(const lg_flow *flow, cell_kind kind, int frame, int offset) {
  int index = lg_table_find(&flow->cell_keys, key_of(kind, frame, offset), -1);
  return index < 0 ? (lg_node){0} : flow->cells.at[index];
}

static lugra_status put(lg_flow *flow, cell_kind kind, int frame, int offset, lg_node value) {
  uint64_t key = key_of(kind, frame, offset);
  int index = lg_table_find(&flow->cell_keys, key, -1);
  if (index < 0) {
    index = flow->cells.count;
    LG_TRY(LG_PUSH(flow->cells, (lg_node){0}));
    LG_TRY(lg_table_add(&flow->cell_keys, key));
  }
  merge(flow, &flow->cells.at[index], value);
  return LUGRA_OK;
}

static lugra_status store(lg_flow *flow, lg_node address, lg_node value) {
  if (!(address.from & LG_FROM_FRAME)) return LUGRA_OK;
  int frame = address.precision == LG_ANY_FRAME ? 0 : address.frame;
  LG_TRY(put(flow, ALL, 0, 0, value));
  LG_TRY(put(flow, ALL, frame, 0, value));
  return address.precision == LG_EXACT ? put(flow, AT_OFFSET, frame, address.offset, value)
                                       : put(flow, SOMEWHERE, frame, 0, value);
}

static void load(lg_flow *flow, lg_node *to, lg_node address) {
  if (address.from & ~(uint64_t)(LG_FROM_FRAME | LG_FROM_ZERO))
    merge(flow, to, (lg_node){.from = LG_FROM_NUMBER});
  if (!(address.from & LG_FROM_FRAME)) return;
  int frame = address.precision == LG_ANY_FRAME ? 0 : address.frame;
  lg_node items = cell(flow, IN_ITEMS, frame, address.offset);
  if (address.precision == LG_EXACT)
    merge(flow, to, cell(flow, AT_OFFSET, frame, address.offset));
  else
    merge(flow, to,
          address.precision == LG_INDEXED && items.from ? items : cell(flow, ALL, frame, 0));
  merge(flow, to, cell(flow, SOMEWHERE, frame, 0));
  merge(flow, to, cell(flow, SOMEWHERE, 0, 0));
}

lugra_status lg_flow_set_parameter(lg_flow *flow, int frame, int offset, int in_first_item,
                                   uint64_t from) {
  if (in_first_item >= 0)
    LG_TRY(put(flow, IN_ITEMS, frame, in_first_item, (lg_node){.from = from}));
  return store(flow, (lg_node){LG_FROM_FRAME, frame, offset, LG_EXACT}, (lg_node){.from = from});
}

/* ---- Rules ---------------------------------------------------------------------------------- */

/* A 0 is a null pointer if its node also holds pointers. That is known only once the pointers have
 * reached every node, so `zero_is_number` is set for a second round of sweeps. */
static bool is_number(const lg_flow *flow, lg_node value) {
  return value.from & LG_FROM_NUMBER || (flow->zero_is_number && value.from == LG_FROM_ZERO);
}

/* Returns what remains of a value's pointers when a variable is added to it. */
static lg_node indexed(lg_node value) {
  value.from &= ~(uint64_t)LG_FROM_NUMBER;
  value.precision = LG_MAX(value.precision, LG_INDEXED);
  return value;
}

/* As in C, a pointer plus a number points into the same array, and the difference of two pointers
 * is a number. */
static lugra_status apply(lg_flow *flow, const lg_rule *rule) {
  lg_node *to = &flow->nodes.at[rule->to], a = flow->nodes.at[rule->a], b = flow->nodes.at[rule->b];
  a.offset = (int)((unsigned)a.offset + (unsigned)rule->offset);
  switch (rule->kind) {
  case LG_RULE_COPY:
    if (rule->offset && is_number(flow, a)) a.from |= LG_FROM_NUMBER;
    merge(flow, to, a);
    break;
  case LG_RULE_ADD:
    merge(flow, to, indexed(a));
    merge(flow, to, indexed(b));
    if (is_number(flow, a) && is_number(flow, b))
      merge(flow, to, (lg_node){.from = LG_FROM_NUMBER});
    break;
  case LG_RULE_SUBTRACT:
    if (b.from & ~POINTERS) merge(flow, to, indexed(a));
    if (is_number(flow, a) || b.from & POINTERS) merge(flow, to, (lg_node){.from = LG_FROM_NUMBER});
    break;
  case LG_RULE_LOAD: load(flow, to, a); break;
  case LG_RULE_STORE: return store(flow, a, b);
  case LG_RULE_PASS: return store(flow, indexed(a), cell(flow, ALL, b.frame, 0));
  case LG_RULE_READ: flow->read |= a.from; break;
  case LG_RULE_FETCH: flow->fetched |= a.from; break;
  case LG_RULE_UNWAITED: flow->unwaited |= a.from; break;
  case LG_RULE_WRITE: flow->written |= a.from; break;
  case LG_RULE_ESCAPE:
    a = cell(flow, ALL, a.frame, 0);
    flow->written |= a.from & LG_FROM_FRAME ? UINT64_MAX : a.from;
    break;
  }
  return LUGRA_OK;
}

/* Every other sweep goes backwards, which is how values travel round a loop. */
static lugra_status settle(lg_flow *flow) {
  flow->changed = true;
  for (int sweep = 0, count = flow->rules.count; flow->changed && sweep < MOST_SWEEPS; sweep++) {
    flow->changed = false;
    for (int i = 0; i < count; i++)
      LG_TRY(apply(flow, &flow->rules.at[sweep % 2 ? count - 1 - i : i]));
  }
  if (flow->changed) flow->written = flow->unwaited = UINT64_MAX;
  return LUGRA_OK;
}

lugra_status lg_flow_solve(lg_flow *flow) {
  LG_TRY(settle(flow));
  flow->zero_is_number = true;
  LG_TRY(settle(flow));
  /* An address with no source was loaded from a frame in which no store was seen. */
  for (int i = 0; i < flow->rules.count; i++) {
    const lg_rule *rule = &flow->rules.at[i];
    if (flow->nodes.at[rule->a].from) continue;
    if (rule->kind == LG_RULE_READ) flow->read |= LG_FROM_NUMBER;
    if (rule->kind == LG_RULE_UNWAITED) flow->unwaited |= LG_FROM_NUMBER;
    if (rule->kind == LG_RULE_WRITE) flow->written |= LG_FROM_NUMBER;
  }
  return LUGRA_OK;
}

void lg_flow_free(lg_flow *flow) {
  free(flow->nodes.at);
  free(flow->rules.at);
  free(flow->cells.at);
  lg_table_free(&flow->cell_keys);
}
#endif
