"""`python -m wilks`."""

import sys

from wilks.cli.main import main

sys.exit(main())
