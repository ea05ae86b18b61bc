"""Where the checkout and the public test data are."""

from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[2]
DATA_DIRECTORY = PROJECT_DIRECTORY.parent / "shared" / "data"
