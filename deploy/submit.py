"""The mgscale command line on a cluster's head: `ray submit CLUSTER.yaml deploy/submit.py -- run DATA --out RUN`."""

import os
import re
import sys

_PLACE = re.compile(r"(--[\w-]+=)?(/|[A-Za-z][\w+.-]*://)")


def rejoined(words: list[str]) -> list[str]:
    """`ray submit` drops quotes, so a path with spaces arrives in pieces.

    A URL or an absolute path runs on until the next of them, or the next option.
    """
    arguments: list[str] = []
    for word in words:
        if arguments and _PLACE.match(arguments[-1]) and not (_PLACE.match(word) or word.startswith("--")):
            arguments[-1] += f" {word}"
        else:
            arguments.append(word)
    return arguments


if __name__ == "__main__":
    from mgscale.cli.main import main

    # `ray job submit` keeps quotes, and sets the address.
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        sys.argv[1:] = rejoined(sys.argv[1:])
    os.environ.setdefault("RAY_ADDRESS", "auto")
    main()
