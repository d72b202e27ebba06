"""`python -m envcheck`."""

import os
import sys

if __name__ == "__main__":
    # -m puts the working folder first on the path, where a json.py would be imported in place of the real one.
    if sys.path and sys.path[0] == os.getcwd() and not sys.flags.isolated:
        del sys.path[0]

    from envcheck.cli import main

    main()
