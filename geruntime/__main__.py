"""`python -m geruntime` is the `geruntime` command."""

import sys

from geruntime.frontends.cli import main

if __name__ == "__main__":
    sys.exit(main())
