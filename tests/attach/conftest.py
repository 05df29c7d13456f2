"""Programs without an agent, and a quick way to attach to them many times."""

import subprocess

import pytest

from collector.commands.attach.attachment import Attachment
from support.product import Target


@pytest.fixture
def running(build):
    return build("attach/running.c", "-lm")


@pytest.fixture
def start(spawn):
    """Starts a program without the agent, and waits until it says that it has started."""

    def started(*command, **options):
        target = Target(spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        assert target.reached() == "started"
        return target

    return started


@pytest.fixture
def attach(namespace):
    """Attaches as the command does, but without the time that it takes to start an interpreter."""

    def attached(pid, sample_bytes):
        variables = {"ITT_COLLECTOR_NAMESPACE": namespace}
        Attachment(pid).attach(variables | {"ITT_COLLECTOR_SAMPLE_BYTES": str(sample_bytes)})

    return attached


@pytest.fixture
def cycle(attach):
    """Attaches, and detaches again."""

    def once(pid, sample_bytes=4096):
        attach(pid, sample_bytes)
        attached = Attachment(pid)
        assert attached.variables()
        attached.detach()
        assert attached.variables() is None

    return once
