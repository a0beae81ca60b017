"""With `FOLDER` on its path, a Python runs sitecustomize.py as it starts."""

import os

FOLDER = os.path.dirname(__file__)
