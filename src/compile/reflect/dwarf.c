/* Reads DWARF 2 to 4. libdw would do for ELF files, but NVRTC's sections come as text in PTX. */
#include "compile/reflect/dwarf.h"

enum {
  DW_AT_location = 0x02,
  DW_AT_name = 0x03,
  DW_AT_byte_size = 0x0b,
  DW_AT_bit_offset = 0x0c,
  DW_AT_bit_size = 0x0d,
  DW_AT_const_value = 0x1c,
  DW_AT_upper_bound = 0x2f,
  DW_AT_abstract_origin = 0x31,
  DW_AT_address_class = 0x33,
  DW_AT_artificial = 0x34,
  DW_AT_count = 0x37,
  DW_AT_data_member_location = 0x38,
  DW_AT_declaration = 0x3c,
  DW_AT_encoding = 0x3e,
  DW_AT_specification = 0x47,
  DW_AT_type = 0x49,
  DW_AT_data_bit_offset = 0x6b,
  DW_AT_linkage_name = 0x6e,
  DW_AT_noreturn = 0x87,
  DW_AT_alignment,
  DW_AT_MIPS_linkage_name = 0x2007
};

enum {
  DW_FORM_addr = 0x01,
  DW_FORM_block2 = 0x03,
  DW_FORM_block4,
  DW_FORM_data2,
  DW_FORM_data4,
  DW_FORM_data8,
  DW_FORM_string,
  DW_FORM_block,
  DW_FORM_block1,
  DW_FORM_data1,
  DW_FORM_flag,
  DW_FORM_sdata,
  DW_FORM_strp,
  DW_FORM_udata,
  DW_FORM_ref_addr,
  DW_FORM_ref1,
  DW_FORM_ref2,
  DW_FORM_ref4,
  DW_FORM_ref8,
  DW_FORM_ref_udata,
  DW_FORM_sec_offset = 0x17,
  DW_FORM_exprloc,
  DW_FORM_flag_present
};

enum { DW_OP_addr = 0x03, DW_OP_plus_uconst = 0x23, ADDRESS_SIZE = 8 };

/* A read past the end gives zeros and sets `broken`, which is checked once for each DIE. */
typedef struct cursor {
  const uint8_t *at;
  size_t left;
  bool broken;
} cursor;

typedef struct value {
  uint64_t number;
  bool negative;
  const char *text;
  cursor block;
} value;

/* The offsets of a DIE and of those that it refers to, which become pointers at the end. */
typedef struct links {
  uint64_t offset, type, origin;
  int parent;
} links;

typedef struct reader {
  const lg_dwarf *dwarf;
  cursor info;
  uint64_t version;
  LG_LIST(cursor) abbreviations; /* by code, from 1; each starts at its tag */
  LG_LIST(lg_die) dies;
  LG_LIST(links) links;
} reader;

static lugra_status unreadable(void) {
  return lg_fail(LUGRA_COMPILE_ERROR,
                 "cannot read the compiler's debugging information, which must be DWARF 2 to 4");
}

static cursor take(cursor *c, uint64_t size) {
  if (size > c->left) return *c = (cursor){.broken = true};
  cursor part = {c->at, size, false};
  if (size) c->at += size;
  c->left -= size;
  return part;
}

static cursor cursor_at(lg_bytes section, uint64_t offset) {
  cursor c = {section.data, section.size, false};
  take(&c, offset);
  return c;
}

static uint64_t read_fixed(cursor *c, size_t size) {
  cursor bytes = take(c, size);
  uint64_t number = 0;
  while (bytes.left) number = number << 8 | bytes.at[--bytes.left];
  return number;
}

static uint64_t read_leb128(cursor *c, bool is_signed) {
  uint64_t number = 0, byte, shift = 0;
  do {
    byte = read_fixed(c, 1);
    if (shift < 64) number |= (byte & 0x7f) << shift;
    shift += 7;
  } while (byte & 0x80);
  return is_signed && shift < 64 && byte & 0x40 ? number | UINT64_MAX << shift : number;
}

