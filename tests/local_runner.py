"""Runs the workflow that `lowtide init` wrote, as Actions would. Folders are its stores."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass

import yaml

MAIN = "refs/heads/main"


@dataclass
class Job:
    code: int
    outputs: dict
    summary: str
    log: str


class Cache:
    """GitHub's rules: an entry belongs to the branch that saved it, and is never rewritten. A run
    searches its own branch before the default one, and the newest match of a prefix wins."""

    def __init__(self, folder):
        self.folder, self.entries = folder, []

    def save(self, ref, key, path):
        if not path.exists():
            return "Warning: Cache save failed."
        if (ref, key) not in self.entries:
            shutil.copytree(path, self.folder / str(len(self.entries)))
            self.entries.append((ref, key))
        return ""

    def find(self, ref, prefix):
        newest_first = list(enumerate(self.entries))[::-1]
        for branch in (ref, MAIN):
            for number, (owner, key) in newest_first:
                if owner == branch and key.startswith(prefix):
                    return self.folder / str(number)
        return self.folder / "none"


class LocalRunner:
    def __init__(self, root, store, env, *, installs=True, secrets="", **inputs):
        """Unless it `installs`, the jobs use the lowtide that is on the path."""
        self.root, self.store, self.env, self.installs = root, store, env, installs
        jobs = yaml.safe_load((root / ".github/workflows/lowtide.yml").read_text())["jobs"]
        caller = jobs["suite"]
        self.workflow = yaml.safe_load((root / caller["uses"]).read_text())
        declared = self.workflow[True]["workflow_call"]["inputs"]
        assert caller["with"].keys() <= declared.keys()
        defaults = {name: spec.get("default") for name, spec in declared.items()}
        given = defaults | caller["with"] | inputs
        self.context = {f"inputs.{name}": value for name, value in given.items()}
        self.context |= {"github.run_id": 1, "github.run_attempt": 1, "secrets.env": secrets}
        self.context["github.event.repository.default_branch"] = "main"
        self.cache = Cache(store / "cache")
        self.temp = store / "temp"
        self.temp.mkdir(parents=True, exist_ok=True)
        self.shard_codes, self.log = {}, ""

    def expand(self, value):
        def text(match):
            found = self.context[match[1]]
            return str(found).lower() if isinstance(found, bool) else str(found)

        return re.sub(r"\$\{\{ (.+?) \}\}", text, str(value))

    def is_due(self, step, has_failed):
        condition = step.get("if", "")
        if has_failed and not re.search(r"always|!cancelled", condition):
            return False
        wanted = re.findall(r"([\w.]+) == '(\w+)'", condition)
        is_on = all(map(self.context.get, re.findall(r"inputs\.[\w-]+", condition)))
        return is_on and all(self.context.get(name) == value for name, value in wanted)

    def job(self, name):
        job, start = self.workflow["jobs"][name], len(self.log)
        files = {each: self.store / each for each in ("OUTPUT", "STEP_SUMMARY", "PATH")}
        for file in files.values():
            file.write_text("")
        for folder in self.root.glob("lowtide-*"):
            shutil.rmtree(folder)
        self.context = {k: v for k, v in self.context.items() if not k.startswith("steps.")}
        code = 0
        for step in (step for step in job["steps"] if self.is_due(step, code)):
            if "uses" in step:
                self.act(step["uses"], {k: self.expand(v) for k, v in step.get("with", {}).items()})
            elif step["name"] == "Install" and (self.temp / "venv/bin/lowtide").exists():
                # Every job installs the same way, and once is enough to show that it works.
                files["PATH"].write_text(f"{self.temp}/venv/bin\n")
            elif step["name"] != "Install" or self.installs:
                status = self.shell(step, files)
                code = code or status
        outputs = {} if code else {k: self.expand(v) for k, v in job.get("outputs", {}).items()}
        # The runner drops an output that holds any text which is masked in its job.
        masked = re.findall(r"(?m)^::add-mask::(.+)$", self.log[start:])
        if "secrets.env" in json.dumps(job):
            masked += filter(None, self.context["secrets.env"].splitlines())
        outputs = {k: v for k, v in outputs.items() if not any(each in v for each in masked)}
        self.context |= {f"needs.{name}.outputs.{key}": value for key, value in outputs.items()}
        self.context[f"needs.{name}.result"] = "failure" if code else "success"
        return Job(code, outputs, files["STEP_SUMMARY"].read_text(), self.log[start:])

    def shell(self, step, files):
        env = {k: self.expand(v) for k, v in (self.workflow["env"] | step.get("env", {})).items()}
        env |= {f"GITHUB_{name}": str(file) for name, file in files.items()}
        env |= {
            f"GITHUB_{name.upper()}": str(self.context[f"github.{name}"])
            for name in ("run_id", "run_attempt")
        }
        path = ":".join([*files["PATH"].read_text().split(), self.env["PATH"]])
        env |= {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": str(self.temp), "PATH": path}
        files["OUTPUT"].write_text("")
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.root,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout, end="")
        self.log += done.stdout
        for key, value in (line.split("=", 1) for line in files["OUTPUT"].read_text().splitlines()):
            self.context[f"steps.{step['id']}.outputs.{key}"] = value
        return done.returncode

    def act(self, action, given):
        path, *excluded = given.get("path", "").splitlines() or [""]
        here, ref = self.root / path, self.context["github.ref"]
        ignored = shutil.ignore_patterns(".*", *(each.rpartition("/")[2] for each in excluded))
        artifacts, pairs = self.store / f"run-{self.context['github.run_id']}", []
        if "upload-artifact" in action:
            pairs = [(here, artifacts / given["name"])]
        elif "cache/save" in action:
            self.log += self.cache.save(ref, given["key"], here)
        elif "cache/restore" in action:
            pairs = [(self.cache.find(ref, given["restore-keys"]), here)]
        elif "download-artifact" in action and "pattern" in given:
            pairs = [(found, here / found.name) for found in artifacts.glob(given["pattern"])]
        elif "download-artifact" in action:
            pairs = [(artifacts / given["name"], here)]
        for source, target in pairs:
            if source.exists():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target, ignore=ignored)

    def shard(self, index, job="shard"):
        label = json.loads(self.context["needs.plan.outputs.matrix"])["shard"][index]
        self.context |= {"matrix.shard": label, "strategy.job-index": index}
        codes = self.shard_codes.setdefault(job, {})
        codes[index] = self.job(job).code
        self.context[f"needs.{job}.result"] = "failure" if any(codes.values()) else "success"
        return codes[index]

    def run(self, pull_request=None):
        """Run the whole workflow, and return each job's status, and the last job."""
        self.context["github.run_id"] += 1
        self.context["github.event_name"] = "pull_request" if pull_request else "push"
        self.context["github.ref"] = f"refs/pull/{pull_request}/merge" if pull_request else MAIN
        self.context["github.run_attempt"], self.shard_codes, self.log = 1, {}, ""
        plan = self.job("plan")
        self.context["needs.shard.result"] = "skipped"
        shards = [] if plan.code else json.loads(plan.outputs["matrix"])["shard"]
        codes = [plan.code, *map(self.shard, range(len(shards)))]
        if self.context.get("inputs.vectors"):
            codes += [self.shard(index, "vectors") for index in range(len(shards))]
        assert self.workflow["jobs"]["report"]["if"] == "always()"
        report = self.job("report")
        return [*codes, report.code], report
