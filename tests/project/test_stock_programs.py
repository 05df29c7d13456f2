"""`check` beside valgrind and LeakSanitizer, on programs that nobody here wrote.

Each must give the same verdict, or be listed with the cause of the difference. An ordinary run
tries a few programs once. With --stress, all of them are tried, and `check` runs 50 times.
"""

import os
import re
import shlex
import subprocess

import pytest

from support.checking import INCONCLUSIVE, run_check
from support.outside import require, require_library

# Each runs in a folder that has `words`, a small text, and `small.c`.
IN_C = [
    "sort words",
    "ls -l /usr",
    "grep -c a words",
    "sed -E s/(a|b)+/x/ words",
    "gawk {n[$1]++} words",
    "find /usr/include/linux -name a*.h",
    "diff words words",
    "tar -cf out.tar words",
    "gzip -kf words",
    "xz -kf -T2 words",
    "du -s /usr/include/linux",
    "date -d yesterday",
    "expr 6 * 7",
    "tr a-z A-Z",
    "iconv -f UTF-8 -t UTF-16 words",
    "getent passwd root",
    "git hash-object words",
    "sqlite3 :memory: select(1)",
    "openssl sha256 words",
    "jq -n [range(9)]",
    "perl -e print(1)",
    "bash -c a=(1);echo",
    "make -v",
    "readelf -h /usr/bin/true",
    "objdump -d /usr/bin/true",
    "/usr/bin/python3 -S -c pass",
]
IN_CXX = [
    "gcc -### small.c",
    "ccache --version",
    "troff words",
    "ld.gold --version",
    "gcov --version",
    "apt-config dump",
    "llvm-nm-15 -D /usr/bin/true",
    "node -e 1",
]
IN_RUST = ["rg a words", "fdfind ^a /usr/include/linux", "hexyl words"]
QUICK = ("sort", "sed", "git", "troff", "hexyl")

# The peers whose verdict differs from ours, each with the cause.
EXPLAINED = {
    (
        "fdfind",
        "valgrind",
    ): "LeakSanitizer too finds a pointer in a frame that is live at exit()",
}


def name_of(line):
    return os.path.basename(line.split()[0])


def command_of(line):
    program, *arguments = line.split()
    return [require(program), *arguments]


def errors_of(command, folder, variables=None):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    done = subprocess.run(command, cwd=folder, env=os.environ | (variables or {}), **options)
    return done.stderr.decode(errors="replace")


def lost_by_valgrind(command, folder):
    """Its "possibly lost" blocks are reached by a pointer to their inside, which counts for us."""
    log = errors_of(
        [require("valgrind"), "--undef-value-errors=no", "--leak-check=summary", *command], folder
    )
    assert "HEAP SUMMARY" in log, log
    amounts = re.findall(r"(?:definitely|indirectly) lost: ([\d,]+)", log)
    return sum(int(amount.replace(",", "")) for amount in amounts)


def lost_by_leaksanitizer(command, folder):
    """None if it did not get to look. It logs to a file, because many programs close stderr."""
    log = folder / f"lsan-{os.urandom(4).hex()}"
    options = f"log_path={log}:log_threads=1"
    # When it is preloaded it starts only at the first malloc, and crashes if signal() comes before
    # that. libstdc++ allocates in its constructor.
    preloads = f"{require_library('liblsan.so')}:{require_library('libstdc++.so')}"
    errors_of(command, folder, {"LD_PRELOAD": preloads, "LSAN_OPTIONS": options})
    text = "".join(path.read_text() for path in folder.glob(f"{log.name}.*"))
    lost = sum(map(int, re.findall(r"SUMMARY: \w+: (\d+) byte", text)))
    return lost if "Processing thread" in text else None


def lost_by_check(commands, folder):
    steps = (f"ITT_COLLECTOR_PROGRAM={name} {shlex.join(each)}" for name, each in commands.items())
    script = "".join(f"{step} >/dev/null 2>&1; " for step in steps) + "true"
    done = run_check(folder, *(f"--program={name}" for name in commands), "--", "sh", "-c", script)
    assert done.status != INCONCLUSIVE, done.log
    assert "There may be more" not in done.log, done.log
    return {name: done.by_program.get(name, 0) for name in commands}


@pytest.mark.timeout(1800)
def test_verdicts_agree_with_the_peers_and_never_vary(tmp_path, scaled):
    lines = scaled(
        [line for line in IN_C + IN_CXX + IN_RUST if name_of(line) in QUICK],
        IN_C + IN_CXX + IN_RUST,
    )
    commands = {name_of(line): command_of(line) for line in lines}
    (tmp_path / "words").write_text("pear\napple\nbanana\n" * 20)
    (tmp_path / "small.c").write_text("int main(void) {}\n")

    first = lost_by_check(commands, tmp_path)
    differing = set()
    for name, command in commands.items():
        peers = {
            "valgrind": lost_by_valgrind(command, tmp_path),
            "lsan": lost_by_leaksanitizer(command, tmp_path),
        }
        print(f"{name:<12} check {first[name]:>7}", *(f"{p} {n!s:>7}" for p, n in peers.items()))
        differing |= {
            (name, peer)
            for peer, lost in peers.items()
            if lost is None or bool(lost) != bool(first[name])
        }
    assert differing == {key for key in EXPLAINED if key[0] in commands}

    leaking = {name for name, lost in first.items() if lost}
    assert set() < leaking < set(commands)
    for _ in range(scaled(1, 49)):
        assert {name for name, lost in lost_by_check(commands, tmp_path).items() if lost} == leaking
