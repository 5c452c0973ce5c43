"""`python -m buildsys.reference FILE`"""

import sys
from pathlib import Path

from buildsys.reference.page import page

Path(sys.argv[1]).write_text(page(), encoding="utf-8")
