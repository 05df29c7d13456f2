"""A terminal shows the user's own frames first, and keeps each function's own name."""

import re
import sys

import pytest

from collector.analysis import origins
from collector.analysis.callers import charged_frame
from collector.analysis.origins import Origin
from collector.analysis.stacks import Frame, Stacks, mark_of
from collector.base.text import columns
from collector.storage import capture
from collector.views.frames import wide_stack_lines
from collector.views.shortening import fit_function, fit_site_name
from collector.views.text.lines import WIDTH, narrow_stack_lines
from support.builder import PROGRAMS
from support.outside import eventually, output_of, require, require_library

SITE_PACKAGES = "/srv/venv/lib/python3.11/site-packages"


def stacks_in(text):
    """Each stack of a text report, as a list of lines with single blanks."""
    blocks = re.findall(r"(?:^ {6}(?:\S|  via).*\n)+", text, re.MULTILINE)
    return [[" ".join(line.split()) for line in block.splitlines()] for block in blocks]


def site_labels(daemon):
    return {dict(labels).get("site") for _, labels in daemon.metrics()}


@pytest.mark.parametrize(
    "flags",
    [("-g",), ("-g", "-Csymbol-mangling-version=v0"), ("-Csymbol-mangling-version=v0",)],
    ids=["default", "v0", "v0 without lines"],
)
def test_a_lost_rust_string_is_shown_at_the_programs_line(product, tmp_path, flags):
    output_of(require("rustc"), *flags, PROGRAMS / "stacks/lost_strings.rs", "-o", tmp_path / "app")
    outcome = product.run(tmp_path / "app")
    (process,) = capture.load(str(outcome.capture)).processes
    names = set(map(Stacks(process).site_name, process.sites.values("stack")))
    assert "lost_strings::remember < lost_strings::main" in names
    string, order, *_ = stacks_in(outcome.stderr)
    lines = ("lost_strings.rs:10", "lost_strings.rs:14") if "-g" in flags else ("app", "app")
    assert string[:2] == [f"lost_strings::remember {lines[0]}", f"lost_strings::main {lines[1]}"]
    assert re.fullmatch(r"via .*::to_string \S+", *string[2:])
    assert re.match(r"<lost_strings::Order as core::clone::Clone>::clone|Order::clone", order[0])


SERVICE = """\
import json, sys
import framework

KEPT = []


def audit():
    KEPT.append(framework.descend(30, lambda: json.loads(ROWS)))


ROWS = json.dumps([[n] * 3 for n in range(1000, 9000)])
framework.descend(5, audit)
print("ready", flush=True)
sys.stdin.read()
"""
FRAMEWORK = """\
def descend(depth, then):
    return descend(depth - 1, then) if depth else then()
"""


def test_python_is_shown_and_named_by_the_users_files(product, daemon, start_target, tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "framework.py").write_text(FRAMEWORK)
    (tmp_path / "service.py").write_text(SERVICE)
    variables = {"PYTHONPATH": str(packages)}
    command = sys.executable, "-S", tmp_path / "service.py"
    start_target(*command, malloc=True, sample_bytes=4096, variables=variables).reached()
    stacks = stacks_in(product("report").stdout)
    own = ["<lambda> service.py:8", "audit service.py:8", "<module> service.py:12"]
    assert stacks[0][:3] == own
    assert re.fullmatch(r"via loads json/__init__.py:\d+", *stacks[0][3:])
    # The lists and their numbers come by different ways through the interpreter.
    assert stacks[1] != stacks[0]
    assert stacks_in(product("report", "--by=function").stdout)[0][0].startswith(
        "<lambda> in service.py"
    )
    eventually(lambda: "<lambda> < audit < service.py" in site_labels(daemon))


def test_a_system_library_comes_after_its_caller(build, product, daemon, start_target):
    program = build("stacks/database.c", require_library("libsqlite3.so.0"))
    done = product("check", "--max-unfreed=0", "--", program, input="")
    first, second, called, *deeper = stacks_in(done.stdout + done.stderr)[0]
    assert (first.split()[0], second.split()[0]) == ("open_store", "main")
    assert deeper
    assert all(line.startswith("via ") and "libsqlite3" in line for line in (called, *deeper))
    start_target(program, malloc=True).reached()
    eventually(lambda: "open_store < main" in site_labels(daemon))


