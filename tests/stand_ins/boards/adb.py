"""Stands in for adb and an old adbd, with this machine as the board: CR CR LF, one stream, and no exit status."""

import os
import shutil
import subprocess
import sys

words = sys.argv[1:]
if words[0] == "-s":
    if words[1] != os.environ["STAND_IN_SERIAL"]:
        sys.exit(f"adb: device '{words[1]}' not found")
    del words[:2]
if words[0] in ("push", "pull"):
    shutil.copyfile(*words[1:])
    sys.exit()
assert words[0] == "shell"
streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
for line in subprocess.Popen(["sh", "-c", " ".join(words[1:])], start_new_session=True, **streams).stdout:
    os.write(1, line.replace(b"\n", b"\r\r\n"))
