"""Runs a command at a terminal, types an answer at each prompt, and prints the screen's bytes.

Usage: terminal.py '["ANSWER", ...]' COMMAND...
"""

import json
import os
import pty
import sys

answers, screen, typed = json.loads(sys.argv[1]), b"", 0
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
while True:
    try:
        chunk = os.read(terminal, 4096)
    except OSError:
        break
    if not chunk:
        break
    screen += chunk
    if screen.count(b"Answer y or n") > typed:
        os.write(terminal, answers[typed].encode())
        typed += 1
sys.stdout.buffer.write(screen)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
