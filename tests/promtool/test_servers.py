"""The outbound layer against the real servers."""

import pytest

from node_refresh.settings import Settings
from nodekeeper_common.outbound.server import OutboundError


async def test_both_servers_answer_under_their_prefix(prometheus, alertmanager):
    urls = {"PROMETHEUS_URL": prometheus.url + "/", "ALERTMANAGER_URL": alertmanager.url}
    settings = Settings.from_env(urls)
    answer = await settings.prometheus.request("GET", "/api/v1/query", query=[("query", "1+1")])
    assert answer.decode(dict)["data"]["result"][1] == "2"
    await alertmanager.silence(node="a")
    assert len((await settings.alertmanager.request("GET", "/api/v2/silences")).decode(list)) == 1

    bare = Settings.from_env({"PROMETHEUS_URL": f"http://127.0.0.1:{prometheus.port}"})
    with pytest.raises(OutboundError, match="404: check the path in PROMETHEUS_URL"):
        (await bare.prometheus.request("GET", "/api/v1/query")).decode(dict)
