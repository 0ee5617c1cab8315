-- Records decoding as one graph, whose loop generates several tokens without the host.
local gpu = require "lugra"

---Chooses the next token. The argmax of logits plus Gumbel noise is a sample from their softmax.
---@param logits lugra.Array
---@param options llama.Options
---@return lugra.Array id
local function choose(logits, options)
  if (options.temperature or 0) == 0 then return gpu.reduce("argmax", logits, { base = 0 }) end
  local u = gpu.random(logits:like(), { seed = options.seed })
  local args = { logit = logits, u = u, temperature = options.temperature }
  return gpu.reduce("argmax", "logit - temperature * logf(-logf(u))", args, { base = 0 })
end

---@param model llama.Model
---@param options llama.Options
---@return lugra.Graph graph its parameter `splits` is the text's length / plan.span, rounded up
return function(model, options)
  local c, ctx, module, plan = model.config, model.ctx, model.module, model.plan
  local weights, position, matvec = model.weights, model.position, {}
  for use, product in pairs(plan.products) do
    matvec[use] =
      module:kernel(product.name) { grid = product.grid, block = product.block, exact = true }
  end
  local embed = module:kernel "embed" { threads = c.hidden, exact = true }
  local advance = module:kernel "advance" { threads = 1, exact = true }

  local dtype, ends = weights.embeddings.dtype, ctx:zeros("bool", c.vocabulary)
  for id in pairs(c.ends) do
    if id >= 0 and id < c.vocabulary then ends:set(id + 1, true) end
  end
  local hidden, inner = ctx:empty("f32", c.hidden), ctx:empty(dtype, c.inner)
  local qkv = ctx:empty(dtype, { c.heads + 2 * c.kv_heads, c.head_dim })
  local mixed, arrived = ctx:empty(dtype, { c.heads, c.head_dim }), ctx:zeros("u32", c.heads)
  local partials = ctx:empty("f32", { c.heads, model.context // plan.span + 1, c.head_dim + 4 })

  return ctx:graph(function(g)
    -- Attention gets no more blocks than the text needs, as idle ones would hold registers.
    local grid = { c.heads, g:param("splits", 1) }
    local attend =
      module:kernel "attend" { grid = grid, block = plan.attention_threads, exact = true }

    local burst = gpu.map("min(left, most)", { left = model.left, most = model.BURST })
    g:loop(burst, function()
      embed(hidden, weights.embeddings, model.tokens, position)
      for i, w in ipairs(weights.layers) do
        local cache = model.caches[i]
        matvec.qkv(qkv, hidden, w.attention_norm, w.q, w.k, w.v, model.frequencies, position)
        attend(mixed, qkv, cache, cache, cache.shape[2], position, partials, arrived)
        matvec.o(hidden, mixed, w.o)
        matvec.gate_up(inner, hidden, w.mlp_norm, w.gate, w.up)
        matvec.down(hidden, inner, w.down)
      end
      matvec.logits(model.logits, hidden, weights.norm, weights.output)
      advance(model.tokens, position, choose(model.logits, options), ends, model.left, burst)
    end)
  end)
end
