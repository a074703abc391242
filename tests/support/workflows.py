"""The environment that has Snakemake, Dask and this checkout's Python package."""

import os

from harness import ROOT

PROGRAMS = ROOT / "target" / "venv-workflows" / "bin"


def environment(server_address: str = "") -> dict[str, str]:
    return {
        **os.environ,
        "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python" / "src"),
        # Every job imports Snakemake or Dask anew, which takes several times as long if nothing compiled is kept.
        "PYTHONDONTWRITEBYTECODE": "",
        "MUSTER_SERVER": server_address,
    }
