"""A real one-node Slurm on loopback, with accounting off, run from a temporary folder."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

DAEMON_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin"
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scontrol")
SETTINGS = ("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_")

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
MaxArraySize=500
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=4 RealMemory=64000 Features=fast
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES State=UP PriorityTier=2 PreemptMode=OFF
PartitionName=requeue Nodes=ALL PreemptMode=REQUEUE
PartitionName=requeue_grace Nodes=ALL PreemptMode=REQUEUE GraceTime=60
PartitionName=cancel Nodes=ALL PreemptMode=CANCEL
PartitionName=cancel_grace Nodes=ALL PreemptMode=CANCEL GraceTime=60
PartitionName=closed Nodes=ALL State=DOWN
"""


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail(f"still waiting after {seconds} s")
        time.sleep(0.2)


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queued():
    return slurm("squeue", "--noheader", "--array", "--format=%i").split()


def cancel_everything():
    """Only ever reaches the cluster that SLURM_CONF names, which is the temporary one."""
    slurm("scancel", "--user=root")
    wait_until(lambda: not queued())


@contextmanager
def running_cluster():
    missing = [name for name in PROGRAMS if not shutil.which(name, path=DAEMON_PATH)]
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if missing or os.geteuid() != 0:
        give_up("needs root and the packages slurmctld, slurmd, slurm-client and munge")
    address = socket.gethostbyname(socket.gethostname())  # where Slurm's daemons listen
    if not address.startswith("127."):
        give_up("needs a host name that /etc/hosts maps to loopback")
    with ExitStack() as stack:
        # Not pytest's folder: the path of a socket must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith(SETTINGS)]:
            environment.delenv(name)
        environment.setenv("SLURM_CONF", str(_configure(folder, address)))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge = folder / "munge.socket"
        stack.enter_context(_daemon("munged", "-F", "--force", f"--socket={munge}", *files))
        wait_until(munge.exists, 30)
        stack.enter_context(_daemon("slurmctld", "-D"))
        stack.enter_context(_daemon("slurmd", "-D"))
        wait_until(lambda: "idle" in subprocess.getoutput("sinfo --noheader --format=%t"), 60)
        stack.callback(cancel_everything)
        yield


def _configure(folder, address):
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    with (
        socket.create_server((address, 0)) as controller,
        socket.create_server((address, 0)) as node,
    ):
        ports = {"controller_port": controller.getsockname()[1], "node_port": node.getsockname()[1]}
    host = socket.gethostname().split(".")[0]
    text = CONFIGURATION.format(host=host, address=address, folder=folder, **ports)
    (folder / "slurm.conf").write_text(text)
    return folder / "slurm.conf"


@contextmanager
def _daemon(name, *options):
    """Its output is pytest's to capture, and to show if the cluster does not start."""
    with subprocess.Popen([shutil.which(name, path=DAEMON_PATH), *options]) as process:
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
