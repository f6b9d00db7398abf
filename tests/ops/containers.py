"""Builds the project's images, and runs the compose file's services in containers of them.

The containers share the host's network. Postgres, MinIO and Caddy stay host processes.
"""

import os
import subprocess

from tests.ops.native import NativeStack


class Buildah:
    """With chroot isolation, which needs no daemon and no OCI runtime."""

    build_command = ("buildah", "build", "--layers", "--isolation=chroot")
    remove_command = ("buildah", "rm")

    def create_container(self, container, image):
        subprocess.run(["buildah", "from", "--pull-never", "--name", container, image], check=True)

    def build_exec_command(self, container, options):
        return ["buildah", "run", "--isolation=chroot", *options, container, "--"]


class Docker:
    build_command = ("docker", "build")
    remove_command = ("docker", "rm", "--force")

    def create_container(self, container, image):
        options = ["--detach", "--init", "--network=host", "--cap-drop=ALL", "--name", container]
        subprocess.run(["docker", "run", *options, image, "sleep", "infinity"], check=True)

    def build_exec_command(self, container, options):
        return ["docker", "exec", *options, container]


ENGINES = {"buildah": Buildah, "docker": Docker}


class ContainerStack(NativeStack):
    def __init__(self, engine, **env_file_variables):
        # A tag of its own, so that the images of a deployment on this host are not replaced.
        super().__init__(INTERP_VERSION="test", **env_file_variables)
        self._engine = engine
        self.containers = {}

    def __exit__(self, *_):
        try:
            super().__exit__()
        finally:
            for container in self.containers.values():
                subprocess.run([*self._engine.remove_command, container], check=True)

    def create_containers(self):
        """Build the images that the compose file builds, and create their services' containers."""
        builds = {s["image"]: s["build"] for s in self.services.values() if "build" in s}
        for image, build in builds.items():
            options = ["--file", build["dockerfile"], "--target", build["target"], "--tag", image]
            options += [
                f"--build-arg={key}={value}" for key, value in build.get("args", {}).items()
            ]
            command = [*self._engine.build_command, *options, "."]
            subprocess.run(command, cwd=build["context"], check=True)
        for name, service in self.services.items():
            if service["image"] in builds:
                container = f"interp-test-{os.getpid()}-{name}"
                self._engine.create_container(container, service["image"])
                self.containers[name] = container

    def build_process_arguments(self, name, command):
        if name not in self.containers:
            return super().build_process_arguments(name, command)
        variables = self.get_variables(name)
        variables |= {
            key: os.environ[key] for key in ("OMP_NUM_THREADS", "AWS_EC2_METADATA_DISABLED")
        }
        options = [f"--env={key}={value}" for key, value in variables.items()]
        return {
            "args": [*self._engine.build_exec_command(self.containers[name], options), *command]
        }
