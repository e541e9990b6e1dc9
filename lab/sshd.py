"""A real sshd on loopback. Each host name in its client config gets a folder of programs of its own."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

from lab.processes import Server, free_port
from lab.tools import system_program


class Sshd:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder, self.port = folder, free_port()
        self.config, self.log = folder / "ssh_config", folder / "sshd.log"
        for key in ("host", "user"):
            subprocess.run([system_program("ssh-keygen"), "-qN", "", "-t", "ed25519", "-f", folder / key], check=True)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "user.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "PermitUserRC": "no",
            "MaxStartups": "200",
            "AcceptEnv": "LAB_HOST",
            "PermitOpen": f"127.0.0.1:{self.port}",
            "SetEnv": f"HOME={folder}",
            "ForceCommand": f'PATH="{folder}/$LAB_HOST:/usr/bin:/bin" exec sh -c "$SSH_ORIGINAL_COMMAND"',
        }
        (folder / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        (folder / "known_hosts").write_text(f"lab {(folder / 'host.pub').read_text()}")
        self._hosts = ""
        self.host("jump")
        command = [system_program("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
        stack.callback(
            Server(command, self.log, lambda: not socket.create_connection(("127.0.0.1", self.port)).close()).stop
        )

    def host(self, name: str, *settings: str) -> Path:
        """Adds a host, and gives the folder that heads its PATH."""
        self._hosts += f"Host {name}\n" + "".join(f"  {line}\n" for line in (*settings, f"SetEnv LAB_HOST={name}"))
        self.config.write_text(
            f"{self._hosts}Host *\n  HostName 127.0.0.1\n  Port {self.port}\n  HostKeyAlias lab\n  IdentitiesOnly yes\n"
            f"  IdentityFile {self.folder}/user\n  UserKnownHostsFile {self.folder}/known_hosts\n"
            "  KexAlgorithms curve25519-sha256\n"
        )
        return self.folder / name

    def logins(self) -> int:
        return self.log.read_text().count("Accepted publickey")
