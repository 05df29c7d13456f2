"""`top`, in a real terminal."""

import re
import shlex
import signal
import subprocess

import pytest

from collector.model import Finding
from collector.storage import capture
from support.outside import eventually, output_of, require
from support.product import COMMAND


class Terminal:
    def __init__(self, socket):
        self._tmux = (require("tmux"), "-u", "-f", "/dev/null", "-S", socket)
        self._is_open = False

    def start(self, *arguments):
        command = shlex.join(map(str, (COMMAND, "top", "--interval=200ms", *arguments)))
        script = f"{command}; echo status $?; stty -a; cat"
        opening = ("respawn-pane", "-k") if self._is_open else ("new-session", "-d", "-x80", "-y24")
        output_of(*self._tmux, *opening, "sh", "-c", script)
        self._is_open = True

    def press(self, *keys):
        output_of(*self._tmux, "send-keys", *keys)

    def resize(self, width, height):
        output_of(*self._tmux, "resize-window", "-x", str(width), "-y", str(height))

    def screen(self):
        return output_of(*self._tmux, "capture-pane", "-p")

    def shows(self, pattern):
        try:
            return eventually(lambda: re.search(pattern, self.screen()))
        except AssertionError:
            pytest.fail(f"{pattern} is not in:\n{self.screen()}")

    def close(self):
        subprocess.run([*self._tmux, "kill-session"], capture_output=True)


@pytest.fixture
def terminal(tmp_path_factory):
    opened = Terminal(tmp_path_factory.mktemp("tmux") / "socket")
    yield opened
    opened.close()


def test_top_follows_growth_sorts_searches_and_outlives_its_daemon(
    terminal, start_daemon, start_target, build
):
    daemon = start_daemon()
    terminal.start()
    terminal.shows("No process is seen")
    target = start_target(
        build("commands/releases.c", "-DRELEASE=1", name="app1"), "3", malloc=True
    )
    target.reached()
    terminal.shows(rf"{target.process.pid} +app1 +up ")
    terminal.shows(r"Live ▼ +Growth.*\n +5\.9 KiB +0 B +1 +get < cache < main")
    terminal.shows(r"\n cache  \S*releases\.c:\d+")
    target.proceed()
    terminal.press("g")
    terminal.shows(r"Growth ▼.*\n +1000 B +\+1000 B +10 +get < handle < main")
    terminal.shows(r"\n handle  \S*releases\.c:\d+")
    terminal.press("z")
    terminal.shows(r"Growth ▼.*\n +5\.9 KiB +0 B")
    terminal.press("/", "STRDUP", "Enter")
    terminal.shows(r"1 site with 'STRDUP'.*\n.*\n +10 B .* settings < main")
    terminal.press("Enter")
    terminal.shows(r"(?s)\A(?!.*Live).*Esc goes back.*\n settings ")
    terminal.press("Escape")
    terminal.shows("Enter enlarges it")

    daemon.stop()
    assert "settings < main" in terminal.shows(r"(?s)STALE since .*no daemon.*")[0]
    daemon = start_daemon()
    terminal.shows(re.escape(daemon.url))
    terminal.press("q")
    terminal.shows(r"(?s)status 0.* icanon ")


def test_top_counts_growth_anew_after_a_gap_and_names_what_it_could_select(
    terminal, start_daemon, start_target, build
):
    daemon = start_daemon()
    program = build("commands/releases.c", "-DRELEASE=1", name="app1")
    other = build("commands/releases.c", "-DRELEASE=1", name="other")
    start_target(other, "3", malloc=True).reached()
    terminal.start("--program=app1")
    terminal.shows("no program is named app1; there are: other")
    target = start_target(program, "3", malloc=True)
    target.reached()
    terminal.shows(r"5\.9 KiB +0 B")
    terminal.press("Tab", "Enter")
    terminal.shows("Esc goes back")
    terminal.press("Escape")
    daemon.process.kill()
    terminal.shows("STALE")
    daemon = start_daemon()
    terminal.shows(r"(?s)INCOMPLETE.* 0 sites")
    target.proceed()
    terminal.shows(r"1000 B +\+1000 B +10 +get < handle < main")
    daemon.stop()


def test_top_shows_a_capture_and_its_hostile_names_as_text(terminal, product, scenarios):
    script = (
        f"ITT_COLLECTOR_PROGRAM='[/]a\x1b[2J[b]' {scenarios} names '[red]x[/b]\x1b]0;t\a' '[@c]'; "
        f"ITT_COLLECTOR_PROGRAM=later ITT_COLLECTOR_SAMPLE_BYTES=1 {scenarios} names pool"
    )
    outcome = product.run("sh", "-c", script, flags=["--no-malloc"], input="")
    terminal.start(outcome.capture)
    terminal.shows(r"(?s)later +ended.*are estimates.*\n +~10 B ")
    terminal.resize(130, 30)
    terminal.press("n", "/", "red", "Enter")
    terminal.shows(re.escape(r"[/]a\x1b[2J[b]: 1 site with 'red'"))
    terminal.shows(re.escape(r"domain [red]x[/b]\x1b]0;t\x07"))
    terminal.shows("At peak +Blocks")
    terminal.press("C-c")
    terminal.shows("status 0")


