/* A program is the result of a compile: a binary, and a description of its kernels, its globals and
 * their types. It is plain data that belongs to no device. It owns all that it points to. */
#ifndef LG_PROGRAM_H
#define LG_PROGRAM_H

#include "../../kernels/common/bounds.h"
#include "base/arena.h"
#include "base/base.h"
#include "compile/bounds.h"

typedef enum lg_form {
  LG_SCALAR,     /* a number, bool or enum; also __half, __nv_bfloat16 and a function pointer */
  LG_BITS,       /* a bit-field or an __int128: `count` bits from `first_bit` on */
  LG_POINTER,    /* also a reference, and lugra::early<T> */
  LG_VIEW,       /* lugra::view<T, Rank>: T *data, then Rank long long extents, then Rank strides */
  LG_TEXTURE,    /* cudaTextureObject_t */
  LG_SURFACE,    /* cudaSurfaceObject_t */
  LG_TENSOR_MAP, /* CUtensorMap */
  LG_STRUCT,     /* also a union, and float4 and the like; the fields of its bases come first */
  LG_ITEMS,      /* a C array */
  LG_OPAQUE      /* a type that cannot be passed: long double, a pointer to a member */
} lg_form;

typedef struct lg_type lg_type;

/* A field of a struct, or a parameter of a kernel. */
typedef struct lg_member {
  const char *name; /* "" for an unnamed parameter */
  size_t offset;    /* in its struct; not set for a parameter */
  const lg_type *type;
} lg_member;

/* A C++ type. A struct has its `members` only where it is passed by value, and not where it is
 * pointed to or is a global's type. An incomplete struct is opaque, has size 0 and counts as
 * holding pointers. NVRTC leaves a struct incomplete if only a field points to it and no code looks
 * into it. */
struct lg_type {
  lg_form form;
  const char *spelling; /* the type as C++ text, such as "const float *" */
  size_t size;
  size_t alignment; /* set where `alignas` raises it for a pointer's target; else it may be 0 */
  /* The dtype that all the numbers in it share. It is LUGRA_DTYPES if they differ or there are
   * none, as in void. A pointer counts as u64. */
  lugra_dtype dtype;
  bool has_pointers;     /* it is a pointer or a view, or holds one at any depth */
  bool readonly;         /* it is a pointer or view to const, and no store through it was found */
  bool early;            /* it is a lugra::early<T> */
  bool fetched, sampled; /* it is a texture that the code reads by tex1Dfetch(), or otherwise */
  int count;             /* members of a struct, items of a C array, or the rank of a view */
  int first_bit;
  bool is_signed; /* of LG_BITS */
  const lg_member *members;
  const lg_type *item; /* of a C array, pointer or view; void is opaque, with size 0 */
};

/* Whether a type is a texture, a surface or a tensor map. Each leads to memory, so it counts as a
 * pointer for `has_pointers` and `readonly`. */
static inline bool lg_is_descriptor(const lg_type *type) {
  return type->form == LG_TEXTURE || type->form == LG_SURFACE || type->form == LG_TENSOR_MAP;
}

/* Which kinds of its module's globals a kernel can use. */
typedef struct lg_global_use {
  bool constants, variables;
  bool pointers; /* one of those globals holds pointers */
} lg_global_use;

/* The description of one kernel. */
typedef struct lg_signature {
  const char *name;   /* "ns::saxpy", or the user's own text for one of the job's `kernels` */
  const char *symbol; /* its name in the binary */
  const char *text;   /* "float a, const float *x" */
  int count;
  const lg_member *params;
  /* It may start before the kernel ahead of it has ended: see backend/cuda/ptx/waits.c. */
  bool waits;
  /* Its code has been searched for the accesses that its parameters' types do not show. Otherwise
   * the next three fields mean nothing, and it may touch any array. */
  bool analysed;
  /* Its code uses an address that comes from none of its pointers or variables, such as an integer
   * or a loaded value; and it writes through one. See backend/cuda/ptx/stores.c. */
  bool follows_addresses, writes_addresses;
  lg_bounds bounds;
  lg_untested untested;
  lg_global_use globals;
  /* If the user wrote this signature for a kernel in a binary, this is that binary, so that the
   * back end can check the two against each other. It is valid only while the kernel loads. */
  lg_bytes declared_for;
} lg_signature;

