import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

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
    assert ("20.0% of 'b' and 50.0% of 'a'" in text) == (rate == 2)
