"""Indexing and loops in kernels against NumPy's."""

import os
import subprocess
import sys
from itertools import product

import numpy as np

from winnable.engine.jit import in_place_kernel


@in_place_kernel
def index_every_way(cube, flags, start, stop, position, out):
    part, plane = cube[start:stop], cube[position]
    out[0], out[1], out[2], out[3] = len(part), part.size, len(cube[start:]), len(cube[:stop])
    out[4], out[5], out[6] = plane[1, -2], cube[position, np.uint8(2), position], cube[1, position][-1]
    out[7], out[8] = part[-1, 0, 1] if len(part) else -1.0, plane.strides[0]
    for value in plane[-1]:
        out[9] += value
    for index in range(start, stop):
        for other in range(stop, index, -2):
            out[10] += index * other
    for index in range(stop):
        out[11] += index + 1
    flags[position] = not flags[position - 1]
    plane[position, 0], cube[0, 1] = start, stop


def test_kernels_index_and_loop_as_python_does():
    for arguments in product([-9, -2, 0, 1, 3, 9], [-9, -1, 0, 2, 9], [-2, 0, 2]):
        results = []
        for run in (index_every_way, index_every_way.py_func):
            cube, flags, out = np.arange(60.0).reshape(4, 3, 5), np.array([True, False, True, True]), np.zeros(12)
            run(cube, flags, *arguments, out)
            results.append([*cube.ravel(), *flags, *out])
        assert results[0] == results[1]


def test_a_later_numba_compiles_by_itself_to_the_same_result(tmp_path):
    script = """
import sys, numba, numpy as np
numba.version_info = numba.version_info._replace(short=(9, 0))
from winnable.engine.binning import find_edges
print(find_edges(np.arange(8.0), 4), "winnable.engine.compiler" in sys.modules)
"""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True).stdout
    assert printed.strip() == "[1.5 3.5 5.5] False"
