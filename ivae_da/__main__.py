import sys

from ivae_da.cli import main

sys.exit(main())
