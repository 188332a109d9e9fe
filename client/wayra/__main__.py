import sys

from wayra.cli import main

sys.exit(main())
