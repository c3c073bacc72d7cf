"""Runs the workflow that `lowtide init` wrote, as Actions would. Folders are its stores."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass

import yaml


@dataclass
class Job:
    code: int
    outputs: dict
    summary: str


class LocalRunner:
    def __init__(self, root, store, env, **inputs):
        self.root, self.store, self.env = root, store, env
        caller = yaml.safe_load((root / ".github/workflows/lowtide.yml").read_text())["jobs"][
            "suite"
        ]
        self.workflow = yaml.safe_load((root / caller["uses"]).read_text())
        declared = self.workflow[True]["workflow_call"]["inputs"]
        assert caller["with"].keys() <= declared.keys()
        given = (
            {name: spec.get("default") for name, spec in declared.items()} | caller["with"] | inputs
        )
        self.context = {f"inputs.{name}": value for name, value in given.items()}
        self.context |= {"github.run_id": 1, "github.run_attempt": 1, "github.event_name": "push"}
        self.temp = store / "temp"
        self.temp.mkdir(parents=True, exist_ok=True)
        self.shard_codes = {}

    def expand(self, value):
        def text(match):
            found = self.context[match[1]]
            return str(found).lower() if isinstance(found, bool) else str(found)

        return re.sub(r"\$\{\{ (.+?) \}\}", text, str(value))

    def job(self, name):
        job = self.workflow["jobs"][name]
        files = {each: self.store / each for each in ("OUTPUT", "STEP_SUMMARY", "PATH")}
        for file in files.values():
            file.write_text("")
        for folder in self.root.glob("lowtide-*"):
            shutil.rmtree(folder)
        code = 0
        for step in job["steps"]:
            if code and not re.search(r"always|!cancelled", step.get("if", "")):
                continue
            if "uses" in step:
                self.act(step["uses"], {k: self.expand(v) for k, v in step.get("with", {}).items()})
            elif step["name"] == "Install" and (self.temp / "venv/bin/lowtide").exists():
                # Every job installs the same way, and once is enough to show that it works.
                files["PATH"].write_text(f"{self.temp}/venv/bin\n")
            else:
                code = code or self.shell(step, files)
        for line in files["OUTPUT"].read_text().splitlines():
            key, value = line.split("=", 1)
            self.context[f"steps.{name}.outputs.{key}"] = value
        outputs = {} if code else {k: self.expand(v) for k, v in job.get("outputs", {}).items()}
        self.context |= {f"needs.{name}.outputs.{key}": value for key, value in outputs.items()}
        self.context[f"needs.{name}.result"] = "failure" if code else "success"
        return Job(code, outputs, files["STEP_SUMMARY"].read_text())

    def shell(self, step, files):
        env = {k: self.expand(v) for k, v in (self.workflow["env"] | step.get("env", {})).items()}
        env |= {f"GITHUB_{name}": str(file) for name, file in files.items()}
        env |= {
            f"GITHUB_{name.upper()}": str(self.context[f"github.{name}"])
            for name in ("run_id", "run_attempt")
        }
        path = ":".join([*files["PATH"].read_text().split(), self.env["PATH"]])
        env |= {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": str(self.temp), "PATH": path}
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, cwd=self.root, env=self.env | env).returncode

    def act(self, action, given):
        here, artifacts = (
            self.root / given.get("path", ""),
            self.store / f"run-{self.context['github.run_id']}",
        )
        if "upload-artifact" in action:
            pairs = [(here, artifacts / given["name"])]
        elif "cache/save" in action:
            pairs = [(here, self.store / "cache")]
        elif "cache/restore" in action:
            pairs = [(self.store / "cache", here)]
        elif "download-artifact" in action and "pattern" in given:
            pairs = [(found, here / found.name) for found in artifacts.glob(given["pattern"])]
        elif "download-artifact" in action:
            pairs = [(artifacts / given["name"], here)]
        else:
            pairs = []
        for source, target in pairs:
            if source.exists():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"))

    def shard(self, index):
        label = json.loads(self.context["needs.plan.outputs.matrix"])["shard"][index]
        self.context |= {"matrix.shard": label, "strategy.job-index": index}
        self.shard_codes[index] = self.job("shard").code
        self.context["needs.shard.result"] = (
            "failure" if any(self.shard_codes.values()) else "success"
        )
        return self.shard_codes[index]

    def run(self):
        """A new run of the whole workflow: each job's status, and the last job."""
        self.context["github.run_id"] += 1
        self.context["github.run_attempt"], self.shard_codes = 1, {}
        plan = self.job("plan")
        self.context["needs.shard.result"] = "skipped"
        shards = [] if plan.code else json.loads(plan.outputs["matrix"])["shard"]
        codes = [plan.code, *map(self.shard, range(len(shards)))]
        assert self.workflow["jobs"]["report"]["if"] == "always()"
        report = self.job("report")
        return [*codes, report.code], report
