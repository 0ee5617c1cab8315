"""Compares the results that numpy.lua saved in a folder with NumPy's, and prints what differs."""
import sys
import warnings

import numpy as np

warnings.simplefilter("ignore")
folder, agreed = sys.argv[1], 0
for case, line in enumerate(open(f"{folder}/cases")):
    expression, tolerance, *fields = line.rstrip("\n").split("\t")
    values = {}
    for name, _, digits in (field.partition("=") for field in fields):
        if not digits:
            values[name] = np.load(f"{folder}/{case}.{name}.npy")
        else:
            values[name] = int(digits) if digits.lstrip("-").isdigit() else float.fromhex(digits)
    result = values.pop("result")
    expected = np.asarray(eval(expression, {"np": np, **values}))
    try:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), (
            f"got {result.dtype} {result.shape}, expected {expected.dtype} {expected.shape}")
        if float(tolerance):
            np.testing.assert_allclose(result, expected, float(tolerance), float(tolerance))
        else:
            np.testing.assert_array_equal(result, expected)
        agreed += 1
    except AssertionError as error:
        operands = {name: (v.dtype.name, v.shape) if hasattr(v, "shape") else v for name, v in values.items()}
        print(f"case {case}: {expression} of {operands}: {error}")
print(agreed, "agree")
