-- Answers llama_check.py with what examples/llama computes: JSON in, JSON out.

package.path = (arg[0]:match "^.*/" or "./") .. "../../examples/llama/?.lua;" .. package.path

local cjson = require "cjson"

local folder, request, answers = ..., cjson.decode(io.read "a"), {}

if request.texts then
  local tokenizer = require("tokenizer").load(folder)
  for i, text in ipairs(request.texts) do
    local ids, spell, pieces = tokenizer:encode(text), tokenizer:stream(), {}
    for j = 1, #ids + 1 do
      pieces[j] = spell(ids[j])
    end
    answers[i] = { ids = table.concat(ids, " "), pieces = pieces }
  end
else
  local config = require("config").load(folder)
  local weights = require("weights").load(require("lugra").open(), folder, config)
  local model = require("model").new(config, weights, { context = math.tointeger(request.context) })
  for i, prompt in ipairs(request.prompts) do
    local ids = {}
    for id in model:generate(prompt, math.tointeger(request.count)) do
      ids[#ids + 1] = id
    end
    answers[i] = { ids = ids, logits = model.logits:totable() }
  end
end
io.write(cjson.encode(answers))
