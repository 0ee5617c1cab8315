-- The module in bench/native, whose sources describe its functions.

local paths = require "lib.paths"

local open, reason = package.loadlib(paths.built "native.so", "luaopen_native")
return assert(open, ("%s: run `make bench-programs`"):format(reason))()
