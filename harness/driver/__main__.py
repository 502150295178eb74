"""Start the driver from its folder, with nothing installed: `python -I -S __main__.py JOB_FILE`."""

import importlib
import os
import sys

if __name__ == "__main__":
    parent, package = os.path.split(os.path.dirname(os.path.abspath(__file__)))
    sys.path.append(parent)
    importlib.import_module(f"{package}.main").main(sys.argv[1])
