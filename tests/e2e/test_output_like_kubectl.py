"""On equal data, templates and label columns print what the real kubectl prints."""

import json
import subprocess

from kubectl_gputop.render.tables import Style
from kubectl_gputop.render.template_formats import document_printer
from lab.tools import program
from tests.support import node, pod

TEMPLATES = [
    "{.items[*].metadata.name}",
    r'{range .items[*]}{.metadata.name}{"\t"}{range .spec.containers[*]}[{.name}]{end}{"\n"}{end}',
    r"{.items[*].metadata.labels.example\.com/team} and {.items[0].metadata.labels['example\.com/team']}",
    '{.items[?(@.metadata.labels.tier=="a.b")].metadata.name}|{.items[?(@.metadata.labels.tier!="x")].metadata.name}',
    "{.items[?(@.spec.terminationGracePeriodSeconds>1)].metadata.name}|{.items[?(@.metadata.labels)].metadata.name}",
    "{..image}|{.items[1:].metadata.name}|{.items[-1].metadata.name}|{.items[0,2].metadata.name}",
    "{.nothing.here}|{.items[0].metadata.labels}|{$.items[0].spec.hostNetwork}",
    r'{range .items[*].metadata.name}{@}{"}"}{end}',
]
COLUMNS = r"NAME:.metadata.name,TEAM:metadata.labels.example\.com/team,IMAGES:{.spec.containers[*].image}"


def test_templates_and_label_columns_agree_with_kubectl(api, gputop):
    api.create(node(gpus=1), pod("default/train", 1))
    labels = [{"labels": {"example.com/team": "nlp", "tier": "a.b"}}, {"labels": {"tier": "x"}}, {}]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"pod-{number}", "namespace": "default", **extra},
            "spec": {
                "terminationGracePeriodSeconds": number,
                "hostNetwork": True,
                "containers": [{"name": name, "image": f"{name}:{number}"} for name in ("main", "side")],
            },
        }
        for number, extra in enumerate(labels)
    ]

    def kubectl(*words):
        command = [program("kubectl"), "--kubeconfig", gputop.env["KUBECONFIG"], *words]
        done = subprocess.run(command, env=gputop.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    api.create(*pods)
    document = json.loads(kubectl("get", "pods", "-o", "json"))
    output = "jsonpath=" + "\n".join(TEMPLATES)
    assert document_printer(output)(document, Style()) == kubectl("get", "pods", "-o", output)
    output = f"custom-columns={COLUMNS}"
    assert document_printer(output)(document, Style()).split() == kubectl("get", "pods", "-o", output).split()

    key = "kubernetes.io/hostname"
    expected = [line.split()[-1] for line in kubectl("get", "nodes", "-L", key).splitlines()]
    assert [row[-1] for row in gputop(f"node --source none -L {key}").rows[:2]] == expected
