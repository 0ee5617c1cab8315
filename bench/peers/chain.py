"""The eight maps of sections/ops.lua, for any library's arrays."""


def eight_maps(t, sqrt):
    t = t * 1.5
    t = t + 0.25
    t = t * t
    t = t - 2
    t = abs(t)
    t = t + 1
    t = sqrt(t)
    return t * 0.5
