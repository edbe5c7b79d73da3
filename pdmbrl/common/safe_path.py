"""Under `python -m pdmbrl`, importing this takes the working folder off the path, as `python -P` does.

There, a stranger's random.py or numpy.py would stand in for the real module. So the package imports this
before anything else, and it uses only modules that Python has loaded already, which pathlib is not.
"""

import os
import sys

# While `python -m NAME` imports the package, its own arguments still hold NAME, and argv[0] is "-m".
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "pdmbrl":
    _here = os.getcwd()  # noqa: PTH109
    # A sweep's workers need the folder on their path if pdmbrl itself is there.
    if (
        not sys.flags.safe_path
        and sys.path[0] == _here
        and not __file__.startswith(f"{_here}{os.sep}pdmbrl{os.sep}")
    ):
        del sys.path[0]
