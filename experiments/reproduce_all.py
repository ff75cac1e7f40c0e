"""Run every script for the papers' tables and figures. Run it again to resume."""

import argparse
import subprocess
import sys
from pathlib import Path

from crl_lab.exits import RESUME_HINT, as_command

FOLDER = Path(__file__).parent
PATTERNS = ("*_table_*.py", "*_figure_*.py", "aacl_curves.py", "aacl_runtimes.py")
SCRIPTS = [script for pattern in PATTERNS for script in sorted(FOLDER.glob(pattern))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--scale", choices=["smoke", "cpu", "paper"], type=str.lower, default="cpu")
    parser.add_argument("--seeds", metavar="N", type=int, default=3)
    parser.add_argument("--out", metavar="DIR", help="default: runs/papers-SCALE")
    flags = [f"--{flag}={value}" for flag, value in vars(parser.parse_args()).items() if value is not None]
    failed = []
    with as_command(RESUME_HINT):
        for number, script in enumerate(SCRIPTS, start=1):
            print(f"Script {number} of {len(SCRIPTS)}: {script.name}", file=sys.stderr)
            process = subprocess.Popen([sys.executable, script, *flags])
            try:
                process.wait()
            except KeyboardInterrupt as stop:
                # Ctrl-C has reached the script too, and a second signal would stop it from saving.
                if type(stop) is not KeyboardInterrupt:
                    process.terminate()
                process.wait()
                raise
            if process.returncode:
                failed.append(script.name)
    if failed:
        sys.exit(f"error: {', '.join(failed)} failed. See their messages above.")


if __name__ == "__main__":
    main()
