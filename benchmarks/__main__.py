"""python -m benchmarks [NAME]... [--device D]: ratios, agreement checks and peak memory."""

import argparse
import os
from importlib import import_module

from finet.core.devices import environment, pick_device

DEFAULT = [
    "products",
    "probe",
    "probe_large",
    "bucbam",
    "growth",
    "splits",
    "embedding",
    "startup",
    "pipeline",
    "reading",
    "training",
    "waiting",
]
ON_REQUEST = [
    "evaluate",
    "memory",
    "subclasses",
    "approximation",
    "suspects",
    "weak",
    "fit",
    "validation_draws",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT, help=", ".join(DEFAULT + ON_REQUEST))
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    if strays := set(args.names) - {*DEFAULT, *ON_REQUEST}:
        parser.error(f"no benchmark is called {min(strays)}")
    os.environ["FINET_QUIET"] = "1"
    device = pick_device(args.device)
    print(environment(device), flush=True)
    agreed = True
    for name in args.names:
        print(f"\n{name}", flush=True)
        for line, agrees in import_module(f"benchmarks.{name}").run(str(device)):
            print(f"  {line}{'' if agrees else '  DISAGREES'}", flush=True)
            agreed &= agrees
    raise SystemExit(0 if agreed else 1)
