# mypy: ignore-errors
"""Print the version that the cuDNN file named on the command line reports."""

import ctypes
import os
import sys

if __name__ == "__main__":
    os.chdir(os.path.dirname(sys.argv[1]))  # an empty entry in a RUNPATH means the working folder
    function = ctypes.CDLL(sys.argv[1], **({"winmode": 8} if os.name == "nt" else {})).cudnnGetVersion
    function.restype = ctypes.c_size_t
    print("version %d" % function())
