"""The shipped rules, on half a day of made-up series, in promtool."""

import json
import math
import random

from support import REPOSITORY
from support.outside import output_of, require

PROMETHEUS = REPOSITORY / "deploy/prometheus"
STEP_MINUTES, HOURS = 3, 12
MIB = 1 << 20
_chance = random.Random(1)

# Each function gives a series' megabytes at a time in hours.
GROWING = {
    "leak": lambda t: 100 + 10 * t,
    "leak_under_load": lambda t: 100 + 10 * t + 200 * _chance.random() * (t * 4 % 1 > 0.3),
    "late_leak": lambda t: 100 + 50 * max(0, t - 5),
    "leak_with_restarts": lambda t: 100 + 50 * (t % 6),
}
HEALTHY = {
    "flat": lambda t: 100,
    "quick_cache": lambda t: 1000 * min(t, 0.3),
    "slow_cache": lambda t: 1000 * min(t, 3),
    "late_cache": lambda t: 100 + 1000 * min(max(0, t - 5), 2),
    "saturating_cache": lambda t: 4000 * (1 - math.exp(-t / 2)),
    "step": lambda t: 100 + 900 * (t > 5),
    "sawtooth": lambda t: 100 + 500 * (t % 2),
}


def series(metric, value_at, instance="a", **labels):
    labels |= {"job": "itt-collector", "instance": instance}
    values = (value_at(minute / 60) for minute in range(0, HOURS * 60, STEP_MINUTES))
    return {
        "series": metric + "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}",
        "values": " ".join("_" if value is None else f"{value:.0f}" for value in values),
    }


def program(name, heap=HEALTHY["flat"], outside=HEALTHY["flat"], processes=lambda t: 1, interval=0):
    return [
        series("itt_heap_live_bytes", lambda t: heap(t) * MIB, program=name, domain="malloc"),
        series("itt_untracked_bytes", lambda t: outside(t) * MIB, program=name),
        series("itt_processes", processes, program=name),
        series("itt_heap_sample_interval_bytes", lambda t: interval, program=name),
    ]


def run_promtool(folder, inputs, **checks):
    step = f"{STEP_MINUTES}m"
    test = {"interval": step, "input_series": inputs, **checks}
    rules = {"rule_files": [str(PROMETHEUS / "rules.yml")], "evaluation_interval": step}
    (folder / "test.yml").write_text(json.dumps(rules | {"tests": [test]}))
    output_of(require("promtool"), "test", "rules", folder / "test.yml")


def assert_only_these_ever_fire(folder, inputs, label, expected):
    fired = f'group by (alertname, {label}) (max_over_time(ALERTS{{alertstate="firing"}}[1d]))'
    samples = [
        {"labels": f'{{alertname="{alert}",{label}="{value}"}}', "value": 1}
        for alert, value in expected
    ]
    check = {"expr": fired, "eval_time": f"{HOURS * 60 - STEP_MINUTES}m", "exp_samples": samples}
    run_promtool(folder, inputs, promql_expr_test=[check])


