"""Fuzz the parsers with Atheris: `python -m tests.fuzz [record] [note] [proof] [schema] [mcp] [shell] [--seconds 600]`.

An input fails if it raises anything unexpected, takes over HANG_SECONDS, or allocates over MAX_ALLOCATION_BYTES.
It is then saved in --work, beside the corpus and the ledger whose keys it needs. `--replay FILE` runs it again.
"""

import argparse
import os
import subprocess
import sys
import tracemalloc
from hashlib import sha1
from pathlib import Path

HANG_SECONDS = 20
MAX_ALLOCATION_BYTES = 32 * 2**20
TARGET_NAMES = ["record", "note", "proof", "schema", "mcp", "shell"]


def run_fuzzer(name, seconds, work_directory, replay):
    import atheris

    os.environ["LEDGER_STATE_DIR"] = str(work_directory / "state")
    with atheris.instrument_imports(include=["ledger"]):
        from ledger.storage.home import Home
        from tests.fuzz import targets

    if not (work_directory / "home").exists():
        targets.write_ledger(work_directory / "home")
    target, corpus = targets.TARGETS[name](Home.find(work_directory / "home")), work_directory / f"{name}-corpus"
    corpus.mkdir(exist_ok=True)
    for seed in target.generate_seeds():
        (corpus / sha1(seed).hexdigest()).write_bytes(seed)

    def run_input(data):
        tracemalloc.reset_peak()
        baseline_bytes, _ = tracemalloc.get_traced_memory()
        target(data)
        peak_bytes = tracemalloc.get_traced_memory()[1] - baseline_bytes
        assert peak_bytes < MAX_ALLOCATION_BYTES, f"{len(data):,} bytes of input took {peak_bytes:,} bytes of memory"

    limits = [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", "-rss_limit_mb=1024", "-max_len=16384"]
    output = [f"-artifact_prefix={work_directory}/{name}-", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *limits, *output, str(replay or corpus)], run_input)
    tracemalloc.start()  # libFuzzer's own limit on allocations needs a sanitizer
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=TARGET_NAMES, metavar="|".join(TARGET_NAMES))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--work", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", type=Path)
    options = parser.parse_args()
    if not set(options.names) <= set(TARGET_NAMES) or (options.replay and len(options.names) > 1):
        parser.error(f"the targets are {', '.join(TARGET_NAMES)}; --replay takes one")
    options.work.mkdir(parents=True, exist_ok=True)
    if len(options.names) == 1:
        run_fuzzer(options.names[0], options.seconds, options.work.resolve(), options.replay)
    shared_arguments = ["--seconds", str(options.seconds), "--work", str(options.work)]
    # libFuzzer exits its process, so each target runs in its own.
    exit_codes = [
        subprocess.call([sys.executable, "-m", "tests.fuzz", name, *shared_arguments]) for name in options.names
    ]
    sys.exit(any(exit_codes))


if __name__ == "__main__":
    main()
