-- Has NumPy judge a batch of results, in one run of Python.
local assert = require "luassert"
local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"

-- Debian installs NumPy for its own Python, which need not be the first on the path.
local PYTHON = "$(python3 -c 'import numpy' 2>/dev/null && echo python3 || echo /usr/bin/python3)"

-- Calls `cases(add)`, and asserts that NumPy agrees on each result's type, shape and elements.
-- `add(expression, operands, result, [tolerance])` takes a Python expression of `np` and the named
-- operands, which are arrays or numbers. The tolerance is relative, and 0 by default.
return function(cases)
  local box <close> = sandbox.new()
  local lines = {}
  local function add(expression, operands, result, tolerance)
    local fields = { expression, tolerance or 0 }
    local function save(name, value)
      local is_array = gpu.type(value) == "array"
      if is_array then gpu.save(box:path(("%d.%s.npy"):format(#lines, name)), value) end
      local digits = math.type(value) == "float" and ("%a"):format(value) or tostring(value)
      table.insert(fields, is_array and name or name .. "=" .. digits)
    end
    save("result", result)
    for name, value in pairs(operands) do
      save(name, value)
    end
    table.insert(lines, table.concat(fields, "\t") .. "\n")
  end
  cases(add)
  assert.is_true(#lines > 0)
  box:write("cases", table.concat(lines))
  local command = ("%s spec/support/numpy_judge.py %s 2>&1"):format(
    PYTHON,
    sandbox.quote(box.folder)
  )
  local judge <close> = assert(io.popen(command))
  assert.equal(("%d agree\n"):format(#lines), judge:read "a")
end
