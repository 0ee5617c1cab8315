-- Continues a text with a Llama model from a Hugging Face folder. See docs/llama.md.
package.path = (arg[0]:match "^.*/" or "./") .. "?.lua;" .. package.path

local USAGE = [[
Usage: lugra main.lua FOLDER PROMPT [options]
  --tokens N        make at most this many; 256 by default
  --temperature T   sample at this temperature; 0, the default, takes the likeliest token
  --seed N          sample the same text on every run]]

---@param words string[] what follows the prompt
---@return { tokens: integer, temperature: number, seed: integer }
local function parse(words)
  local options = { tokens = 256, temperature = 0, seed = math.random(0, 1 << 30) }
  for i = 1, #words, 2 do
    local name, value = words[i]:match "^%-%-(.*)", tonumber(words[i + 1] or "")
    if not options[name] then error(("unknown option '%s'\n%s"):format(words[i], USAGE), 0) end
    local kind = name == "temperature" and "number" or "whole number"
    options[name] = value and (kind == "number" and value or math.tointeger(value))
    if not options[name] or value < 0 or value > 1e15 then
      error(("--%s needs a %s, from 0 up"):format(name, kind), 0)
    end
  end
  return options
end

---@param folder? string
---@param text? string
---@param ... string options
local function main(folder, text, ...)
  if not (folder and text) then error("a folder and a prompt are needed\n" .. USAGE, 0) end
  local options = parse { ... }
  local config = require("config").load(folder)
  local tokenizer = require("tokenizer").load(folder)
  local prompt = tokenizer:encode(text)

  local ctx <close> = require("lugra").open()
  local weights = require("weights").load(ctx, folder, config)
  options.context = #prompt + math.max(options.tokens, 1)
  local model = require("model").new(config, weights, options)

  local spell, length, ended = tokenizer:stream(), #prompt, false
  for id in model:generate(prompt, options.tokens) do
    length, ended = length + 1, config.ends[id]
    if not ended then io.stdout:write(spell(id)):flush() end
  end
  io.stdout:write(spell(), "\n"):flush()
  if length == config.context and not ended then
    io.stderr:write(("llama: the context of %d tokens is full\n"):format(length))
  end
end

local ok, problem = pcall(main, ...)
if not ok then
  io.stderr:write("llama: ", tostring(problem), "\n")
  os.exit(1)
end
