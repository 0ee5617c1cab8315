/* The line editor of the interactive prompt. On a terminal it has editing keys and a history. */
#ifndef LG_CLI_EDITOR_H
#define LG_CLI_EDITOR_H

#include <lua.h>

typedef enum cli_input { CLI_LINE, CLI_CANCELLED, CLI_ENDED } cli_input;
typedef struct cli_editor cli_editor;

/* Creates an editor, and pushes the userdata that owns it. The function on top of the stack serves
 * the Tab key, and must stay there: see `complete` in lua/prompt/prompt.lua. */
cli_editor *cli_push_editor(lua_State *L);

/* Reads a line. If the result is CLI_LINE, it pushes the line without its newline. */
cli_input cli_read_line(lua_State *L, cli_editor *editor, const char *prompt);

#endif
