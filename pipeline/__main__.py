import sys

from offnorm.pipeline.cli import main

sys.exit(main())
