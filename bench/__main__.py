"""Runs each benchmark in turn, in a process of its own. Leave the machine otherwise idle."""

import subprocess
import sys
from pathlib import Path


def main() -> int:
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    scripts = [file.stem for file in files if '__name__ == "__main__"' in file.read_text()]
    failed = []
    for name in ("wide", *scripts):
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode:
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
