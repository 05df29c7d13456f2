import sys

from collector.commands import main

sys.exit(main())