def test_top_sorts_a_capture(terminal, product, build):
    terminal.start(product.run(build("commands/releases.c", "-DRELEASE=1", name="app1")).capture)
    most_bytes, most_blocks = "get < cache < main", "get < handle < main"
    terminal.shows(f"Live ▼.*\n.* {most_bytes}")
    for key, heading, first in (
        ("a", "Allocs", most_blocks),
        ("p", "At peak", most_bytes),
        ("s", "Blocks", most_blocks),
    ):
        terminal.press(key)
        terminal.shows(f"{heading} ▼.*\n.* {first}")


def test_top_opens_on_the_program_that_has_a_suspect(terminal, product, mallocs, tmp_path):
    report = capture.load(str(product.run(mallocs, "leak_once").capture))
    running = report.processes[0]._replace(ended_at=None, exited=None)
    finding = Finding(running.sites[0].slot, "survivors", 1, 10, 10)
    processes = (
        running._replace(id="1-0", program="healthy", findings=()),
        running._replace(id="2-0", program="leaking", findings=(finding,)),
    )
    (saved := tmp_path / "two").write_bytes(capture.encode(report._replace(processes=processes)))
    terminal.start(saved)
    terminal.shows(r"(?s)healthy .*leaking .*has a suspect.*leaking: \d+ site")


def test_top_says_that_its_process_has_gone(terminal, start_daemon, start_target, build):
    daemon = start_daemon()
    target = start_target(build("commands/service.cc", *build.itt), "small", malloc=True)
    target.finish()
    terminal.start()
    terminal.shows("service +ended")
    daemon.stop()
    daemon = start_daemon()
    terminal.shows(rf"The process {target.process.pid}-\w+ has gone")
    daemon.stop()


def test_top_without_a_terminal_or_a_daemon_says_so(terminal, product):
    done = product("top")
    assert (done.returncode, "needs a terminal" in done.stderr) == (2, True)
    terminal.start()
    terminal.shows(r"(?s)^itt-collector: no daemon serves.*status 1")


def test_top_opens_on_a_programs_total_and_marks_a_stalled_daemon(
    terminal, daemon, start_target, build
):
    target = start_target(build("commands/service.cc", *build.itt), "workers", malloc=True)
    assert [target.reached() for _ in range(4)] == ["ready"] * 4
    terminal.start()
    terminal.shows(r"all \d +service .*\n *! \d+ +service .*holds more")
    terminal.shows(r"3\.9 MiB .* 400 +fill_cache")
    terminal.press("n")
    terminal.shows(r"1000\.0 KiB .* 100 +fill_cache")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        terminal.shows("STALE since .* does not answer")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    terminal.shows(r"\d running")


def test_top_shows_the_telling_part_of_long_names_and_takes_a_token_in_the_url(
    terminal, start_daemon, start_target, build, tmp_path
):
    (tmp_path / "token").write_text(token := "0123456789abcdef0123456789abcdef")
    (tmp_path / "token").chmod(0o600)
    daemon = start_daemon(f"--token-file={tmp_path / 'token'}")
    start_target(build("commands/service.cc", *build.itt), "wordy", malloc=True).reached()
    terminal.start(daemon.url.replace("://", f"://any:{token}@"))
    terminal.shows(r"descend")
    terminal.press("/", "Table::grow", "Enter")
    screen = terminal.shows(r"(?s).*2 sites.*::Table<int>::grow.*\n.*::Table<char>::grow.*")[0]
    assert "a_company_with_a_long_name::and_its_storage_engine::Table<int>::grow()" in screen
    assert (daemon.url in screen, token[:8] in screen) == (True, False)
    terminal.start(daemon.url)
    terminal.shows(r"(?s)wants its token.*status 1")
    daemon.stop()


def test_top_starts_with_what_grew_and_counts_a_mappings_resident_bytes(
    terminal, daemon, start_target, build
):
    start_target(build("resident/growing.c"), "touching", "50", malloc=True).reached()
    terminal.start("--since=1h")
    terminal.shows(r"\A.*running.*\n .* in mappings made by\s+make_arena")
    terminal.shows(r"Resident: own mappings [12]\d\.\d MiB")
    terminal.shows(r"\n +[12]\d\.\d MiB .* make_arena")
    terminal.shows(r"512\.0 MiB mapped")
