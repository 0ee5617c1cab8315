/* Kernels and launchers.
 *
 * A kernel is one function of a module's image, with its signature, and holds a reference to that
 * image. A launcher holds a kernel and launch sizes that have been validated. */
#ifndef LG_KERNEL_H
#define LG_KERNEL_H

#include "core/module/module.h"
#include "core/texture/texture.h"

/* A global that a kernel uses, but that lives in an earlier image of its module. */
typedef struct lg_import {
  lugra_array *shared;
  lugra_array *mirror; /* a copy in the kernel's image, refreshed before each launch; or NULL */
  bool constant;
} lg_import;

/* A summary of a parameter, so that common arguments are packed without reading its type. */
typedef struct lg_slot {
  const char *name;
  unsigned offset;
  enum {
    LG_AS_ANY,
    LG_AS_FLOAT,
    LG_AS_DOUBLE,
    LG_AS_INT,
    LG_AS_LONG,
    LG_AS_POINTER,
    LG_AS_TEXTURE /* plus an lg_texture_use */
  } packing : 8;
  lugra_dtype dtype : 8; /* of a number, or of what a pointer points to */
  bool write;
} lg_slot;

typedef struct lg_evaluation lg_evaluation;

struct lugra_kernel {
  lg_object object;
  lugra_kernel_info info;
  lg_buffer *code;
  lg_function function;
  lg_signature signature;
  lg_program declared; /* owns the label, and the signature of a binary's kernel */
  lg_slot *slots;
  lg_evaluation *evaluation; /* of the signature's bounds */
  size_t size;               /* of all its arguments */
  const char *label;         /* for messages: its name, without a long list of template arguments */
  LG_LIST(lg_import) imports;
  bool built_in; /* it belongs to one of lugra's operations */
  bool mirrors;  /* one of the imports has a mirror */
};

/* The positions of lugra_launch_desc's members in a launcher's list of settings. */
enum { LG_THREADS, LG_GRID, LG_BLOCK, LG_CLUSTER, LG_SHARED, LG_READS, LG_WRITES, LG_SETTINGS };

struct lugra_launcher {
  lg_object object;
  lugra_kernel *kernel;
  lg_geometry geometry;
  bool apart;
  bool exact;         /* see lugra_launch_desc */
  bool widens;        /* each launch must check that the kernel stays inside the parts of arrays */
  lg_caution caution; /* why every launch may touch any array, if it may */
  lugra_value settings; /* nil, unless a setting names an array or a graph's parameter */
};

extern const lg_command_type lg_launch_type;

/* Validates a launcher's settings and writes their sizes. The caller sets `cooperative` first. */
lugra_status lg_geometry_of(const lugra_queue *queue, const lugra_kernel *kernel,
                            const lugra_value *settings, lg_geometry *geometry);
lg_text lg_geometry_text(const lg_geometry *geometry); /* "<<<128, 256>>>" */

lg_slot lg_slot_for(const lg_member *param, size_t offset);
/* Writes the arguments to the context's scratch space, and adds their accesses. */
lugra_status lg_pack(lugra_queue *queue, const lugra_kernel *kernel, const lugra_value *arguments,
                     int count, bool *follows_pointers);
/* Fails if an argument that is written partly overlaps another. Call it after lg_pack(). */
lugra_status lg_check_apart(const lugra_kernel *kernel, const lugra_value *arguments);

lugra_status lg_evaluation_create(lugra_kernel *kernel);
void lg_evaluation_free(lg_evaluation *evaluation);
/* Adds an access to the whole array for each argument that the kernel may leave. Call it after
 * lg_pack(). */
lugra_status lg_widen_accesses(const lugra_kernel *kernel, const lg_geometry *geometry,
                               const lugra_value *arguments);

#endif
