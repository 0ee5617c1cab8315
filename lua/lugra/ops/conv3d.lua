-- gpu.conv3d.
return require "lugra.ops.conv.forward"(3)
