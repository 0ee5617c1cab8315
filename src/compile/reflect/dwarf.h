/* Parses a compilation unit's DWARF into a tree, with only the attributes that reflection needs. */
#ifndef LG_DWARF_H
#define LG_DWARF_H

#include "compile/reflect/reflect.h"

enum {
  DW_TAG_array_type = 0x01,
  DW_TAG_class_type = 0x02,
  DW_TAG_enumeration_type = 0x04,
  DW_TAG_formal_parameter = 0x05,
  DW_TAG_member = 0x0d,
  DW_TAG_pointer_type = 0x0f,
  DW_TAG_reference_type = 0x10,
  DW_TAG_compile_unit = 0x11,
  DW_TAG_structure_type = 0x13,
  DW_TAG_subroutine_type = 0x15,
  DW_TAG_typedef = 0x16,
  DW_TAG_union_type = 0x17,
  DW_TAG_inheritance = 0x1c,
  DW_TAG_subrange_type = 0x21,
  DW_TAG_base_type = 0x24,
  DW_TAG_const_type = 0x26,
  DW_TAG_enumerator = 0x28,
  DW_TAG_subprogram = 0x2e,
  DW_TAG_variable = 0x34,
  DW_TAG_volatile_type = 0x35,
  DW_TAG_restrict_type = 0x37,
  DW_TAG_rvalue_reference_type = 0x42,
  DW_TAG_GNU_formal_parameter_pack = 0x4108
};

/* Deeper types and scopes than this can only come from damaged input. */
enum { LG_DWARF_MAX_DEPTH = 256 };

/* A DIE ("debugging information entry") describes one function, variable, type or member. The DIE
 * of a definition inherits the name, linkage, type, scope and `noreturn` of its declaration. */
typedef struct lg_die lg_die;
struct lg_die {
  unsigned tag;
  const char *name, *linkage; /* each is NULL or points into the sections */
  const lg_die *type;         /* NULL for void */
  const lg_die *scope, *child, *sibling;
  uint64_t size;
  uint64_t alignment; /* where `alignas` gives one. NVRTC never reports it */
  uint64_t value;     /* a member's offset, a subrange's count or an enumerator's value */
  /* Where .debug_info stores its address, if all threads have the same fixed one; or NULL. */
  const uint8_t *address;
  unsigned encoding, address_class;
  /* A bit-field's width, or 0. Its position is given either as the bits above it in the `size`
   * bytes at `value`, or as the bits before it in the struct, and then `size` is 0. */
  uint64_t bits, bit_offset;
  bool declaration, artificial, noreturn;
  bool negative; /* `value` is negative */
  bool instance; /* it is a copy of an inline function, or of a part of one, that has its own DIE */
};

/* Whether lg_reflect(), given these `kernels`, lists the DIE as a kernel. */
bool lg_is_kernel(const lg_die *die, const char *const *kernels);
/* Gives all the DIEs in file order. The caller frees `*dies`, even after a failure. */
lugra_status lg_dwarf_read(const lg_dwarf *dwarf, lg_die **dies, int *count);

#endif
