"""Applies each example that Kubernetes, Kueue, JobSet and Kubeflow publish, if Muster serves all of its kinds.

MUSTER_EXAMPLES lists the folders with those examples, separated by colons. The manual's page on testing names them.

MUSTER_EXAMPLES=/path/one:/path/two target/venv/bin/pytest -s tests/external/published_examples.py
"""

import os
from pathlib import Path
from typing import Any

import yaml

from harness import Server
from manifests import Kubectl

# Features for which Muster has no equivalent. An example that uses one must be refused, and counts against the goal.
UNSUPPORTED = [
    "resourceClaims",
    "resources.claims",
    "admissionScope",
    "concurrentAdmissionPolicy",
    "elasticPolicy.metrics",
    "mlPolicy.flux",
    "restartStrategy",
]
# These fields name an object of a kind that Muster does not serve, which the example keeps in another file.
NEEDS_OTHER_KIND = ["admissionChecks", "schedulingGroup"]
# Kubernetes refuses these too: a name with a placeholder, a fragment, a template with fields of a whole Pod, and a
# version that it has removed.
MALFORMED = ["$ITEM", "has no metadata", "template.apiVersion", "batch/v1beta1"]


def documents_in(file: Path) -> list[dict[str, Any]]:
    """A template for another tool is no YAML, and has none."""
    try:
        return [each for each in yaml.safe_load_all(file.read_text()) if isinstance(each, dict)]
    except yaml.YAMLError:
        return []


def group_and_kind(document: dict[str, Any]) -> tuple[str, str]:
    return str(document.get("apiVersion")).rpartition("/")[0], str(document.get("kind"))


def test_nearly_all_apply_and_the_others_are_refused_for_a_feature_by_name(tmp_path: Path) -> None:
    folders = map(Path, os.environ["MUSTER_EXAMPLES"].split(":"))
    files = [file for folder in folders for file in sorted(folder.rglob("*.y*ml"))]
    refusals = {}
    tried = 0
    with Server(tmp_path / "data") as server:
        rows = [line.split() for line in Kubectl(server)("api-resources", "--no-headers").splitlines()]
        served = {(row[-3].rpartition("/")[0], row[-1]) for row in rows}
        for file in files:
            documents = documents_in(file)
            if not documents or not served.issuperset(map(group_and_kind, documents)):
                continue
            tried += 1
            done = server.run("apply", "-f", file, status=(0, 1))
            if done.returncode:
                refusals[file] = done.stderr.strip()
            # Many examples use the same names. Runtimes stay, for the TrainJobs of later files.
            for name in (line.split()[0] for line in done.stdout.splitlines() if "runtime." not in line):
                for namespace in {each["metadata"].get("namespace", "default") for each in documents}:
                    server.run("delete", name, "--namespace", namespace, status=(0, 1))

    def refused_for(causes: list[str]) -> set[Path]:
        return {file for file, message in refusals.items() if any(cause in message for cause in causes)}

    unsupported = refused_for(UNSUPPORTED)
    unusable = refused_for(NEEDS_OTHER_KIND + MALFORMED) - unsupported
    print(*refusals.values(), sep="\n")
    print(f"{tried - len(refusals)} of {tried} apply. {len(unusable)} are malformed or need a kind that is not served.")
    assert refusals.keys() == unsupported | unusable
    assert len(unsupported) <= 0.05 * (tried - len(unusable))
