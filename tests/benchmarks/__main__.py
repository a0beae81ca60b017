"""`make bench` runs them all; `make bench ARGS=timing` runs one. Each prints its figures and targets."""

import importlib
import pkgutil
import sys
from pathlib import Path

names = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name.startswith("bench_")]
for name in [f"bench_{word}" for word in sys.argv[1:]] or names:
    module = importlib.import_module(f"tests.benchmarks.{name}")
    print(f"\n## {name.removeprefix('bench_')}: {module.__doc__.splitlines()[0]}", flush=True)
    module.main()
