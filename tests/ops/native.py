"""Runs the services of infra/compose.yaml as host processes, with the file's commands, variables
and health checks.

Every service gets its own loopback address in place of its host name, and a directory in place of
its volume. What an image's entry point or ENV would add is spelled out here.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests import programs
from tests.processes import list_grandchildren

INFRA = Path(__file__).parents[2] / "infra"
INHERITED_PREFIXES = ("PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "OMP_", "AWS_EC2", "DO_NOT")


def load_compose_config(env_file, *options, file="compose.yaml"):
    command = [
        programs.require_ops_tool("docker-compose"),
        "--env-file",
        env_file,
        "-f",
        INFRA / file,
    ]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path(env_file).parent)}
    command += [*options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=environment, stderr=subprocess.PIPE))


class NativeStack:
    def __init__(self, **env_file_variables):
        self.directory = Path(tempfile.mkdtemp())
        self.directory.chmod(0o711)
        (self.directory / "empty").mkdir(mode=0o755)
        subnet = f"127.{os.getpid() % 250 + 1}.7"
        self.public_host = f"{subnet}.200"
        generate = [sys.executable, "-m", "infra.new_secrets", "--directory", self.directory]
        subprocess.run([*generate, "--host", self.public_host], check=True)
        with (self.directory / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in env_file_variables.items())
        self.services = load_compose_config(self.directory / ".env")["services"]
        self.replicas = {}
        self.addresses = {name: f"{subnet}.{n}" for n, name in enumerate(self.services, 1)}
        self.addresses["proxy"] = self.public_host
        self.ca_file = self.directory / "proxy.home/caddy/pki/authorities/local/root.crt"
        # Label Studio skips a port that is in use on 127.0.0.1, whatever address it binds.
        (self._label_studio_port,) = programs.find_free_ports(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.replicas)):
            if name == "postgres":  # SIGKILL would leak its shared memory
                self.replicas[name][0].send_signal(signal.SIGINT)
                self.replicas[name][0].wait()
            self.kill_service(name)
        if not os.environ.get("KEEP_LOGS"):
            shutil.rmtree(self.directory)

    def start_all_services(self):
        """Start a service once those in its `depends_on` are healthy or have completed."""
        pending = dict(self.services)
        ready = set()

        def start_unblocked_services():
            for name, service in list(pending.items()):
                if {*service.get("depends_on", ())} <= ready:
                    self.start_service(name)
                    del pending[name]
            ready.update(name for name in self.replicas.keys() - ready if self.is_ready(name))
            return ready == self.services.keys()

        programs.wait_until(start_unblocked_services, 600)

    def start_service(self, name, command=None):
        """Start one more replica. `command` replaces that of the compose file."""
        command = [
            self._localise_value(name, part) for part in command or self.services[name]["command"]
        ]
        user = None
        if name == "postgres":
            command, user = self._prepare_postgres(command)
        elif name == "minio":
            command = ["minio", *command, "--certs-dir", str(self.directory / "certs")]
        elif name == "proxy":
            caddyfile = self.directory / "Caddyfile"
            caddyfile.write_text(self._localise_value(name, (INFRA / "Caddyfile").read_text()))
            command[-1] = str(caddyfile)
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                **self.build_process_arguments(name, command),
                cwd=self.directory / "empty",
                user=user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.replicas.setdefault(name, []).append(process)
        return process

    def restart_service(self, name):
        """Do what `restart: unless-stopped` does."""
        self.start_service(name)
        programs.wait_until(lambda: self.is_ready(name))

    def run_command(self, name, command):
        """Do what `docker compose exec` does."""
        arguments = self.build_process_arguments(name, command)
        return subprocess.run(**arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def build_process_arguments(self, name, command):
        """Return `args` and `env` of a subprocess that runs `command` as the service `name`."""
        finders = {
            "python": lambda: sys.executable,
            "minio": programs.require_minio,
            "curl": lambda: shutil.which("curl"),
        }
        executable = finders.get(command[0], lambda: programs.require_ops_tool(command[0]))()
        home = self.directory / f"{name}.home"
        home.mkdir(exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if k.startswith(INHERITED_PREFIXES)}
        environment |= self.get_variables(name)
        environment |= dict.fromkeys(("HOME", "XDG_DATA_HOME", "INTERP_HOME"), str(home))
        environment["INTERP_LABEL_STUDIO_BIN"] = programs.require_label_studio()
        if "INTERP_ALIVE_FILE" in environment:
            environment["INTERP_ALIVE_FILE"] = f"{home}.alive"
        return {"args": [executable, *command[1:]], "env": environment}

    def get_variables(self, name):
        """Return the service's `environment` in the compose file, with loopback addresses."""
        variables = self.services[name].get("environment", {})
        return {key: self._localise_value(name, value) for key, value in variables.items()}

    def configure_client(self, monkeypatch):
        """Give this process the settings of the cpu worker."""
        for name, value in self.get_variables("cpu-worker").items():
            if name != "INTERP_ALIVE_FILE":
                monkeypatch.setenv(name, value)

    def is_ready(self, name):
        service = self.services[name]
        exit_code = self.replicas[name][-1].poll()
        if "healthcheck" not in service:
            assert exit_code in (None, 0), self.read_log(name)
            return exit_code == 0
        assert exit_code is None, self.read_log(name)
        command = [self._localise_value(name, part) for part in service["healthcheck"]["test"][1:]]
        if command[0] == "nc":  # the proxy's image has it, but this machine may not
            command = ["python", "-c", f"import socket; socket.create_connection({command[-2:]})"]
        return self.run_command(name, command).returncode == 0

    def list_processes(self, name):
        """Return the service's live replicas and all their descendants."""
        live = [replica for replica in self.replicas.get(name, ()) if replica.poll() is None]
        roots = [psutil.Process(replica.pid) for replica in live]
        return [process for root in roots for process in (root, *root.children(recursive=True))]

    def list_flow_processes(self, name):
        """Return a worker's grandchildren: its children are the fork server and a tracker."""
        workers = [psutil.Process(replica.pid) for replica in self.replicas[name]]
        return [process for worker in workers for process in list_grandchildren(worker)]

    def send_signal(self, name, signal_number):
        for process in self.list_processes(name):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)

    def kill_service(self, name):
        """Kill every replica with its descendants, and return the replica count."""
        self.send_signal(name, signal.SIGKILL)
        replicas = self.replicas.pop(name, [])
        for replica in replicas:
            replica.wait()
        return len(replicas)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def execute_sql(self, statement):
        password = self.get_variables("postgres")["POSTGRES_PASSWORD"]
        command = [
            programs.require_ops_tool("psql"),
            "-h",
            self.addresses["postgres"],
            "-U",
            "postgres",
        ]
        subprocess.run([*command, "-c", statement], env={"PGPASSWORD": password}, check=True)

    def _localise_value(self, name, text):
        """Replace compose's host names, bind addresses, volume paths and Label Studio's port."""
        if text == "/data":
            return str(self.directory / name)
        if text == "postgres" != name:
            return self.addresses[text]
        for host_name, address in self.addresses.items():
            text = re.sub(rf"(?<![\w.-]){host_name}(?=:\d)", address, text)
        text = re.sub(r"0\.0\.0\.0|127\.0\.0\.1", self.addresses[name], text)
        return re.sub(r"\b8080$|(?<=:)8080\b", str(self._label_studio_port), text)

    def _prepare_postgres(self, command):
        data = self.directory / "postgres"
        user = "nobody" if os.getuid() == 0 else None  # Postgres refuses to run as root
        if not data.exists():
            data.mkdir()
            (data / "password").write_text(self.get_variables("postgres")["POSTGRES_PASSWORD"])
            for path in (data, data / "password") if user else ():
                shutil.chown(path, user)
            options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
            initdb = [
                programs.require_ops_tool("initdb"),
                "-D",
                data / "db",
                "--pwfile",
                data / "password",
            ]
            subprocess.run(
                [*initdb, *options], user=user, cwd=data, check=True, capture_output=True
            )
        return [*command, "-D", str(data / "db"), "-h", self.addresses["postgres"], "-k", ""], user
