"""What the tests share: outside programs, the installed command, and synthetic segments."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
REPOSITORY = TESTS.parent