static uint64_t read_unsigned(cursor *c) { return read_leb128(c, false); }

static const char *read_string(cursor *c) {
  return (const char *)take(c, c->left ? strnlen((const char *)c->at, c->left) + 1 : 1).at;
}

static value read_value(reader *r, uint64_t form) {
  cursor *c = &r->info;
  switch (form) {
  case DW_FORM_flag_present: return (value){.number = 1};
  case DW_FORM_data1:
  case DW_FORM_flag:
  case DW_FORM_ref1: return (value){.number = read_fixed(c, 1)};
  case DW_FORM_data2:
  case DW_FORM_ref2: return (value){.number = read_fixed(c, 2)};
  case DW_FORM_data4:
  case DW_FORM_ref4:
  case DW_FORM_sec_offset: return (value){.number = read_fixed(c, 4)};
  case DW_FORM_addr:
  case DW_FORM_data8:
  case DW_FORM_ref8: return (value){.number = read_fixed(c, 8)};
  case DW_FORM_ref_addr: return (value){.number = read_fixed(c, r->version == 2 ? 8 : 4)};
  case DW_FORM_udata:
  case DW_FORM_ref_udata: return (value){.number = read_unsigned(c)};
  case DW_FORM_sdata: {
    uint64_t number = read_leb128(c, true);
    return (value){.number = number, .negative = number > INT64_MAX};
  }
  case DW_FORM_string: return (value){.text = read_string(c)};
  case DW_FORM_strp: {
    cursor strings = cursor_at(r->dwarf->str, read_fixed(c, 4));
    const char *text = read_string(&strings);
    c->broken |= strings.broken;
    return (value){.text = text};
  }
  case DW_FORM_block1: return (value){.block = take(c, read_fixed(c, 1))};
  case DW_FORM_block2: return (value){.block = take(c, read_fixed(c, 2))};
  case DW_FORM_block4: return (value){.block = take(c, read_fixed(c, 4))};
  case DW_FORM_block:
  case DW_FORM_exprloc: return (value){.block = take(c, read_unsigned(c))};
  default: c->broken = true; return (value){0};
  }
}

static void keep_attribute(lg_die *die, links *links, uint64_t attribute, value v) {
  switch (attribute) {
  case DW_AT_name: die->name = v.text; break;
  case DW_AT_linkage_name:
  case DW_AT_MIPS_linkage_name: die->linkage = v.text; break;
  case DW_AT_type: links->type = v.number; break;
  case DW_AT_abstract_origin:
  case DW_AT_specification:
    links->origin = v.number;
    die->instance = attribute == DW_AT_abstract_origin;
    break;
  case DW_AT_byte_size: die->size = v.number; break;
  case DW_AT_alignment: die->alignment = v.number; break;
  case DW_AT_bit_size: die->bits = v.number; break;
  case DW_AT_bit_offset:
  case DW_AT_data_bit_offset: die->bit_offset = v.number; break;
  case DW_AT_encoding: die->encoding = (unsigned)v.number; break;
  case DW_AT_address_class: die->address_class = (unsigned)v.number; break;
  case DW_AT_declaration: die->declaration = v.number; break;
  case DW_AT_artificial: die->artificial = v.number; break;
  case DW_AT_noreturn: die->noreturn = v.number; break;
  case DW_AT_upper_bound: die->value = v.number + 1; break;
  case DW_AT_count:
  case DW_AT_const_value:
    die->value = v.number;
    die->negative = v.negative;
    break;
  case DW_AT_data_member_location:
    die->value = read_fixed(&v.block, 1) == DW_OP_plus_uconst ? read_unsigned(&v.block) : v.number;
    break;
  case DW_AT_location:
    if (v.block.left == 1 + ADDRESS_SIZE && v.block.at[0] == DW_OP_addr)
      die->address = v.block.at + 1;
    break;
  default: break;
  }
}

