import sys

from batchjit.cli import main

sys.exit(main())
