"""The shipped configurations, with only their addresses and intervals changed, on real servers."""

import gzip
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.parse

import pytest
import yaml

from collector.base.times import parse_duration
from support import REPOSITORY
from support.guarded import TOKEN, ask, write_secrets
from support.outside import conda_package, eventually, require
from support.product import Daemon, one

pytestmark = pytest.mark.slow

DEPLOY = REPOSITORY / "deploy"


def shipped(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def query(address, expression):
    """The result of a PromQL query, which is empty while the server is still starting."""
    try:
        route = f"/api/v1/query?nocache=1&query={urllib.parse.quote(expression)}"
        status, body = ask(f"http://{address}", route)
    except ConnectionError:
        return []
    assert status in (200, 503), body
    return json.loads(body)["data"]["result"] if status == 200 else []


@pytest.fixture
def service(build):
    return build(str(REPOSITORY / "examples/leaky_service.c"), *build.itt, name="leaky_service")


@pytest.fixture
def start_prometheus(spawn, tmp_path):
    def start(configuration):
        configuration["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (tmp_path / "prometheus.yml").write_text(yaml.dump(configuration))
        shutil.copy(DEPLOY / "prometheus/rules.yml", tmp_path)
        address = free_address()
        flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data")
        listen = f"--web.listen-address={address}"
        spawn(require("prometheus"), *flags, listen, cwd=tmp_path, stderr=subprocess.DEVNULL)
        return address

    return start


def test_every_query_of_the_dashboard_has_data_from_the_demo(service, spawn, start_prometheus):
    demo = spawn(sys.executable, REPOSITORY / "examples/demo.py", service, stdout=subprocess.PIPE)
    try:
        instance = next(filter(None, (re.search(r"http://(\S+)/", x) for x in demo.stdout)))[1]
        configuration = shipped("prometheus/prometheus.yml")
        configuration["scrape_configs"][0]["static_configs"][0]["targets"] = [instance]
        prometheus = start_prometheus(configuration)
        eventually(lambda: query(prometheus, "count_over_time(itt_processes[1m]) > 2"), seconds=60)

        dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
        values = {"__range": "6h", "__rate_interval": "1m"}

        def filled(expression):
            return re.sub(r"\$(\w+)", lambda found: values[found[1]], expression)

        source, *variables = dashboard["templating"]["list"]
        for variable in variables:
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            # Grafana starts with the first in the alphabet.
            choices = query(prometheus, filled(selector))
            values[variable["name"]] = min(each["metric"][label] for each in choices)
        assert (values["instance"], values["program"]) == (instance, "leaky_service")
        panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
        assert {panel["datasource"]["uid"] for panel in panels} == {f"${{{source['name']}}}"}
        expressions = [filled(target["expr"]) for panel in panels for target in panel["targets"]]
        answers = {text: [s["value"][1] for s in query(prometheus, text)] for text in expressions}
        assert [text for text, found in answers.items() if not set(found) - {"NaN"}] == []

        groups = json.loads(ask(f"http://{prometheus}", "/api/v1/rules")[1])["data"]["groups"]
        assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
        # The other groups and the growth rules need an hour of data, so they have no value yet.
        for name in (rule["name"] for rule in groups[0]["rules"] if rule["type"] == "recording"):
            assert "growth" in name or eventually(lambda name=name: query(prometheus, name))
    finally:
        demo.send_signal(signal.SIGINT)
        demo.communicate(timeout=60)


def test_each_rate_in_the_dashboard_spans_four_of_the_slowest_shipped_scrapes():
    """Grafana makes $__rate_interval at least four times a query's "Min step", its `interval`.

    Without one it assumes a scrape every 15 s, and the window then holds a single sample.
    """
    scrapes = [shipped(f"prometheus/{name}.yml")["global"] for name in ("prometheus", "fleet")]
    slowest = max(parse_duration(settings["scrape_interval"]) for settings in scrapes)
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [query for panel in panels for query in panel.get("targets", ())]
    steps = [q.get("interval", "15s") for q in queries if "$__rate_interval" in q["expr"]]
    assert min(map(parse_duration, steps)) >= slowest


def test_one_query_in_the_central_store_finds_the_leaking_instance(
    service, loads, spawn, start_daemon, start_target, start_prometheus, namespace, tmp_path
):
    secrets, instances = write_secrets(tmp_path), []
    level = (loads, "two_phases", "5000", "0")  # larger than the leak will be
    for number, command in enumerate((level, (service,), level)):
        variables = {"ITT_COLLECTOR_NAMESPACE": f"{namespace}.{number}"}
        instances.append(start_daemon(*secrets, variables=variables).url.removeprefix("https://"))
        variables["ITT_COLLECTOR_PROGRAM"] = "api"
        start_target(*command, malloc=command == level, variables=variables)
    store = free_address()
    flags = (f"-httpListenAddr={store}", f"-storageDataPath={tmp_path}/store")
    spawn(
        require("victoria-metrics"), *flags, "-search.latencyOffset=1s", stderr=subprocess.DEVNULL
    )
    shutil.copy(tmp_path / "tls.crt", tmp_path / "ca.crt")
    (tmp_path / "targets").mkdir()
    (tmp_path / "targets/nodes.json").write_text(json.dumps([{"targets": instances}]))
    configuration = shipped("prometheus/fleet.yml")
    (writer,) = configuration["remote_write"]
    writer["url"] = f"http://{store}{urllib.parse.urlsplit(writer['url']).path}"
    writer["queue_config"] = {"batch_send_deadline": "1s"}
    start_prometheus(configuration)

    enough = "count(count_over_time(itt_heap_live_bytes[1h]) > 2) == 3"
    eventually(lambda: query(store, "1"))
    flush = (f"http://{store}", "/internal/force_flush")  # or new samples show only after seconds
    eventually(lambda: ask(*flush) and query(store, enough), seconds=90)
    manual = (REPOSITORY / "docs/operations.md").read_text()
    leaking = one(query(store, re.search(r"```promql\n(.*?)```", manual, re.DOTALL)[1]))["metric"]
    assert (leaking["instance"], leaking["cluster"]) == (instances[1], "example")
    assert not query(store, "itt_heap_lifetime_seconds_bucket")


def test_the_daemonsets_settings_serve_its_probe_and_parcas_scrape(
    spawn, start_target, mallocs, product, tmp_path
):
    daemonset, workload = yaml.safe_load_all((DEPLOY / "containers/kubernetes.yaml").read_text())

    def container_of(manifest):
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        return container, {entry["name"]: entry["value"] for entry in container["env"]}

    container, variables = container_of(daemonset)
    (tmp_path / "secret").mkdir()
    write_secrets(tmp_path / "secret")
    variables = {name: re.sub("^/", f"{tmp_path}/", value) for name, value in variables.items()}
    command = (product.command, *container["args"], "--listen=0")
    daemon = Daemon(spawn(*command, variables=variables, stderr=subprocess.PIPE))
    agent = product.variables()["INTEL_LIBITTNOTIFY64"]
    variables = {
        k: v.replace("/agent/agent.so", agent) for k, v in container_of(workload)[1].items()
    }
    start_target(mallocs, "leak_and_wait", variables=variables).reached()

    trusting = {"certificate": tmp_path / "secret/tls.crt"}
    assert ask(daemon.url, container["livenessProbe"]["httpGet"]["path"], **trusting)[0] == 200
    (job,) = shipped("profiles/parca.yaml")["scrape_configs"]
    path = job["profiling_config"]["pprof_config"]["memory"]["path"]
    route = f"{path}?{urllib.parse.urlencode(job['params'], doseq=True)}"
    _, profile = ask(daemon.url, route, {"Authorization": f"Bearer {TOKEN}"}, **trusting)
    assert b"inuse_space" in gzip.decompress(profile)
    assert daemon.stop() == ""


@pytest.fixture
def kubectl(spawn, tmp_path):
    """Runs kubectl on a control plane without nodes, which checks manifests but runs nothing."""
    packages = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd=3.4")
    programs = conda_package(*packages) / "bin"
    store, peer, server = f"http://{free_address()}", f"http://{free_address()}", free_address()
    quietly = {"cwd": tmp_path, "stderr": subprocess.DEVNULL}
    urls = (f"--listen-client-urls={store}", f"--advertise-client-urls={store}")
    spawn(programs / "etcd", *urls, f"--listen-peer-urls={peer}", **quietly)
    write_secrets(tmp_path)
    (tmp_path / "users").write_text(f"{TOKEN},operator,1\n")
    spawn(
        programs / "kube-apiserver",
        *(f"--etcd-servers={store}", f"--secure-port={server.partition(':')[2]}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--token-auth-file=users"),
        *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"),
        *("--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key"),
        "--service-account-issuer=test",
        **quietly,
    )
    access = (f"--server=https://{server}", "--certificate-authority=tls.crt", f"--token={TOKEN}")

    def run(*arguments, **options):
        command = (programs / "kubectl", *access, "--cache-dir=cache", *arguments)
        environment = {"KUBECONFIG": "/dev/null"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options
        )

    eventually(lambda: run("get", "namespace", "default").returncode == 0, seconds=90)
    return run


def test_kubernetes_accepts_the_manifest(kubectl):
    manifest = (DEPLOY / "containers/kubernetes.yaml").read_text()
    secret = kubectl(*re.search(r"kubectl (create secret .*)", manifest)[1].split())
    assert secret.returncode == 0, secret.stderr
    apply = ("apply", "--validate=strict", "--warnings-as-errors", "--filename=-")
    done = kubectl(*apply, input=manifest)
    assert (done.returncode, done.stdout.count(" created\n")) == (0, 2), done.stderr
    assert "hostPid" in kubectl(*apply, input=manifest.replace("hostPID", "hostPid")).stderr
