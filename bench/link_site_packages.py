"""Lets an environment that asv has made import the libraries on ASV_PYTHONPATH, so that it downloads nothing.

asv runs this after installing a commit. It hands that variable over as PYTHONPATH, but takes its entries off
`sys.path` again before a benchmark; a second copy at the end survives.
"""

import os
import sysconfig
from pathlib import Path

libraries = os.environ["PYTHONPATH"].split(os.pathsep)
Path(sysconfig.get_path("purelib"), "borrowed.pth").write_text(f"import sys; sys.path += {libraries!a}\n")
