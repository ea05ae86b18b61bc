"""The bubblewrap command: an empty root that holds the interpreter, its standard library and a scratch directory."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from ledger.extension.sandbox.errors import make_sandbox_unavailable_error
from ledger.extension.spec import Limits

SCRATCH_DIRECTORY = "/tmp"
PROXY_SOCKET_PATH = "/run/proxy"
TRACE_MARKER_PATH = "/tool-starts"

_ISOLATION_OPTIONS = """
    --unshare-all --unshare-user --disable-userns --uid 65534 --gid 65534 --cap-drop ALL --hostname sandbox
    --as-pid-1 --new-session --die-with-parent --clearenv
"""


def find_program(name: str) -> str:
    if sys.platform != "linux":
        raise make_sandbox_unavailable_error("this is not Linux")
    if (path := shutil.which(name)) is None:
        raise make_sandbox_unavailable_error(f"{name} is not on the PATH")
    return path


def build_command(limits: Limits, *, proxy: Path, channel: int, seccomp: int, info: int) -> list[str]:
    return [
        find_program("bwrap"),
        *_ISOLATION_OPTIONS.split(),
        *("--seccomp", str(seccomp), "--info-fd", str(info)),
        # First, because the interpreter may itself be kept under that path.
        *("--size", str(limits.disk_mb << 20), "--tmpfs", SCRATCH_DIRECTORY, "--chdir", SCRATCH_DIRECTORY),
        *_build_runtime_options(),
        *("--ro-bind", str(proxy), PROXY_SOCKET_PATH, "--remount-ro", "/"),
        *(
            str(_get_interpreter_path()),
            "-SsBP",
            "-X",
            "utf8",
            "-c",
            _read_runner_source(),
            str(channel),
            PROXY_SOCKET_PATH,
            TRACE_MARKER_PATH,
        ),
    ]


@cache
def _read_runner_source() -> str:
    return Path(__file__).with_name("runner.py").read_text(encoding="utf-8")


def _get_interpreter_path() -> Path:
    return Path(sys.executable).resolve()  # out of any virtual environment


@cache
def _build_runtime_options() -> tuple[str, ...]:
    """Mounts and settings for the interpreter. Installed packages are left out."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    compiled = Path(sysconfig.get_path("platstdlib", vars={"platbase": sys.base_exec_prefix}), "lib-dynload")
    libraries = _find_shared_libraries([_get_interpreter_path(), *compiled.glob("*.so")])
    time_zones = filter(None, sysconfig.get_config_var("TZPATH").split(os.pathsep))  # conda's Python has its own
    options: list[str] = []
    for path in (_get_interpreter_path(), stdlib, compiled, *libraries, *time_zones):
        options += ["--ro-bind-try", str(path), str(path)]
    for packages in stdlib.glob("*-packages"):
        if not packages.is_symlink():
            options += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    verify_paths = ssl.get_default_verify_paths()
    if verify_paths.cafile:
        options += ["--ro-bind", verify_paths.cafile, verify_paths.openssl_cafile]
    settings = {
        "PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}",
        "PYTHONHASHSEED": "0",  # sets keep the order that they had in validation
        "LD_LIBRARY_PATH": ":".join(sorted({str(library.parent) for library in libraries})),
        "LD_ORIGIN_PATH": str(_get_interpreter_path().parent),  # the loader would ask /proc, which is not there
    }
    for name, value in settings.items():
        options += ["--setenv", name, value]
    return tuple(options)


def _find_shared_libraries(binaries: list[Path]) -> list[Path]:
    listing = subprocess.run([find_program("ldd"), *binaries], capture_output=True, text=True, check=False).stdout
    paths = re.findall(r"^\t(?:.* => )?(/.*) \(0x", listing, re.MULTILINE)
    return sorted({Path(os.path.normpath(path)) for path in paths})
