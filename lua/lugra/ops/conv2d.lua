-- gpu.conv2d.
return require "lugra.ops.conv.forward"(2)
