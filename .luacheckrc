std = "lua54"
max_line_length = 100

files["spec"] = { std = "+busted", read_globals = { "LUGRA_INTERPRETER" } }
files["spec/run.lua"] = { globals = { "LUGRA_INTERPRETER" } }

-- Definitions for editors: their functions have no bodies to use the arguments in.
files["lua/types"] = { unused = false }

-- premake's vocabulary is a few hundred globals.
files["premake5.lua"] = { ignore = { "113", "143" } }
files["tools/gmake.lua"] = {
  globals = { "premake" },
  read_globals = { "path", "_MAIN_SCRIPT_DIR", "os.matchfiles", "table.extract", "table.join" },
}
