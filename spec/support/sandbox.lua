-- A scratch folder, and child processes that run in it with a cache of their own.
local gpu = require "lugra"
local lfs = require "lfs"
local support = require "spec.support"

local sandbox = {}
sandbox.__index = sandbox

function sandbox.quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

function sandbox.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

-- Its name has a space and an accent, as users' folders do.
function sandbox.new()
  local name = os.tmpname()
  os.remove(name)
  local box = setmetatable({ folder = name .. " é" }, sandbox)
  assert(lfs.mkdir(box.folder))
  return box
end

function sandbox:close()
  self:shell 'chmod -R u+w . && rm -r "$PWD"'
end

sandbox.__close = sandbox.close

function sandbox:path(name)
  return self.folder .. "/" .. name
end

function sandbox:shell(command)
  assert(os.execute(("cd %s && %s"):format(sandbox.quote(self.folder), command)), command)
end

-- Makes the folders on the way, and returns the file's path.
function sandbox:write(name, text)
  for slash in name:gmatch "()/" do
    lfs.mkdir(self:path(name:sub(1, slash)))
  end
  local file <close> = assert(io.open(self:path(name), "wb"))
  file:write(text)
  return self:path(name)
end

-- Starts a script, with `env` added: false unsets a variable. The function that it returns waits
-- for the end, and gives all that was printed.
function sandbox:start(script, env)
  local words, settings = { "env" }, { LUGRA_CACHE = "cache", LUGRA_DEVICE = support.ctx.device }
  for name, value in pairs(env or {}) do
    settings[name] = value
  end
  for name, value in pairs(settings) do
    table.insert(words, value and #words + 1 or 2, value and name .. "=" .. value or "-u" .. name)
  end
  table.move({ support.interpreter, script }, 1, 2, #words + 1, words)
  for i, word in ipairs(words) do
    words[i] = sandbox.quote(word)
  end
  local command = ("cd %s && %s 2>&1"):format(sandbox.quote(self.folder), table.concat(words, " "))
  local child = assert(io.popen(command))
  return function()
    local output = child:read "a"
    child:close()
    return output
  end
end

function sandbox:run(script, env)
  return self:start(script, env)()
end

-- Returns an `it` whose specs are pending where NVRTC is missing, or too old for `arch`.
function sandbox.with_nvrtc(it, pending, arch)
  local _, reason = pcall(gpu.cubin, "", { name = "probe", arch = arch or "sm_90" })
  local missing = reason:match "NVRTC[^:]* is missing"
    or reason:match "built without CUDA support"
    or arch and reason:match "NVRTC 12%S* cannot compile"
  return function(sentence, body)
    if missing then return pending(("%s (%s)"):format(sentence, missing)) end
    it(sentence, body)
  end
end

-- What the cpu device says of a call that needs a library. Only the cuda back end knows its name.
function sandbox.needs_gpu(library)
  local _, reason = pcall(gpu.cubin, "", { name = "probe", arch = "none" })
  return "this needs a GPU" .. (reason:find "built without CUDA" and "" or ", with " .. library)
end

return sandbox
