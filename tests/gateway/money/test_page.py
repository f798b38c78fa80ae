"""The page of `usage --html`."""

import html
import json
import os
import re
from html.parser import HTMLParser

import pytest
from desk import Desk
from lab import posix_only, program

from afclaude_gateway.money import page
from afclaude_gateway.money.pricing import Pricing
from afclaude_translation import model_table
from afclaude_translation.usage import Usage

HOSTILE = '"><img src=x><script>alert(1)</script>'
QUOTAS = {"sweden.services.ai.azure.com slow": 250_000}

# Shows the page in frames of two widths, and writes down what the browser made of it.
MEASURING_PAGE = """<!doctype html>
<iframe width="320" srcdoc="PAGE"></iframe><iframe width="1100" srcdoc="PAGE"></iframe><pre></pre>
<script>
onload = () => {
  const results = [...document.querySelectorAll("iframe")].map(frame => {
    const inner = frame.contentDocument;
    const bars = [...inner.querySelectorAll(".chart rect")];
    return {
      overflow: inner.documentElement.scrollWidth - inner.documentElement.clientWidth,
      heights: bars.map(bar => bar.getBoundingClientRect().height),
      foreign: inner.querySelectorAll("img, script").length,
      background: getComputedStyle(inner.body).backgroundColor,
    };
  });
  document.querySelector("pre").textContent = JSON.stringify(results);
};
</script>"""


class Parsed(HTMLParser):
    """A page's tags, the names of their attributes, and its text."""

    def __init__(self, markup):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.text = ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += f" {data.strip()}"


def hostile_row(priced, **fields):
    names = dict.fromkeys(["deployment", "resource", "project", "session"], HOSTILE)
    return priced(waited_ms=5000, **names, **fields)


def test_the_page_has_the_cost_and_the_quota_to_raise(priced, pricing):
    rows = [
        priced(project="billing", session="0123456789", usage=Usage(200_000, cached=100_000)),
        priced(day=2, project="search", deployment="slow", waited_ms=600_000),
        priced(day=2, status=429, usage=Usage(), waited_ms=60_000),
    ]
    text = " ".join(Parsed(page.render(rows, pricing, QUOTAS, [])).text.split())
    assert "Estimated cost $2.10" in text
    assert "Saved by KeepCache - " in text  # the client's own cache has saved $0.90
    assert "$0.90" not in text
    assert "Lost to throttling 11 min" in text
    assert "billing 52% $1.10 search 48% $1.00" in text
    assert "billing 0123456789" in text
    assert "raise first is that of slow on sweden" in text
    assert "slow on sweden 250k 0 10 min main on sweden unknown 1 60 s" in text


def text_of(rows, pricing):
    return " ".join(Parsed(page.render(rows, pricing, {}, [])).text.split())


@pytest.mark.parametrize("kept, saving", [(100_000, "$1.80"), (0, "-$0.10")])
def test_the_saving_is_that_of_the_refreshes_less_their_cost(priced, pricing, kept, saving):
    read = Usage(100_000, cached=100_000)
    rows = [
        priced(usage=read),
        priced(usage=read, purpose="refresh"),
        priced(usage=read, kept=kept),
    ]
    assert f"Saved by KeepCache {saving}" in text_of(rows, pricing)


def test_the_page_has_the_budget_and_the_judges_share(priced):
    desk = Desk("chat", AFClaude__Budget__DailyUsd="2.5")
    rows = [priced(), priced(day=1), priced(day=1), priced(day=1, purpose="judge")]
    text = text_of(rows, Pricing(desk.dispatcher.deployments))
    assert "Daily budget $2.50 reached on 1 of 2 days" in text
    assert "Judge for auto mode $1.00 25% of the cost" in text


def test_with_no_known_price_nothing_looks_free(priced, pricing):
    text = Parsed(page.render([priced(model="house-model")], pricing, {}, [])).text
    assert "$" not in text
    assert "No list price is known for house-model" in text


def test_with_no_data(pricing):
    assert "No request has been recorded" in page.render([], pricing, {}, [])


@pytest.mark.parametrize("tokens", [1, 1999, 100_000, 100_001, 10**12])
@pytest.mark.parametrize("days", [0, 8, 399])
def test_bars_and_dates_stay_inside_the_chart(priced, pricing, tokens, days):
    rows = [priced(usage=Usage(tokens)), priced(day=days, usage=Usage(tokens))]
    markup = page.render(rows, pricing, {}, [])
    width = int(re.search(r'viewBox="0 0 (\d+) 100"', markup)[1])
    corners = re.findall(r' x="([-\d.]+)" y="([-\d.]+)"', markup)
    assert corners
    assert all(0 <= float(x) < width and 0 <= float(y) <= 100 for x, y in corners)
    assert 3 <= len(re.findall(r"left:\d\d?\.\d%", markup)) <= 5


def test_names_stay_text_and_nothing_is_fetched(priced, pricing, monkeypatch):
    monkeypatch.setitem(model_table.PRICES, HOSTILE, (1, 1, 1, 1, 1))  # so that it gets a bar
    rows = [hostile_row(priced, model=HOSTILE), hostile_row(priced, model=f"unpriced {HOSTILE}")]
    markup = page.render(rows, pricing, {}, [HOSTILE])
    parsed = Parsed(markup)
    assert HOSTILE in parsed.text
    assert HOSTILE not in markup
    assert not parsed.tags & {"img", "script", "link"}
    assert not parsed.attributes & {"src", "href"}
    assert "url(" not in markup
    assert "default-src 'none'" in markup


@posix_only
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_chromium_draws_it_on_a_narrow_and_a_wide_screen(lab, priced, pricing, scheme):
    rows = [
        hostile_row(priced, usage=Usage(10**9)),
        priced(day=3, project="long" * 25, usage=Usage(2 * 10**9)),
    ]
    markup = page.render(rows, pricing, {}, [])
    path = lab.work / "measure.html"
    path.write_text(MEASURING_PAGE.replace("PAGE", html.escape(markup)), "utf-8")
    command = [program("chromium"), "--headless", "--disable-gpu", "--dump-dom"]
    command += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command.append(f"--blink-settings=preferredColorScheme={int(scheme == 'light')}")
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    done = lab.run_any([*command, path.as_uri()], lab.env())

    measured = re.search(r"<pre>(\[.*\])</pre>", done.stdout)
    assert measured, done.stderr
    for screen in json.loads(measured[1]):
        assert screen["overflow"] == 0
        assert screen["foreign"] == 0
        assert screen["heights"] == pytest.approx([100, 200], abs=1)
        brightness = int(re.search(r"\d+", screen["background"])[0])
        assert (brightness > 128) == (scheme == "light")
