"""`python -m mixkern`."""

import sys

from mixkern.cli import main

if __name__ == "__main__":
    sys.exit(main())
