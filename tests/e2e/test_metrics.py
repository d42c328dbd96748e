import re
from pathlib import Path

import psutil

from tests.support import data_url
from tests.support.florence import picture
from tests.support.tools import eventually


def test_a_reply_has_its_timing_and_an_id_that_the_log_shares(http):
    reply = http.post("/v1/tasks", json={"image": data_url(picture("red")), "task": "detect"})
    stages = re.findall(r"(\w+);dur=[\d.]+", reply.headers["server-timing"])
    assert stages == ["preprocess", "engine", "postprocess", "total"]
    logs = Path(psutil.Process(http.pid).environ()["HOME"], "ray/session_latest/logs/serve")
    line = re.compile(f"{reply.headers['x-request-id']}.*/v1/tasks generated detect 200")
    eventually(lambda: any(line.search(log.read_text()) for log in logs.glob("*Ingress*")), 10)


def test_errors_are_counted_by_stage(http):
    http.post("/v1/tasks", json={"image": data_url(b"no image"), "task": "propose"})
    labels = 'code="unreadable_file".*stage="preprocess".*task="propose"'
    series = rf"^vlmserve_errors_total.*{labels}.* 1\.0"
    eventually(lambda: re.search(series, http.get("/metrics").text, re.MULTILINE), 60)
