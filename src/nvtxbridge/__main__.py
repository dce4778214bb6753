import sys

from nvtxbridge.cli import main

sys.exit(main())
