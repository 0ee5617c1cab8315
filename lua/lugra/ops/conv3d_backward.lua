-- gpu.conv3d_backward.
return require "lugra.ops.conv.backward"(3)
