"""Builds lab.db, which stands in for a company's own database."""

import sqlite3
from contextlib import closing

import tables

with closing(sqlite3.connect("lab.db")) as lab, lab:
    lab.execute("create table if not exists tests (cell text, technique text, cycles integer)")
    lab.execute("delete from tests")
    lab.executemany("insert into tests values (:cell, :technique, :cycles)", tables.read("tests"))
