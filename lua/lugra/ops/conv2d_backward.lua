-- gpu.conv2d_backward.
return require "lugra.ops.conv.backward"(2)
