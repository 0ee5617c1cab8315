/* Writes a C++ expression for each kernel, which entries.c needs because a signature's text has
 * no namespaces. This file also finds the symbols of static variables. */
#include "backend/cpu/compiler/compiler.h"
#include "compile/reflect/demangle.h"
#include "compile/reflect/dwarf.h"

/* Returns an entry's name without its anonymous namespaces, which C++ cannot spell. */
static const char *own_name(lg_arena *arena, const lg_die *die) {
  static const char anonymous[] = "(anonymous namespace)::";
  const char *name = die->name;
  for (const char *at; (at = strstr(name, anonymous));)
    name = lg_format(arena, "%.*s%s", (int)(at - name), name, at + strlen(anonymous));
  return name;
}

static const char *scope_of(lg_arena *arena, const lg_die *die) {
  const char *path = "";
  for (int depth = 0; depth < LG_DWARF_MAX_DEPTH; depth++) {
    if (!(die = die->scope) || die->tag == DW_TAG_compile_unit) break;
    if (die->name) path = lg_format(arena, "%s%s%s", own_name(arena, die), *path ? "::" : "", path);
  }
  return path;
}

/* Returns NULL unless the type is a name followed by stars and qualifiers. */
static const char *spell_type(lg_arena *arena, const lg_die *type) {
  const char *suffix = "";
  for (int depth = 0; type && !type->name; type = type->type) {
    const char *word = type->tag == DW_TAG_pointer_type    ? " *"
                       : type->tag == DW_TAG_const_type    ? " const"
                       : type->tag == DW_TAG_volatile_type ? " volatile"
                       : type->tag == DW_TAG_restrict_type ? " __restrict__"
                                                           : NULL;
    if (!word || ++depth > LG_DWARF_MAX_DEPTH) return NULL;
    suffix = lg_format(arena, "%s%s", word, suffix);
  }
  if (!type || type->tag == DW_TAG_base_type)
    return lg_format(arena, "%s%s", type ? type->name : "void", suffix);
  const char *scope = scope_of(arena, type);
  return lg_format(arena, "%s%s::%s%s", *scope ? "::" : "", scope, own_name(arena, type), suffix);
}

/* A kernel may be overloaded, if only by one of CUDA's functions such as max, so the expression
 * casts it to its own type. A template's arguments make that needless. */
static const char *spell_pointer(lg_arena *arena, const lg_die *kernel) {
  const char *name = own_name(arena, kernel), *types = "";
  if (strchr(name, '<')) return name;
  for (const lg_die *param = kernel->child; param; param = param->sibling) {
    if (param->tag != DW_TAG_formal_parameter) continue;
    const char *type = spell_type(arena, param->type);
    if (!type) return name;
    types = lg_format(arena, "%s%s%s", types, *types ? ", " : "", type);
  }
  return lg_format(arena, "static_cast<void (*)(%s)>(%s)", types, name);
}

static lugra_status check_form(const char *source, const lg_die *kernel) {
  const lg_die *result = kernel->type;
  while (result && result->tag == DW_TAG_typedef) result = result->type;
  if (!result) return LUGRA_OK;
  return lg_fail(LUGRA_COMPILE_ERROR, "%s: error: kernel %s must return void", source,
                 kernel->name);
}

lugra_status lg_name_kernels(lg_reflection *reflection, const lg_job *job, const lg_dwarf *dwarf) {
  lg_die *dies;
  int count, named = 0;
  lugra_status status = lg_dwarf_read(dwarf, &dies, &count);
  for (int i = 0; !status && i < count && named < reflection->count; i++) {
    if (!lg_is_kernel(&dies[i], NULL)) continue;
    lg_reflected_kernel *kernel = &reflection->kernels[named++];
    kernel->scope = scope_of(reflection->arena, &dies[i]);
    kernel->pointer = spell_pointer(reflection->arena, &dies[i]);
    const char *name = own_name(reflection->arena, &dies[i]);
    if (strstr(name, ")::") || strstr(name, "<lambda(") || strstr(name, "(lambda at "))
      kernel->refusal = lg_format(reflection->arena,
                                  "%s: error: kernel %s takes a lambda or a local type from host "
                                  "code, which " LG_NEEDS_GPU,
                                  job->desc.name, name);
    status = check_form(job->desc.name, &dies[i]);
  }
  free(dies);
  return status;
}

/* g++ describes a static variable with neither its symbol nor its template arguments. But each
 * variable has a section to itself, and the description's address refers to that section. */
void lg_name_variable(const lg_elf *object, lg_program *program, lg_global *global) {
  const lg_section *info = lg_elf_section(object, ".debug_info");
  if (lg_elf_symbol_section(object, global->symbol)) return;
  size_t section = 0;
  for (size_t i = 0; i < info->relocation_count && !section; i++)
    if (info->relocations[i].r_offset == global->described_at)
      section = lg_elf_target_section(object, &info->relocations[i]);
  for (size_t i = 0; section && i < object->symbol_count; i++) {
    const Elf64_Sym *symbol = &object->symbols[i];
    if (symbol->st_shndx != section || ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT) continue;
    global->symbol = lg_format(&program->arena, "%s", object->names + symbol->st_name);
    const char *name = lg_demangle(&program->arena, global->symbol);
    if (name) global->name = name;
  }
}
