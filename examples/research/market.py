"""Gives the yearly growth of demand for each technique, in percent."""

import json

import tables

print(json.dumps({row["technique"]: int(row["growth"]) for row in tables.read("market")}))
