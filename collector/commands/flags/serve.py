"""The flags of `serve`.

A flag that is not given stays None, and settings/configuration.py then looks for its value in the
environment and the TOML file.
"""

import argparse

from collector.base import values
from collector.settings.catalogue import SETTINGS


def add(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each flag is also an environment variable, such as ITT_COLLECTOR_STATE_DIR, and a key of "
        "the TOML file, such as state-dir. A flag overrides a variable, which overrides the file."
    )
    parser.add_argument(
        "--config", metavar="FILE", type=values.file_name, help="read settings from this TOML file"
    )
    for setting in SETTINGS:
        flag = f"--{setting.key}"
        if not setting.metavar:
            parser.add_argument(flag, action="store_const", const=True, help=setting.purpose)
            continue
        default = f" (default: {setting.default})" if setting.default else ""
        parser.add_argument(
            flag,
            metavar=setting.metavar,
            type=setting.parse,
            action="append" if setting.is_repeatable else "store",
            help=setting.purpose + default + " (repeatable)" * setting.is_repeatable,
        )
