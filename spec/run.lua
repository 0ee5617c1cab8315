-- Runs busted in this interpreter: LUGRA_DEVICE=cpu build/lugra spec/run.lua [busted's arguments]

-- For specs that start child processes. arg[-1] could be relative, or a name found through PATH.
LUGRA_INTERPRETER = require("lfs").symlinkattributes("/proc/self/exe", "target")

-- busted forgets the modules that a file loaded. This one should open once, as it does in a script.
require "lugra"
require "spec.support"

require "busted.runner" { standalone = false }
