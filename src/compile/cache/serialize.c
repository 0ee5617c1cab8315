/* Converts a program to bytes and back. Each transfer_ function does both, so the two cannot
 * disagree: when writing it writes its argument and returns it, and when reading it returns what it
 * reads. */
#include <limits.h>

#include "compile/cache/cache.h"

enum { MAX_DEPTH = 1024 }; /* of nested types; reflection never makes as many */

/* After a failure, numbers read as 0 and text as "". */
typedef struct codec {
  FILE *out; /* NULL while reading */
  const char *at;
  size_t left;
  lg_arena *arena;
  bool failed;
} codec;

/* When reading, this returns NULL if too few bytes are left. */
static const void *transfer_bytes(codec *c, const void *bytes, size_t size) {
  if (c->out) {
    c->failed |= size && fwrite(bytes, 1, size, c->out) != size;
    return bytes;
  }
  c->failed |= size > c->left;
  if (c->failed) return NULL;
  c->at += size;
  c->left -= size;
  return c->at - size;
}

static uint64_t transfer_number(codec *c, uint64_t number, uint64_t most) {
  const void *bytes = transfer_bytes(c, &number, sizeof number);
  if (bytes) memmove(&number, bytes, sizeof number);
  c->failed |= number > most;
  return c->failed ? 0 : number;
}

static bool transfer_flag(codec *c, bool flag) { return transfer_number(c, flag, 1); }

/* Each item takes at least a byte, so a damaged count cannot cause a huge allocation. */
static int transfer_count(codec *c, int count) {
  return (int)transfer_number(c, (uint64_t)count, c->out ? INT_MAX : LG_MIN(c->left, INT_MAX));
}

/* A block is stored as its size, its bytes and a NUL. */
static lg_bytes transfer_block(codec *c, lg_bytes block) {
  block.size = transfer_number(c, block.size, SIZE_MAX);
  block.data = transfer_bytes(c, block.data, block.size);
  const char *nul = transfer_bytes(c, "", 1);
  c->failed |= !nul || *nul;
  return c->failed ? (lg_bytes){"", 0} : block;
}

static const char *transfer_text(codec *c, const char *text) {
  return transfer_block(c, (lg_bytes){text ? text : "", text ? strlen(text) : 0}).data;
}

static const lg_type *transfer_type(codec *c, const lg_type *from, int depth);

static const lg_member *transfer_members(codec *c, const lg_member *from, int count, int depth) {
  c->failed |= !c->out && (size_t)count > c->left;
  lg_member *to = c->out || c->failed ? NULL : lg_arena_alloc(c->arena, sizeof *to * count);
  c->failed |= !c->out && !to;
  for (int i = 0; i < count && !c->failed; i++) {
    lg_member member = from ? from[i] : (lg_member){0};
    member.name = transfer_text(c, member.name);
    member.offset = transfer_number(c, member.offset, SIZE_MAX);
    member.type = transfer_type(c, member.type, depth);
    if (to) to[i] = member;
  }
  return to;
}

static const lg_type *transfer_type(codec *c, const lg_type *from, int depth) {
  c->failed |= depth > MAX_DEPTH;
  if (c->failed) return NULL;
  lg_type type = from ? *from : (lg_type){0};
  type.form = (lg_form)transfer_number(c, type.form, LG_OPAQUE);
  type.spelling = transfer_text(c, type.spelling);
  type.size = transfer_number(c, type.size, SIZE_MAX);
  type.alignment = transfer_number(c, type.alignment, SIZE_MAX);
  type.dtype = (lugra_dtype)transfer_number(c, type.dtype, LUGRA_DTYPES);
  type.has_pointers = transfer_flag(c, type.has_pointers);
  type.readonly = transfer_flag(c, type.readonly);
  type.early = transfer_flag(c, type.early);
  type.fetched = transfer_flag(c, type.fetched);
  type.sampled = transfer_flag(c, type.sampled);
  type.count = (int)transfer_number(c, (uint64_t)type.count, INT_MAX);
  type.first_bit = (int)transfer_number(c, (uint64_t)type.first_bit, INT_MAX);
  type.is_signed = transfer_flag(c, type.is_signed);
  if (transfer_flag(c, type.members))
    type.members = transfer_members(c, type.members, type.count, depth + 1);
  if (transfer_flag(c, type.item)) type.item = transfer_type(c, type.item, depth + 1);
  if (c->out) return from;
  const void *read = lg_arena_copy(c->arena, &type, sizeof type);
  c->failed |= !read;
  return read;
}

