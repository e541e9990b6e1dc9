"""Which device a series is of, and whose it is, where the series do not say so plainly."""

from kubectl_gputop.metrics.scrape import scrape_exporters
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.pods import Pod
from lab.monitoring import serve_pages
from lab.series import Line, page
from tests.e2e.test_card_values import NEEDS, distinct_values, history, read, source_at, transport_to
from tests.support import ENGINE, HOUR, PREFIX, XID, gpu, labels_of, node, pick, pod, until


def in_lower_case(lines):
    return [
        Line(line.metric.lower(), {name.lower(): text.lower() for name, text in line.labels.items()}, line.value)
        for line in lines
    ]


def duties(result):
    return {name: job["dutyCyclePercent"] for name, job in result.named.items()}


def lower_case_slices():
    slices = (("1", "a/sliced", 0.9), ("2", "a/sliced", 0.1), ("3", None, 0))
    return in_lower_case(Line(ENGINE, labels_of(holder, GPU_I_ID=id_), value) for id_, holder, value in slices)


def amd_partitions():
    lines = []
    for partition, holder, engines in ((0, "a/quiet", (0, 0)), (1, "b/busy", (100, 80))):
        namespace, name = holder.split("/")
        labels = {"hostname": "amd", "serial_number": "S1", "namespace": namespace, "pod": name}
        labels |= {"gpu_id": str(partition), "gpu_partition_id": str(partition)}
        lines += [Line("gpu_gfx_activity", labels, 50)] if partition == 0 else []
        lines += [Line("gpu_gfx_busy_instantaneous", labels | {"xcc_index": str(n)}, v) for n, v in enumerate(engines)]
    return lines


def guests():
    """Three cards with one UUID and two with a placeholder. The second of each kind has a fault."""
    cards = (("v1", 0, "GPU-same", 0), ("v1", 1, "GPU-same", 79), ("v2", 0, "GPU-same", 0))
    cards += (("v3", 0, "N/A", 0), ("v3", 1, "N/A", 48))
    return [
        line
        for host, index, uuid, xid in cards
        for line in gpu(f"{host}/train", index, host, UUID=uuid, extra={XID: xid})
    ]


GUEST_XIDS = {"v1/0": 0, "v1/1": 79, "v2/0": 0, "v3/0": 0, "v3/1": 48}


def test_series_in_lower_case_are_read_like_any_others(api, store, gputop):
    slices = {"nvidia.com/mig-1g.10gb": "2"}
    api.create(node("n1", slices), node("n2", 1), pod("a/sliced", slices), pod("a/whole", 1, "n2"))
    whole = gpu("a/whole", host="n2", duty=70, extra={ENGINE: 0})
    store.publish(lower_case_slices() + in_lower_case(whole), gpu(None, host="n2", duty=70))
    for scope in ("-A", "-n a"):
        assert duties(gputop.json(scope)) == {"sliced": 50, "whole": 70}
    devices = [pick(device, "migInstance", "dutyCyclePercent") for device in gputop.json("device").items]
    assert devices == [(1, 90), (2, 10), (3, 0), (None, 70)]


def test_cards_without_a_uuid_of_their_own_keep_their_health_and_history_apart(store):
    store.publish(guests(), history=300)
    source = source_at(store.url)
    metrics = read(source, every_card=True)
    assert {sample.device.card for sample in metrics.samples} == GUEST_XIDS.keys()
    assert metrics.card_values[Metric.XID] == GUEST_XIDS
    codes = history(source, Metric.XID, aggregation=Aggregation.EACH, cards=frozenset(GUEST_XIDS))
    assert distinct_values(codes) == {card: {xid} for card, xid in GUEST_XIDS.items()}

    cards = frozenset(sample.device.card for sample in read(source, namespace="v2").samples)
    assert list(distinct_values(history(source, Metric.XID, cards=cards)).values()) == [{0}]


def test_the_exporters_pages_give_the_same_devices(cleanup):
    lines = {host: [line for line in guests() if line.labels["Hostname"] == host] for host in ("v1", "v2", "v3")}
    lines |= {"n1": lower_case_slices(), "amd": amd_partitions()}
    port = serve_pages(lambda path: page(lines[path.split("/")[6].partition("%")[0].partition(":")[0]]), cleanup)
    pods = [Pod("gpu-operator", host, node=host) for host in lines]
    metrics = scrape_exporters(transport_to(f"http://127.0.0.1:{port}"), pods, NEEDS)
    assert metrics.card_values[Metric.XID] == GUEST_XIDS
    assert {sample.device.key: sample.device.duty_percent for sample in metrics.samples} == {
        **{(card, None): 90 for card in GUEST_XIDS},
        ("GPU-n1-0", 1): 90,
        ("GPU-n1-0", 2): 10,
        ("GPU-n1-0", 3): 0,
        ("s1", 0): 0,
        ("s1", 1): 90,
    }


def test_only_jobs_that_are_idle_by_all_accounts_are_called_idle(api, prometheus, gputop):
    group, energy = {"runai-gpu-group": "g1"}, PREFIX + "TOTAL_ENERGY_CONSUMPTION"
    api.create(
        pod("kai-resource-reservation/holder", 1, "kai", labels=group),
        *(pod(f"a/half{n}", 0, "kai", labels=group, annotations={"gpu-fraction": "0.5"}) for n in (1, 2)),
        *(pod(f"a/{name}", 1, name) for name in ("stuck", "bursty", "frozen", "resting", "radeon")),
        pod("a/quiet", 1, "amd"),
        pod("b/busy", 1, "amd"),
    )
    radeon = {"hostname": "radeon", "gpu_id": "0", "gpu_partition_id": "0", "namespace": "a", "pod": "radeon"}
    lines = [*amd_partitions(), Line("gpu_gfx_activity", radeon, 0)]
    lines += gpu("kai-resource-reservation/holder", host="kai", duty=0)
    lines += gpu("a/frozen", host="frozen", duty=0, extra={energy: 5e9})
    lines += gpu("a/resting", host="resting", duty=0, extra={energy: lambda ago: 5e9 - 60_000 * ago})
    for name, duty in (("stuck", 91), ("bursty", until(120, 91, 0))):
        labels = {"namespace": "a", "pod": name, "device_uuid": f"gpu-{name.upper()}-0"}
        lines += [Line("hami_container_device_utilization_ratio", labels, 0), *gpu(None, host=name, duty=duty)]
    prometheus.publish(lines, history=HOUR)
    for scope in ("-A", "-n a"):
        assert duties(gputop.json(scope)).items() >= {"stuck": 91, "quiet": 0, "half1": 0}.items()
        assert gputop.json(f"idle {scope}").named.keys() == {"half1", "half2", "resting", "radeon", "quiet"}
    assert duties(gputop.json("-n b")) == {"busy": 90}
