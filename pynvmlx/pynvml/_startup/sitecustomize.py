"""Every Python under the tool runs this as it starts, so it uses only syntax that all have."""

import os
import sys

if __name__ == "sitecustomize":
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    if os.environ.get("PYNVMLX_PYNVML_PYTHON") == str(sys.hexversion) + sys.prefix:
        sys.path.insert(0, os.path.join(os.path.dirname(folder), "_alias"))
    # Run the sitecustomize that this one hides. If there is none, `site` ignores the error.
    del sys.modules[__name__]
    __import__("sitecustomize")