static lg_bounds transfer_bounds(codec *c, lg_bounds bounds) {
  bounds.pointers = transfer_number(c, bounds.pointers, UINT64_MAX);
  lg_bytes terms = transfer_block(c, (lg_bytes){bounds.terms, bounds.count * sizeof(lg_term)});
  if (c->out) return bounds;
  bounds.count = (int)(terms.size / sizeof(lg_term));
  bounds.terms = (const lg_term *)lg_arena_copy(c->arena, terms.data, terms.size); /* to align it */
  c->failed |= !bounds.terms;
  return bounds;
}

static lg_signature transfer_signature(codec *c, lg_signature kernel) {
  kernel.name = transfer_text(c, kernel.name);
  kernel.symbol = transfer_text(c, kernel.symbol);
  kernel.text = transfer_text(c, kernel.text);
  kernel.waits = transfer_flag(c, kernel.waits);
  kernel.analysed = transfer_flag(c, kernel.analysed);
  kernel.bounds = transfer_bounds(c, kernel.bounds);
  kernel.untested.axes = (unsigned)transfer_number(c, kernel.untested.axes, 7);
  kernel.untested.assumes_block_size = transfer_flag(c, kernel.untested.assumes_block_size);
  kernel.follows_addresses = transfer_flag(c, kernel.follows_addresses);
  kernel.writes_addresses = transfer_flag(c, kernel.writes_addresses);
  kernel.globals.constants = transfer_flag(c, kernel.globals.constants);
  kernel.globals.variables = transfer_flag(c, kernel.globals.variables);
  kernel.globals.pointers = transfer_flag(c, kernel.globals.pointers);
  kernel.count = transfer_count(c, kernel.count);
  kernel.params = transfer_members(c, kernel.params, kernel.count, 0);
  return kernel;
}

static lg_global transfer_global(codec *c, lg_global global) {
  global.name = transfer_text(c, global.name);
  global.symbol = transfer_text(c, global.symbol);
  global.constant = transfer_flag(c, global.constant);
  global.read_only = transfer_flag(c, global.read_only);
  global.type = transfer_type(c, global.type, 0);
  return global;
}

/* The binary comes first, where it is aligned to 8 bytes as ELF wants. */
static void transfer_program(codec *c, lg_program *p) {
  p->binary = transfer_block(c, p->binary);
  p->ptx = transfer_text(c, p->ptx);
  p->linked = transfer_flag(c, p->linked);
  p->launches_kernels = transfer_flag(c, p->launches_kernels);
  p->log = transfer_text(c, p->log);
  p->warnings = transfer_text(c, p->warnings);
  for (int i = 0, count = transfer_count(c, p->inputs.count); i < count && !c->failed; i++) {
    lg_input input = c->out ? p->inputs.at[i] : (lg_input){0};
    input.path = transfer_text(c, input.path);
    input.stamp = transfer_number(c, input.stamp, UINT64_MAX);
    if (!c->out && LG_PUSH(p->inputs, input)) c->failed = true;
  }
  for (int i = 0, count = transfer_count(c, p->kernels.count); i < count && !c->failed; i++) {
    lg_signature kernel = transfer_signature(c, c->out ? p->kernels.at[i] : (lg_signature){0});
    if (!c->out && LG_PUSH(p->kernels, kernel)) c->failed = true;
  }
  for (int i = 0, count = transfer_count(c, p->globals.count); i < count && !c->failed; i++) {
    lg_global global = transfer_global(c, c->out ? p->globals.at[i] : (lg_global){0});
    if (!c->out && LG_PUSH(p->globals, global)) c->failed = true;
  }
}

bool lg_program_write(const lg_program *program, void **bytes, size_t *size) {
  char *written = NULL;
  codec c = {.out = open_memstream(&written, size)};
  lg_program copy = *program;
  if (c.out) transfer_program(&c, &copy);
  bool closed = c.out && !fclose(c.out);
  *bytes = written;
  return closed && written && !c.failed;
}

bool lg_program_read(lg_program *program, lg_bytes bytes) {
  codec c = {.at = bytes.data, .left = bytes.size, .arena = &program->arena};
  transfer_program(&c, program);
  return !c.failed && !c.left;
}
