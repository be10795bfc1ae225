"""A `command` agent: its arguments come on standard input, and its result goes to its output."""

import json
import sys

args: dict[str, str] = json.load(sys.stdin)
json.dump(len(args["text"].split()), sys.stdout)
