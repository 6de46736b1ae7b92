import sys

from rl_pipeline.commands.main import main

if __name__ == "__main__":
    sys.exit(main())
