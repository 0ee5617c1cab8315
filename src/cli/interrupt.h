/* Ctrl-C. It raises an error in Lua code, and ends a process that is stuck outside any. */
#ifndef LG_CLI_INTERRUPT_H
#define LG_CLI_INTERRUPT_H

#include <lua.h>
#include <stdbool.h>

/* As lua_pcall(), in which Ctrl-C raises an error. */
int cli_interruptible_pcall(lua_State *L, int arguments, int results, int handler);

/* Tells that an error is about to end that call. */
void cli_unwinding(void);

/* At the prompt, an error is not the end of the process, and Ctrl-C between calls only breaks off
 * the read of a line. */
void cli_set_prompting(bool on);

#endif