def test_growth_alerts_fire_on_leaks_and_never_on_caches(tmp_path):
    inputs = [series("up", lambda t: 1)]
    for name, shape in (GROWING | HEALTHY).items():
        inputs += program(name, heap=shape) + program(f"raw_{name}", outside=shape)
    inputs += program("leak_with_overhead", GROWING["leak"], lambda t: 5 * t, interval=MIB // 2)
    inputs += program("more_workers", GROWING["leak"], GROWING["leak"], lambda t: 10 + t)
    inputs += program("within_sampling_error", lambda t: 8000 + 2 * t, interval=MIB // 2)
    for name, unseen in (("frees_unseen", 1), ("once_paused", 0)):
        inputs += program(name, GROWING["leak"])
        inputs.append(series("itt_heap_complete", lambda t: 0, program=name))
        inputs.append(
            series("itt_heap_frees_unseen", lambda t, unseen=unseen: unseen, program=name)
        )
    leaking = (*GROWING, "leak_with_overhead", "once_paused")
    expected = [("IttHeapGrowsSteadily", name) for name in leaking]
    expected += [("IttMemoryGrowsOutsideHeap", f"raw_{name}") for name in GROWING]
    assert_only_these_ever_fire(tmp_path, inputs, "program", expected)


def test_a_suspect_that_stays_is_named_within_minutes(tmp_path):
    end = HOURS - STEP_MINUTES / 60
    suspects = {
        "for_the_last_15_minutes": lambda t: 50 * MIB if t >= end - 0.25 else None,
        "idle_since": lambda t: 50 * MIB * min(t, 1),
        "cache_that_fills_in_3_minutes": lambda t: 500 * MIB if 1 <= t <= 1.05 else None,
        "tiny": lambda t: MIB / 2,
    }
    inputs = [series("up", lambda t: 1)]
    for site, shape in suspects.items():
        inputs += [series("itt_heap_suspect_bytes", shape, program="a", domain="malloc", site=site)]
    expected = [("IttLeakSuspected", site) for site in ("for_the_last_15_minutes", "idle_since")]
    assert_only_these_ever_fire(tmp_path, inputs, "site", expected)


def test_alerts_fire_for_lost_events_and_for_a_daemon_that_stays_down(tmp_path):
    losses = {
        "none": lambda t: 0,
        "long_ago": lambda t: 5,
        "now": lambda t: 5 * (t > 2),
        "at_its_start": lambda t: 5 if t > 2 else None,
    }
    inputs = [series("itt_events_lost_total", v, name, program="api") for name, v in losses.items()]
    inputs += [series("up", lambda t: 1, name) for name in losses]
    inputs += [series("up", lambda t: t < 2, "dead"), series("up", lambda t: t != 2, "restarted")]
    expected = [("IttEventsLost", "now"), ("IttEventsLost", "at_its_start")]
    assert_only_these_ever_fire(
        tmp_path, inputs, "instance", [*expected, ("IttCollectorDown", "dead")]
    )


def test_a_growth_alert_says_which_part_grew_and_where(tmp_path):
    leak, name = GROWING["leak"], 'a"pi'
    labels = {"program": name.replace('"', r"\"")}
    inputs = program(labels["program"], outside=leak)
    inputs.append(series("itt_resident_bytes", lambda t: (leak(t) + t) * MIB, **labels))
    for part, shape in (("mappings", leak), ("heap_used", lambda t: t), ("files", lambda t: 900)):
        inputs.append(
            series("itt_memory_bytes", lambda t, f=shape: f(t) * MIB, part=part, **labels)
        )
    for domain, site, shape in (("mmap", "load_table", leak), ("mmap", "set_up", lambda t: 900)):
        sizes = {"domain": domain, "site": site, **labels}
        inputs.append(series("itt_heap_site_live_bytes", lambda t, f=shape: f(t) * MIB, **sizes))
    inputs.append(series("itt_heap_live_bytes", lambda t: leak(t) * MIB, domain="mmap", **labels))
    annotations = {
        "summary": f"{name} on a grew by 33MiB in 3 h, 30MiB of it in mappings from load_table",
        "description": "Resident memory outside the tracked heap gained 10MiB in the last hour. "
        "`itt-collector report` shows its parts, and the stacks behind them.",
    }
    labels = {"program": name, "instance": "a", "job": "itt-collector", "severity": "warning"}
    alerts = [{"exp_labels": labels, "exp_annotations": annotations}]
    checks = [
        {"alertname": "IttMemoryGrowsOutsideHeap", "eval_time": "8h", "exp_alerts": alerts},
        {"alertname": "IttHeapGrowsSteadily", "eval_time": "8h", "exp_alerts": []},
    ]
    run_promtool(tmp_path, inputs, alert_rule_test=checks)
