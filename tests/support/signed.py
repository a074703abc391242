"""Reads a cell's signed heads, and has Muster and Go check them."""

import subprocess
from pathlib import Path
from typing import Any

from harness import ROOT, Server, Word, json_lines


def head_files(folder: Path) -> list[Path]:
    """The oldest comes first."""
    return sorted(folder.glob("*.head"))


def signed_position(folder: Path) -> int:
    return max((int(file.name.split("-")[0]) for file in head_files(folder)), default=0)


def audit(server: Server, key: Word, *flags: Word, **options: Any) -> Any:
    return json_lines("audit", *server.storage, "--key", key, *flags, **options)[0]


def go_checks(kind: str, key: str, file: Path) -> str | None:
    """Gives what `tests/support/sumdb` prints, or None if it refuses the file."""
    done = subprocess.run([ROOT / "target" / "sumdb", kind, key, file], capture_output=True, text=True)
    return None if done.returncode else done.stdout