/* A variable in device memory, either at namespace scope or static in a function. NVRTC gives only
 * the size of a function's static variable, so its type is opaque. */
typedef struct lg_global {
  const char *name, *symbol;
  const lg_type *type;
  bool constant;  /* no kernel can write it */
  bool read_only; /* nor may the host: it is const, so code may have its value built in */
  /* The cache does not keep the remaining fields. */
  size_t described_at; /* the offset in .debug_info where its address is stored */
  /* A late template (see core/module/module.c) gets a program of its own. This is then the address
   * of the module's variable, which that program must use. Otherwise it is NULL. */
  void *bound_to;
} lg_global;

/* Whether this is the variable through which kernels report an index that is out of range. */
static inline bool lg_is_index_report(const lg_global *global) {
  return !strcmp(global->symbol, LG_INDEX_REPORT_VARIABLE);
}

static inline void lg_note_global_use(lg_signature *kernel, const lg_global *global) {
  if (lg_is_index_report(global)) return;
  kernel->globals.constants |= global->constant;
  kernel->globals.variables |= !global->constant;
  kernel->globals.pointers |= global->type->has_pointers;
}

/* A file that the compiler read from the disk itself: see cache/inputs.c. */
typedef struct lg_input {
  const char *path;
  uint64_t stamp;
} lg_input;

/* A variant is a copy of a kernel that graphs launch in its place. It first waits for the kernels
 * before it, as programmatic dependent launch requires. A guarded one also takes an lg_guard. */
typedef enum lg_variant_kind { LG_NO_VARIANT, LG_WAITING, LG_GUARDED } lg_variant_kind;

/* After its wait, a guarded variant loads a word, and ends if that has none of the mask's bits. */
typedef struct lg_guard {
  const void *word;
  void *copy; /* where the kernel stores the word first, or NULL */
  uint32_t mask;
  uint32_t trigger; /* whether the next kernel may start once this one has waited */
} lg_guard;

typedef struct lg_program {
  lg_bytes binary;
  const char *ptx;       /* what the binary was assembled from; NULL or "" if that is not PTX */
  bool linked;           /* the binary was linked, so `ptx` is several texts or lacks definitions */
  bool launches_kernels; /* its code uses dynamic parallelism */
  const char *log;       /* a line that names the compiler, then a line for each of its warnings */
  const char *warnings;  /* those lines of the log that point to a bug */
  const char *const *options; /* of its compile, for its variants; not kept in the cache */
  LG_LIST(lg_input) inputs;
  LG_LIST(lg_signature) kernels;
  LG_LIST(lg_global) globals;
  lg_arena arena; /* holds all that the fields above point to */
} lg_program;

/* These return the texts for lugra_kernel_info.writes and lugra_kernel_info.bounded. */
const char *lg_written_params(lg_arena *arena, const lg_signature *kernel);
const char *lg_bounded_params(lg_arena *arena, const lg_signature *kernel);

/* Sets `log` and `warnings`. `lines` has a line for each warning, and those that point to a bug
 * contain one of `bugs`. */
void lg_set_log(lg_program *program, const char *compiler, const char *lines,
                const char *const *bugs);
/* Removes the warnings from a failed compile's log, where they would bury the errors. */
void lg_drop_warnings(char *log);

/* Returns a name that no other kernel of the program has: the kernel's own, or for an overload a
 * cast such as "(void (*)(int *))f", or else its symbol. */
const char *lg_unique_name(lg_arena *arena, const lg_program *program, const lg_signature *kernel);

/* Frees what the program owns, and zeroes it. */
void lg_program_free(lg_program *program);

#endif
