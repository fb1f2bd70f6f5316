import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import depstat as ds


class DocumentParser(HTMLParser):
    def __init__(self, document):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(document)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@settings(max_examples=2)
@example('<script>"$_$&日本')
@given(st.text("<>&\"'$\\_a", min_size=1, max_size=8))
def test_user_text_stays_text(label):
    group = np.array([label + "1", label + "2"])[np.arange(200) % 2]
    scores = np.arange(200) % 2 + np.linspace(0, 1, 200)
    audit = ds.fairness_audit(
        y_pred=scores, sensitive_features={label: group}, max_dependence=0.1, rng=0
    )
    document = audit.to_html()
    parser = DocumentParser(document)
    assert label + "2" in parser.text
    assert not parser.tags & {"script", "a", "link"}
    (image,) = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', document)
    assert label + "2" in "".join(ElementTree.fromstring(base64.b64decode(image)).itertext())


@pytest.mark.parametrize(
    ("rate", "limit", "heading"),
    [
        (2, 0.1, "exceeds a fairness"),
        (5, 0.1, "is within"),
        (5, 0.01, "is undecided"),
        (5, None, "no verdict"),
    ],
)
def test_report_starts_with_verdict_and_lists_exclusions(rate, limit, heading, tmp_path):
    group = np.repeat(["a", "b", "tiny", None], [2000, 2000, 3, 7])
    decisions = np.arange(4010) % 10 < np.where(group == "b", rate, 5)
    audit = ds.fairness_audit(
        y_pred=decisions, sensitive_features=group, max_dependence=limit, rng=0
    )
    audit.to_html(tmp_path / "report.html")
    text = DocumentParser((tmp_path / "report.html").read_text("utf-8")).text
    assert text.index(heading) < text.index("What was tested") < text.index("What was not tested")
    assert "(attribute missing)7" in text
    assert ("20.0% have the prediction True, against 50.0%" in text) == (rate == 2)


def simulate_audit(rng, attribute_count=2, label="group", **options):
    attributes = {
        f"{label}{j}": rng.choice([f"{label}\n{k}" for k in range(3)], 900)
        for j in range(attribute_count)
    }
    scores = (rng.random(900) + np.char.endswith(attributes[f"{label}0"], "0")) / 2
    options = {"max_dependence": 0.1, "threshold": 0.4, "max_gap": {"fpr": 0.1}} | options
    return ds.fairness_audit(
        y_true=rng.random(900) < scores,
        y_pred=scores,
        sensitive_features=attributes,
        rng=0,
        **options,
    )


@pytest.mark.parametrize(("attribute_count", "label"), [(1, "a"), (6, "a"), (2, "long " * 60)])
def test_printout_has_at_most_30_lines(attribute_count, label, rng):
    audit = simulate_audit(rng, attribute_count, label, cluster=np.arange(900) // 2)
    lines = str(audit).splitlines()
    assert len(lines) <= 30
    starts = [line.split()[0] for line in lines if line.strip()]
    assert [s for s in starts if s in ("Verdict:", "1.", "3.", "Next:")] == [
        "Verdict:",
        "1.",
        "3.",
        "Next:",
    ]


def test_first_screen_precedes_folded_details(rng):
    audit = simulate_audit(rng)
    first_screen = audit.to_html().split("<details>")[0]
    for document in (first_screen, audit._repr_html_()):
        text = DocumentParser(document).text
        assert all(finding in text for finding in audit.get_findings().text[:3])
        assert all(part in text for part in ("exceeds a fairness limit", "Next step", "✕ fails"))
    assert "<details open" not in audit.to_html()


@pytest.mark.parametrize("pos_label", [None, True])
def test_outcome_is_favorable_only_if_declared(pos_label, rng):
    audit = simulate_audit(rng, pos_label=pos_label)
    assert ("favorable" in audit.to_html() + str(audit) + audit.to_json()) == bool(pos_label)


def list_keys(value):
    if isinstance(value, list):
        return {key for item in value for key in list_keys(item)}
    if not isinstance(value, dict):
        return set()
    nested = (v for k, v in value.items() if k not in ("criteria", "max_gap"))
    return set(value).union(*map(list_keys, nested))


@pytest.mark.parametrize("options", [{}, {"criterion": "calibration", "max_dependence": None}])
def test_json_is_strict_and_documented(options, rng, tmp_path):
    audit = simulate_audit(rng, **options)
    audit.to_json(tmp_path / "audit.json")
    document = json.loads((tmp_path / "audit.json").read_text(), parse_constant=pytest.fail)
    assert document["verdict"] == audit.verdict
    assert [
        finding["text"] for finding in document["findings"]
    ] == audit.get_findings().text.tolist()
    assert len(document["metrics"]) == len(audit.get_group_metrics())
    schema = (Path(__file__).parents[2] / "docs/audit_json.md").read_text()
    assert list_keys(document) - set(re.findall(r"`(\w+)`", schema)) == set()


def test_comparison_shows_the_cost_in_accuracy(rng):
    group, noise = rng.integers(2, size=6000), rng.normal(size=6000)
    y_true, scores = group + noise > 0.5, [group + noise, noise + 0.5]
    options = {
        "y_true": y_true,
        "criterion": "demographic_parity",
        "threshold": 0.5,
        "max_dependence": 0.1,
    }
    before, after = (
        ds.fairness_audit(y_pred=s, sensitive_features={"<i>": group}, **options) for s in scores
    )
    comparison = before.compare(after)
    table = comparison.tidy().set_index("measure")
    assert table.loc["dependence", ["verdict_before", "verdict_after"]].tolist() == [
        "exceeds",
        "within",
    ]
    assert table.change["accuracy"] == pytest.approx(np.mean((scores[1] >= 0.5) == y_true) - 1)
    assert table.after["auc"] == pytest.approx(roc_auc_score(y_true, scores[1]))
    assert "Accuracy: 1.000 before" in str(comparison)
    assert "<i>" in DocumentParser(comparison.to_html()).text
    with pytest.raises(ValueError, match="shares no attribute"):
        before.compare(ds.fairness_audit(y_pred=noise, sensitive_features=group))
