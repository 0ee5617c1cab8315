-- Opens the device, and loads a file if one is named.

local ctx = require("lugra").open()
if ... then ctx:load(...) end
ctx:sync()
