/* Writes the C++ that follows a source: the tables by which the library finds what is in it. */
#include "backend/cpu/compiler/compiler.h"
#include "backend/cpu/include/lg_abi.h"

/* Every `extern __shared__` array is another name for the same memory. */
static void write_dynamic_shared(FILE *out, const lg_elf *object) {
  bool defined = false;
  for (size_t i = 0; i < object->symbol_count; i++) {
    const Elf64_Sym *symbol = &object->symbols[i];
    if (symbol->st_shndx != SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_TLS) continue;
    if (!defined) fputs("LG_DEFINE_DYNAMIC_SHARED\n", out);
    defined = true;
    fprintf(out, "LG_NAME_DYNAMIC_SHARED(\"%s\")\n", object->names + symbol->st_name);
  }
}

static void write_string(FILE *out, const char *text) {
  fputc('"', out);
  for (; *text; text++) fprintf(out, strchr("\"\\\n", *text) ? "\\%03o" : "%c", *text);
  fputc('"', out);
}

static void write_kernels(FILE *out, const lg_reflection *reflection, const lg_program *program) {
  for (int i = 0; i < reflection->count; i++) {
    const lg_reflected_kernel *kernel = &reflection->kernels[i];
    if (kernel->refusal) continue;
    if (*kernel->scope) fprintf(out, "namespace %s { ", kernel->scope);
    fprintf(out, "typedef lg_kernel<%s> lg_kernel_%d;%s\n", kernel->pointer, i,
            *kernel->scope ? " }" : "");
  }
  fputs("LG_EXPORT const lg_kernel_entry lg_entries[] = {\n", out);
  for (int i = 0; i < reflection->count; i++) {
    const lg_reflected_kernel *kernel = &reflection->kernels[i];
    const char *type = lg_format(reflection->arena, "%s::lg_kernel_%d", kernel->scope, i);
    fprintf(out, "{\"%s\", ", program->kernels.at[i].symbol);
    write_string(out, program->kernels.at[i].name);
    fputs(", ", out);
    if (kernel->refusal) {
      write_string(out, kernel->refusal);
      fputs("},\n", out);
      continue;
    }
    const char *block_loop =
        kernel->needs_fibers
            ? "nullptr"
            : lg_format(reflection->arena, "%s::lg_block_loop<%d>", type, !kernel->cooperates);
    fprintf(out, "nullptr, %s::lg_thread<%d>, %s, %zu, %d, %s::lg_sizes},\n", type,
            kernel->lockstep, block_loop, kernel->shared, kernel->max_threads, type);
  }
  fputs("{}};\n", out);
}

/* An alias reaches a variable that C++ cannot name, and keeps the compiler from folding it away.
 * The table is a template so that clang generates it after the kernels; see LG_NAME_LOCAL. */
static void write_variables(FILE *out, const lg_reflection *reflection, const lg_program *program) {
  for (int i = 0; i < program->globals.count; i++) {
    const char *symbol = program->globals.at[i].symbol;
    if (reflection->global_sections[i])
      fprintf(out, "LG_NAME_%s(lg_variable_%d, \"%s\")\n",
              strncmp(symbol, "_ZZ", 3) ? "VARIABLE" : "LOCAL", i, symbol);
  }
  fputs("template <int> const lg_variable lg_variable_table[] = {\n", out);
  for (int i = 0; i < program->globals.count; i++) {
    const lg_global *global = &program->globals.at[i];
    if (reflection->global_sections[i])
      fprintf(out, "{\"%s\", &lg_variable_%d, %zu},\n", global->symbol, i, global->type->size);
  }
  fputs("{}};\nLG_EXPORT const lg_variable *const lg_variables = lg_variable_table<0>;\n", out);
}

const char *lg_write_entries(const lg_reflection *reflection, const lg_program *program) {
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return NULL;
  fputs("#line 1 \"(entries)\"\n#undef __asm__\n", out);
  write_dynamic_shared(out, &reflection->object);
  write_kernels(out, reflection, program);
  write_variables(out, reflection, program);
  bool failed = ferror(out);
  if (!fclose(out) && !failed && text) return lg_arena_adopt(reflection->arena, text);
  free(text);
  return NULL;
}
