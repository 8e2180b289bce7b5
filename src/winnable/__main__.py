"""`python -m winnable` is the `winnable` command."""

import sys

from winnable.cli.main import main

sys.exit(main())
