"""Execute the tutorials into notebooks. The exit status is 1 if any of them fails.

python tutorials/run.py                       all of them, into build/tutorials
python tutorials/run.py 2 4 --source me.mp4   two of them, by number or path, on your own video
"""

import argparse
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from traitlets.config import Config

TUTORIALS = sorted(Path(__file__).parent.glob("[0-9][0-9]_*.py"))
CELL_SECONDS = 600


def find(name: str) -> Path:
    found = [path for path in TUTORIALS if path.name.startswith(f"{name:0>2}_")] or [Path(name)]
    if not found[0].is_file():
        raise argparse.ArgumentTypeError(f"{name} is neither a script nor a number from 1 to {len(TUTORIALS)}")
    return found[0]


def read(script: Path, source: Path | None) -> nbformat.NotebookNode:
    text = script.read_text(encoding="utf-8")
    if source:
        text, count = re.subn(r"^SOURCE = None", lambda _: f"SOURCE = {str(source)!r}", text, flags=re.MULTILINE)
        if count != 1:
            raise ValueError(f"{script}: needs one line that starts with SOURCE = None")
    notebook = jupytext.reads(text, fmt="py:percent")
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    return notebook


def is_progress_bar(output: nbformat.NotebookNode) -> bool:
    """What a finished bar leaves behind: a widget, or a blank line."""
    data = output.get("data", {})
    return "application/vnd.jupyter.widget-view+json" in data or not data.get("text/plain", "other").strip()


def execute(script: Path, out: Path, source: Path | None) -> bool:
    """Run one tutorial in an empty folder. Only a notebook that ran to its end is left in `out`."""
    notebook, target = read(script, source), out / f"{script.stem}.ipynb"
    target.unlink(missing_ok=True)
    began, used = time.perf_counter(), sum(os.times()[2:4])
    with tempfile.TemporaryDirectory() as folder:
        sockets = {"transport": "ipc", "ip": str(Path(folder, "kernel"))} if os.name == "posix" else {}
        quiet = ["--log-level=CRITICAL"]  # a kernel logs its own shutdown as an error
        client = NotebookClient(
            notebook,
            config=Config(KernelManager=sockets),
            timeout=CELL_SECONDS,
            record_timing=False,
            extra_arguments=quiet,
        )
        try:
            client.execute(cwd=folder)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            print(f"{script.name} FAILED\n{error}", file=sys.stderr, flush=True)
            return False
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress_bar(output)]
    notebook.metadata.pop("widgets", None)
    nbformat.write(notebook, target)
    seconds, processor = time.perf_counter() - began, sum(os.times()[2:4]) - used
    print(f"{target}: {seconds:.0f} s, with {processor:.0f} s of processor time", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scripts", nargs="*", type=find, help="the tutorials to run, by number or path (default: all)")
    parser.add_argument("--out", type=Path, default=Path("build/tutorials"), help="the folder for the notebooks")
    parser.add_argument("--source", type=Path, help="a video or a GRID folder, in place of the synthetic talker")
    parser.add_argument("--jobs", type=int, default=2, help="how many to run at once, with one thread each")
    options = parser.parse_args()
    if options.source and not options.source.exists():
        parser.error(f"{options.source}: no such file or folder")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")

    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ.pop("MPLBACKEND", None)  # any backend but the notebook's own would lose the figures
    options.out.mkdir(parents=True, exist_ok=True)
    run = partial(execute, out=options.out, source=options.source and options.source.absolute())
    with ProcessPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(run, options.scripts or TUTORIALS))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
