"""deploy/compose.yaml on this host's engine, with images made here and a network that leads nowhere."""

import json
import os
import secrets
import shutil
import subprocess

from tests.support.docker_images import engine
from tests.support.proveout_image import CHECKOUT, proveout_image
from tests.support.store_images import postgres_image, seaweedfs_image
from tests.support.store_servers import NotInstalled

MODEL_URL = "http://127.0.0.1:8099/v1"

_MODEL = 'script = lambda request: \'{"reasoning": "It is so.", "score": 1}\'\n'


def _compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    raise NotInstalled("Docker Compose is not installed")


class Stack:
    """The judge's model is a script, on the judge's own loopback. Runs print JSON."""

    def __init__(self, project, folder, **settings):
        self.name = f"proveouttest{secrets.token_hex(4)}"
        image = proveout_image()
        (folder / "model.py").write_text(_MODEL)
        model = {
            "image": image,
            "init": True,
            "network_mode": "service:judge",
            "volumes": [f"{folder / 'model.py'}:/model.py:ro"],
            "entrypoint": ["python", "-m", "proveout.testing", "/model.py", "--port", "8099"],
            "healthcheck": {
                "test": ["CMD", "bash", "-c", "</dev/tcp/127.0.0.1/8099"],
                "interval": "2s",
                "start_period": "1m",
            },
        }
        run = {"command": ["run", "--json"], "depends_on": {"model": {"condition": "service_healthy"}}}
        changes = {"services": {"model": model, "run": run}, "networks": {"default": {"internal": True}}}
        (folder / "changes.json").write_text(json.dumps(changes))
        files = ["--file", CHECKOUT / "deploy/compose.yaml", "--file", folder / "changes.json"]
        self._command = [*_compose_command(), "--project-name", self.name, *files]
        self._environ = {name: os.environ[name] for name in ("PATH", "HOME")} | {
            "COMPOSE_HTTP_TIMEOUT": "300",
            "PROJECT": str(project),
            "PROVEOUT_IMAGE": image,
            "POSTGRES_IMAGE": postgres_image(),
            "SEAWEEDFS_IMAGE": seaweedfs_image(),
            "PROVEOUT_TOKEN": secrets.token_hex(24),
            "STORE_PASSWORD": secrets.token_hex(24),
            "PROVEOUT_ALLOW_ENDPOINTS": MODEL_URL,
            **settings,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for container in self.containers("run"):
            container.remove(force=True)
        self.compose("down", "--volumes", "--timeout", "5")

    def compose(self, *words):
        done = subprocess.run(
            [*self._command, *words],
            env=self._environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def proveout(self, *words):
        """What a command prints, in a new container like those of the runs."""
        return self.compose("run", "--rm", "-T", "--no-deps", "run", *words)

    def containers(self, service):
        labels = [f"com.docker.compose.project={self.name}", f"com.docker.compose.service={service}"]
        return engine().containers.list(all=True, filters={"label": labels})

    def query(self, sql):
        (postgres,) = self.containers("postgres")
        code, printed = postgres.exec_run(["psql", "-h", "127.0.0.1", "-U", "proveout", "-Atc", sql])
        assert code == 0, printed
        return [line.split("|") for line in printed.decode().splitlines()]


def printed_lines(container):
    return [json.loads(line) for line in container.logs(stderr=False).decode().split("\n")[:-1]]
