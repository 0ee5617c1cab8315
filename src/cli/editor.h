/* Reading a line at the prompt: on a terminal, with editing and history. */
#ifndef LG_CLI_EDITOR_H
#define LG_CLI_EDITOR_H

#include <lua.h>

typedef enum cli_input { CLI_LINE, CLI_CANCELLED, CLI_ENDED } cli_input;
typedef struct cli_editor cli_editor;

/* Pushes the userdata that owns the result. */
cli_editor *cli_push_editor(lua_State *L);

/* Pushes the line, without its end, or nothing for any result but CLI_LINE. */
cli_input cli_read_line(lua_State *L, cli_editor *editor, const char *prompt);

#endif
