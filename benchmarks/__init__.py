"""Speed, size and quality goals. Run one from the checkout: .venv/bin/python -m benchmarks.NAME"""

import sys
from pathlib import Path

# For `testbed`, which benchmarks share with the tests and the demo.
sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))
