local x = ... return x.context:graph(function(g)
  g:host({ writes = { x } }, function() x:set(1, 9) end)
end)