def python(function, file):
    return Frame(function, file, 1, None, None, None, "python")


def native(function, path="/srv/app", file=None):
    (home,) = origins.of_modules([path])
    return Frame(function, file, file and 1, path.rpartition("/")[2], None, 16, "native", home)


def generated(function, file=None):
    return Frame(function, file, file and 1, None, None, None, "generated")


@pytest.mark.parametrize(
    ("frame", "origin"),
    [
        (native("core::Engine::start(int)"), Origin.OWN),
        (native("void std::vector<int>::_M_realloc_insert<int>(int&&)"), Origin.STANDARD),
        (native("<[u8]>::to_vec::<alloc::alloc::Global>"), Origin.STANDARD),
        (native("<u8 as <[_]>::to_vec_in::ConvertVec>::to_vec::<app::Pool>"), Origin.STANDARD),
        (native("<alloc::vec::Vec<app::Order>>::push"), Origin.STANDARD),
        (native("<app::Id as alloc::string::ToString>::to_string"), Origin.STANDARD),
        (native("<app::Id as core::fmt::Display>::fmt"), Origin.OWN),
        (native("<alloc::vec::Vec<u8> as app::Store>::put"), Origin.OWN),
        (native("app::main", file="/rustc/90c5/library/alloc/src/macros.rs"), Origin.OWN),
        (native("push<u8>", file="/rustc/90c5/library/alloc/src/vec/mod.rs"), Origin.STANDARD),
        (native("tokio::spawn", file="/h/.cargo/registry/src/x/tokio-1.4/a.rs"), Origin.COMMON),
        (native(None, "/usr/bin/python3.11"), Origin.INTERPRETER),
        (native("list_resize", "/opt/py/lib/libpython3.13t.so.1.0"), Origin.INTERPRETER),
        (native("PyObject_Call", "/usr/local/bin/uwsgi"), Origin.INTERPRETER),
        (native("PyInit_mine", "/srv/mine.so"), Origin.OWN),
        (native("scan", "/usr/lib/python3.11/lib-dynload/_json.so"), Origin.INTERPRETER),
        (native("v8::internal::Zone::Expand(unsigned long)", "/usr/bin/node"), Origin.INTERPRETER),
        (native("inflate", "/lib/x86_64-linux-gnu/libz.so.1"), Origin.COMMON),
        (native("price", "/usr/lib/shop/libprices.so"), Origin.OWN),
        (python("dumps", "/usr/lib64/python3.12/json/__init__.py"), Origin.STANDARD),
        (python("_find_and_load", "<frozen importlib._bootstrap>"), Origin.STANDARD),
        (python("wsgi_app", "/usr/lib/python3/dist-packages/flask/app.py"), Origin.COMMON),
        (python("index", f"{SITE_PACKAGES}/shop/views.py"), Origin.PACKAGE),
        (python("<module>", "/srv/venv/bin/gunicorn"), Origin.COMMON),
        (python("<module>", "/srv/bin/serve.py"), Origin.OWN),
        (generated("Builtin:JSEntry"), Origin.INTERPRETER),
        (generated("alloc", "node:buffer"), Origin.STANDARD),
        (generated("handle", "/srv/node_modules/express/lib/router.js"), Origin.COMMON),
        (generated("void java.util.zip.Inflater.<init>(boolean)"), Origin.STANDARD),
        (generated("java.lang.String shop.Cart.total(int)"), Origin.OWN),
    ],
)
def test_origins(frame, origin):
    assert mark_of(frame).origin == origin


def shown(frames, most):
    return stacks_in("".join(f"{line}\n" for line in narrow_stack_lines(frames, most)))[0]


