"""`host` through a real sshd. Only nvidia-smi and condor_status are stand-ins."""

import contextlib
import csv
import getpass
import json
import os
import signal
import socket
import subprocess

import pytest

from kubectl_gputop.hosts.processes import SCRIPT
from lab.processes import free_port, wait_for
from lab.smi import Card, as_xml, install
from lab.sshd import Sshd
from lab.tools import system_program
from tests.running import Gputop
from tests.support import pick


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Sshd(tmp_path_factory.mktemp("ssh"), stack)


@pytest.fixture
def gputop():
    return Gputop()


def test_this_machine(gputop, tmp_path):
    path = f"{install(tmp_path / 'bin', as_xml([Card()]), then='exit 14')}:/usr/bin:/bin"
    (device,) = gputop.json("host", PATH=path).items
    assert pick(device, "node", "dutyCyclePercent", "pciBusId") == (socket.gethostname(), 87, "0000:1A:00.0")
    assert "cannot run nvidia-smi" in gputop("host", PATH=tmp_path, code=3).out


def test_every_host_keeps_its_row_whatever_is_wrong_with_it(sshd, gputop):
    install(sshd.host("good"), as_xml([Card(0), Card(1)]))
    install(sshd.host("behind", "ProxyJump jump"), as_xml([Card(duty=5)]))
    install(sshd.host("driver"), "Failed to initialize NVML: Driver/library version mismatch\n", then="exit 18")
    install(sshd.host("hangs"), "", then="sleep 20")
    install(sshd.host("bare"), "", then="exit 127")
    sshd.host("down", f"Port {free_port()}")
    sshd.host("locked", "PubkeyAuthentication no")
    hosts = f"{getpass.getuser()}@good behind driver hangs bare down locked"
    result = gputop.json(f"host {hosts} --request-timeout 8s --ssh-config", sshd.config, code=3)
    assert [pick(device, "node", "dutyCyclePercent") for device in result.items[:3]] == [
        ("good", 87),
        ("good", 87),
        ("behind", 5),
    ]
    causes = ["version mismatch", "no answer in 8s", "not installed", "Connection refused", "Permission denied"]
    assert [cause in device["error"] for cause, device in zip(causes, result.items[3:], strict=True)] == [True] * 5
    assert result.json["complete"] is False


def test_refresh_reuses_its_connection_and_records_until_stopped(sshd, gputop, tmp_path):
    install(sshd.host("steady"), as_xml([Card()]))
    before, log = sshd.logins(), tmp_path / "gpus.csv"
    with gputop.live("host steady --ssh-config", sshd.config, "--log", log) as frames:
        wait_for(lambda: len(log.read_text().splitlines()) > 4, "four samples")
        disconnects = sshd.log.read_text().count("Disconnected from user")
        os.kill(frames.process.pid, signal.SIGINT)
        frames.process.join(30)
        assert frames.process.exitcode == 0
    assert sshd.logins() == before + 1
    assert {pick(row, "node", "dutyCyclePercent") for row in csv.DictReader(log.open())} == {("steady", "87")}
    wait_for(lambda: sshd.log.read_text().count("Disconnected from user") > disconnects, "the connection's end")


def test_ranks_of_a_real_mpiexec_and_nothing_else_leave_the_host(sshd, gputop, tmp_path, cleanup):
    secrets = {"API_KEY": "hunter2", "NOTES": "first\nRANK=hunter2", "MY_RANK": "hunter2"}
    command = [
        system_program("mpiexec"),
        "-launcher",
        "fork",
        "-hosts",
        "127.0.0.1",
        "-n",
        "2",
        "sh",
        "-c",
        "echo $$ $PMI_RANK; exec sleep 60",
    ]
    job = subprocess.Popen(command, env=os.environ | secrets, stdout=subprocess.PIPE, text=True)
    cleanup.callback(job.terminate)
    ranks = dict(map(int, job.stdout.readline().split()) for _ in range(2))
    folder = install(sshd.host("mpi"), as_xml([Card(rank, pids=[pid]) for pid, rank in ranks.items()]))

    devices = gputop.json("host mpi --processes --ssh-config", sshd.config).items
    found = {
        process["pid"]: pick(process, "rank", "worldSize", "user")
        for device in devices
        for process in device["processes"]
    }
    assert found == {pid: (rank, 2, getpass.getuser()) for pid, rank in ranks.items()}
    sent = subprocess.run(["sh"], input=SCRIPT, env={"PATH": f"{folder}:/usr/bin:/bin"}, capture_output=True, text=True)
    assert "PMI_SIZE=2" in sent.stdout and "hunter2" not in sent.stdout + sent.stderr


def test_a_condor_pool_over_ssh(sshd, gputop):
    ad = {"Machine": "m1", "DetectedGPUs": "CUDA0", "CUDA0DevicePciBusId": "0000:3b:00.0"}
    install(sshd.host("submit"), json.dumps([ad]), name="condor_status")
    assert gputop("host submit --condor -o pci-map --ssh-config", sshd.config).json == {"m1": {"CUDA0": "0000:3B:00.0"}}


@pytest.mark.parametrize("name", ["-oProxyCommand=touch x", "a b", "a;b", "$(id)", "user@-F"])
def test_a_host_name_cannot_be_anything_else(gputop, name):
    assert "not a host name" in gputop("host --", name, PATH="", code=2).err
