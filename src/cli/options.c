/* Parses the command line. All of it is checked before any code runs. */
#include <stdio.h>
#include <string.h>

#include "cli.h"

const char cli_help[] =
    "Usage: lugra [options] [script [arguments]]\n"
    "Runs Lua 5.4 with the module \"lugra\" built in.\n"
    "\n"
    "  -e CODE        run CODE\n"
    "  -l MODULE      require MODULE into the global of that name\n"
    "  -l NAME=MODULE require MODULE into the global NAME\n"
    "  -i             go on to a prompt after the script\n"
    "  -v             print the version, then go on\n"
    "  -E             ignore LUA_INIT, LUA_PATH and LUA_CPATH\n"
    "  -W             turn Lua's warnings on\n"
    "  --device ID    make ID the default device: cuda, cuda:1, cpu\n"
    "  --check        find kernels that reach outside their arrays, or write const ones\n"
    "  --profile FILE print time by kernel, and write a trace for Perfetto to FILE\n"
    "  --info         describe the devices, the compilers and the cache\n"
    "  --version      print the version\n"
    "  -h, --help     print this text\n"
    "  --             end the options\n"
    "  -              end the options, and read the script from standard input\n"
    "\n"
    "Environment:\n"
    "  LUGRA_DEVICE   the default device\n"
    "  LUGRA_CACHE    the folder of compiled kernels\n"
    "  LUGRA_CXX      the C++ compiler of the cpu device\n"
    "  LUGRA_THREADS  the host threads of the cpu device\n"
    "  LUGRA_NVCC     the path of nvcc, which compiles files with host code for a GPU\n"
    "  LUGRA_NVRTC    the path of NVRTC; so too LUGRA_CUBLAS, and each library that --info lists\n";

static bool is(const char *argument, const char *option) { return strcmp(argument, option) == 0; }

static bool refuse(const char *option, const char *reason) {
  fprintf(stderr, CLI_PREFIX "'%s' %s\nTry 'lugra --help'.\n", option, reason);
  return false;
}

/* Consumes the argument after argv[*i], or returns NULL if that is missing or an option. */
static const char *next_value(const cli_options *options, int *i) {
  if (*i + 1 == options->argc || options->argv[*i + 1][0] == '-') return NULL;
  return options->argv[++*i];
}

/* Parses -e or -l, whose value may be attached, as in -lname. */
static bool parse_step(cli_options *options, int *i) {
  const char *option = options->argv[*i];
  const char *value = option[2] ? option + 2 : next_value(options, i);
  if (!value) return refuse(option, "needs an argument");
  options->steps[options->step_count++] = (cli_step){option[1], value};
  options->has_code |= option[1] == 'e';
  return true;
}

/* Returns whether `argument` is `option`, alone or followed by "=value". */
static bool is_long(const char *argument, const char *option) {
  return strcspn(argument, "=") == strlen(option) && !strncmp(argument, option, strlen(option));
}

/* Returns a long option's value, or NULL if that is missing or empty. */
static const char *long_value(const cli_options *options, int *i) {
  const char *equals = strchr(options->argv[*i], '=');
  const char *value = equals ? equals + 1 : next_value(options, i);
  return value && *value ? value : NULL;
}

static bool parse_device(cli_options *options, int *i) {
  options->device = long_value(options, i);
  return options->device || refuse("--device", "needs an argument, such as cuda:0 or cpu");
}

/* A name that ends in .lua is refused, or `lugra --profile script.lua` would overwrite it. */
static bool parse_profile(cli_options *options, int *i) {
  options->profile = long_value(options, i);
  const char *extension = options->profile ? strrchr(options->profile, '.') : NULL;
  if (options->profile && !(extension && is(extension, ".lua"))) return true;
  return refuse("--profile", "needs a file to write, such as trace.json, before the script");
}

static bool parse_option(cli_options *options, int *i) {
  const char *option = options->argv[*i];
  if (option[1] == 'e' || option[1] == 'l') return parse_step(options, i);
  if (is_long(option, "--device")) return parse_device(options, i);
  if (is_long(option, "--profile")) return parse_profile(options, i);

  if (is(option, "-i"))
    options->interactive = options->version = true;
  else if (is(option, "-v"))
    options->version = true;
  else if (is(option, "-E"))
    options->ignore_environment = true;
  else if (is(option, "-W"))
    options->steps[options->step_count++] = (cli_step){'W', NULL};
  else if (is(option, "--check"))
    options->check = true;
  else if (is(option, "--info"))
    options->mode = CLI_INFO;
  else if (is(option, "--version"))
    options->mode = CLI_SHOW_VERSION;
  else if (is(option, "--help") || is(option, "-h"))
    options->mode = CLI_HELP;
  else
    return refuse(option, "is not an option");
  return true;
}

bool cli_parse(cli_options *options) {
  for (int i = 1; i < options->argc; i++) {
    const char *argument = options->argv[i];
    if (is(argument, "--")) {
      if (i + 1 < options->argc) options->script = i + 1;
      break;
    }
    if (argument[0] != '-' || is(argument, "-")) {
      options->script = i;
      options->script_is_stdin = argument[0] == '-';
      break;
    }
    if (!parse_option(options, &i)) return false;
  }
  if (options->check && options->profile)
    return refuse("--check", "slows kernels down, so it cannot go with --profile");
  return true;
}