def test_an_installed_program_is_shown_despite_a_deep_library_in_an_odd_place():
    frames = [
        *(native(f"solve{depth}", "/opt/blas/libblas.so") for depth in range(9)),
        python("dot", f"{SITE_PACKAGES}/numpy/core.py"),
        python("index", f"{SITE_PACKAGES}/shop/views.py"),
        python("wsgi_app", f"{SITE_PACKAGES}/flask/app.py"),
        python("<module>", "/srv/venv/bin/gunicorn"),
    ]
    assert shown(frames, 3) == ["solve0 libblas.so", "solve1 libblas.so", "index views.py:1"]


def test_a_stack_without_the_users_code_shows_the_best_that_it_has():
    interpreter = [native(name, "/usr/bin/python3.11") for name in ("new_arena", "Py_RunMain")]
    start = native("__libc_start_main", "/lib/libc.so.6")
    importing = python("_load", "<frozen runpy>")
    assert shown([interpreter[0], importing, interpreter[1], start], 5) == [
        "_load <frozen runpy>:1"
    ]
    assert shown([*interpreter, start], 5) == [
        "new_arena python3.11",
        "Py_RunMain python3.11",
    ]


def test_a_program_in_a_system_folder_is_shown_as_the_caller_of_its_library():
    program = [native(name, "/usr/bin/shop") for name in ("pool_get", "main")]
    frames = [program[0], native("price", "/usr/lib/shop/prices.so"), program[1]]
    assert shown(frames, 5) == ["price prices.so", "main shop", "via pool_get shop"]


def test_a_comprehension_is_charged_to_its_function():
    frames = [python(name, "/srv/app.py") for name in ("<listcomp>", "audit", "index")]
    assert charged_frame(frames, "function").function == "audit"


def test_a_recursion_leaves_room_for_its_caller():
    lines = list(wide_stack_lines([*[native("walk")] * 50, native("load"), native("main")], 4))
    assert [line.split()[0] for line in lines] == ["walk", "walk", "load", "main", "(48"]


@pytest.mark.parametrize(
    ("function", "own_name"),
    [
        (
            "std::map<int, long> shop::billing::Ledger<std::pair<int, int>>::settle<char>(int) &&",
            "settle",
        ),
        (
            "shop::Ledger::settle[abi:cxx11]() const::'lambda'(int)::operator()(int) const",
            "settle",
        ),
        (
            "(anonymous namespace)::Ledger::settle(int)::{lambda(long)#2}::operator()(long)",
            "settle",
        ),
        ("bool shop::billing::operator==<char, std::char_traits<char>>(Name<char>)", "operator=="),
        ("bool shop::billing::operator<<char>(shop::billing::Name<char>)", "operator<"),
        ("shop::billing::Fits<(3) > (2)>::settle(int) (.resume)", "settle"),
        ("<shop::billing::Ledger<T> as shop::billing::Books>::settle::{{closure}}", "settle"),
        (
            "<shop::billing::Ledger<u8>>::settle::<fn(u8) -> shop::Id>::{closure#0}::{closure#1}",
            "settle",
        ),
        ("java.util.List com.example.shop.billing.Ledger.settle(java.lang.String)", "settle"),
        ("\u5e97::\u5e33\u7c3f::\u5e33\u7c3f::\u5e33\u7c3f::settle(int)", "settle"),
    ],
)
def test_a_function_keeps_its_own_name_at_every_width(function, own_name):
    for width in range(len(own_name), len(function) + 9):
        fitted = fit_function(function, width)
        assert own_name in fitted
        assert columns(fitted) <= width
    assert fitted == function
    (line,) = narrow_stack_lines([native(function, file="/" + "long_" * 20 + "name.cc")], 1)
    assert own_name in line
    assert line.endswith("name.cc:1")
    assert columns(line) <= WIDTH


def test_a_sites_name_loses_its_callers_first():
    name = "shop::billing::Ledger::settle < shop::Cart::pay < main"
    assert [fit_site_name(name, width) for width in (60, 40, 29, 20)] == [
        name,
        "shop::billing::Ledger::settle < ...::pay",
        "shop::billing::Ledger::settle",
        "...::Ledger::settle",
    ]