/* Compilers number their abbreviations 1, 2, 3, so a list will do. */
static lugra_status read_abbreviations(reader *r, uint64_t offset) {
  cursor c = cursor_at(r->dwarf->abbrev, offset);
  for (uint64_t code; (code = read_unsigned(&c));) {
    if (code != (uint64_t)r->abbreviations.count + 1) return unreadable();
    LG_TRY(LG_PUSH(r->abbreviations, c));
    read_unsigned(&c); /* the tag */
    read_fixed(&c, 1); /* whether it has children */
    while (read_unsigned(&c)) read_unsigned(&c);
    read_unsigned(&c);
  }
  return c.broken ? unreadable() : LUGRA_OK;
}

static lugra_status read_header(reader *r) {
  cursor section = cursor_at(r->dwarf->info, 0);
  r->info = take(&section, read_fixed(&section, 4));
  r->version = read_fixed(&r->info, 2);
  uint64_t abbreviations = read_fixed(&r->info, 4);
  if (r->version < 2 || r->version > 4 || read_fixed(&r->info, 1) != ADDRESS_SIZE)
    return unreadable();
  return read_abbreviations(r, abbreviations);
}

static lugra_status read_dies(reader *r) {
  for (int parent = -1; r->info.left;) {
    links links = {(uint64_t)(r->info.at - (const uint8_t *)r->dwarf->info.data), .parent = parent};
    uint64_t code = read_unsigned(&r->info);
    if (code > (uint64_t)r->abbreviations.count) return unreadable();
    if (!code) {
      if (parent >= 0) parent = r->links.at[parent].parent;
      continue;
    }
    cursor layout = r->abbreviations.at[code - 1];
    lg_die die = {.tag = (unsigned)read_unsigned(&layout)};
    if (read_fixed(&layout, 1)) parent = r->dies.count;
    for (uint64_t attribute; (attribute = read_unsigned(&layout));)
      keep_attribute(&die, &links, attribute, read_value(r, read_unsigned(&layout)));
    if (r->info.broken) return unreadable();
    LG_TRY(LG_PUSH(r->dies, die));
    LG_TRY(LG_PUSH(r->links, links));
  }
  return LUGRA_OK;
}

static int compare_offsets(const void *offset, const void *item) {
  uint64_t a = *(const uint64_t *)offset, b = ((const links *)item)->offset;
  return (a > b) - (a < b);
}

static lg_die *die_at(const reader *r, uint64_t offset) {
  const links *found =
      bsearch(&offset, r->links.at, (size_t)r->links.count, sizeof *found, compare_offsets);
  return found ? &r->dies.at[found - r->links.at] : NULL;
}

static void link_dies(reader *r) {
  for (int i = r->dies.count - 1; i >= 0; i--) {
    lg_die *die = &r->dies.at[i];
    die->type = die_at(r, r->links.at[i].type);
    if (r->links.at[i].parent < 0) continue;
    lg_die *parent = &r->dies.at[r->links.at[i].parent];
    die->scope = parent;
    die->sibling = parent->child;
    parent->child = die;
  }
}

/* Copies what a DIE lacks from the one that it completes. The longest such chain has two steps:
 * from an instance to its inline function, and from there to a declaration. */
static void inherit(const reader *r, lg_die *die) {
  const lg_die *from = die;
  for (int step = 0; step < 2; step++) {
    from = die_at(r, r->links.at[from - r->dies.at].origin);
    if (!from) return;
    if (!die->name) die->name = from->name;
    if (!die->linkage) die->linkage = from->linkage;
    if (!die->type) die->type = from->type;
    die->scope = from->scope;
    die->noreturn |= from->noreturn;
    die->artificial |= from->artificial;
  }
}

lugra_status lg_dwarf_read(const lg_dwarf *dwarf, lg_die **dies, int *count) {
  reader r = {.dwarf = dwarf};
  lugra_status status = read_header(&r);
  if (!status) status = read_dies(&r);
  if (!status) {
    link_dies(&r);
    for (int i = 0; i < r.dies.count; i++) inherit(&r, &r.dies.at[i]);
  }
  free(r.abbreviations.at);
  free(r.links.at);
  *dies = r.dies.at;
  *count = r.dies.count;
  return status;
}
