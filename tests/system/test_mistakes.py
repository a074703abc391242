"""What a user is told about a mistake in a manifest or a job."""

import re

import pytest
import yaml

from harness import command_job, post, submit
from manifests import JOBS, Kubectl, job

LIBRARY_WORDS = r"\b([uif](16|32|64)|struct|variant|DuplicateKeyPolicy|invalid type|mapping)\b"
GOOD = yaml.safe_dump(job("good", "true"))
MISTAKES = [
    ("spec.parallelism", yaml.safe_dump(job("odd", parallelism="two")), "parallelism: two"),
    ("spec.completionMode", yaml.safe_dump(job("odd", completionMode="indexed")), "completionMode: indexed"),
    ("spec.podFailurePolicy", yaml.safe_dump(job("odd", podFailurePolicy="FailJob")), "podFailurePolicy: FailJob"),
    ("spec.template.spec.containers[0].imag", GOOD.replace("image:", "imag:"), "imag: alpine"),
    ("metadata.name", "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: one\n  name: two\n", "name: two"),
]


@pytest.mark.parametrize(("path", "text", "line"), MISTAKES, ids=[path for path, *_ in MISTAKES])
def test_an_error_has_the_file_the_line_and_the_path_and_no_word_of_a_library(server, tmp_path, path, text, line):
    file = tmp_path / "jobs.yaml"
    file.write_text(f"# Two jobs.\n---\n{GOOD}---\n{text}")
    number = 1 + [each.strip() for each in file.read_text().splitlines()].index(line)
    complaint = server.run("apply", "-f", file, status=1).stderr
    assert complaint.startswith(f"error: {file}: line {number}: ") and path in complaint
    assert not re.search(LIBRARY_WORDS, complaint), complaint
    assert server.json("get", "jobs") == []


def test_a_misspelt_annotation_is_refused_by_name_however_the_job_comes(server):
    annotations = {"muster/dependOn": "jobSet/other"}
    plain = {**command_job("true"), "annotations": annotations}
    workload = job("odd", "true")
    workload["spec"]["template"]["metadata"] = {"annotations": annotations}
    text = yaml.safe_dump(workload)
    with pytest.raises(AssertionError, match="muster/dependOn"):
        submit(server, plain)
    line = 1 + next(index for index, each in enumerate(text.splitlines()) if "dependOn" in each)
    applied = server.run("apply", "-f", "-", input=text, status=1).stderr
    assert f"line {line}: " in applied
    for refusal in [
        applied,
        post(server, plain).text,
        server.rest("POST", JOBS, workload).text,
        Kubectl(server)("create", "-f", "-", text=text, status=1),
    ]:
        assert "muster/dependOn" in refusal
    assert server.json("jobs") == []
