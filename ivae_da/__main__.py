"""Run the `ivae-da` command as `python -m ivae_da`, which is also how `torchrun` starts it."""

import sys

from ivae_da.cli import main

sys.exit(main())
