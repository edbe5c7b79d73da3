"""`python -m pdmbrl`"""

import os
import sys

if __name__ == "__main__":
    # Python puts the working folder first on the path, where a stranger's numpy.py would stand in for numpy.
    # Until it is off the path, only modules that Python has loaded already are safe to use: not pathlib.
    holds_pdmbrl = sys.path[0] == os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
    if not sys.flags.safe_path and not holds_pdmbrl and sys.path[0] == os.getcwd():  # noqa: PTH109
        del sys.path[0]

    from pdmbrl.cli.main import main

    raise SystemExit(main())
