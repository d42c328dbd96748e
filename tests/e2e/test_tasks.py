import json

import pytest

from tests.support import PAGE, data_url, ok, refusal, saved
from tests.support.cases import check_cases, load_cases, request_for, same_numbers
from tests.support.florence import picture

RED = data_url(picture("red"))


def post(http, **body):
    return http.post("/v1/tasks", json={"image": RED} | body)


def test_detection_needs_no_options(http):
    reply = ok(post(http, task="<OD>"))
    assert 0.9 < reply["results"][0]["regions"][0].pop("score") <= 1
    assert (reply["model"], reply["image"]) == ("generated", {"width": 200, "height": 100})
    assert reply["results"] == [
        {
            "task": "<OD>",
            "text": None,
            "regions": [{"label": "red", "box": [20.1, 20.05, 100.1, 80.05]}],
            "finish_reason": "stop",
            "partial": False,
            "raw": "red<loc_100><loc_200><loc_500><loc_800>",
        }
    ]


def test_a_form_with_several_tasks(http):
    form = {"tasks": json.dumps(["caption", {"task": "detect"}]), "model": "eyes"}
    reply = http.post("/v1/tasks", data=form, files={"image": saved(picture("blue"))})
    caption, detection = ok(reply)["results"]
    assert caption["text"] == "A blue box."
    assert detection["regions"][0]["label"] == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_whatever_the_content_type(http, encoding):
    body = json.dumps({"image": RED, "task": "caption"}).encode(encoding)
    headers = {"content-type": "application/x-www-form-urlencoded"}
    assert (
        ok(http.post("/v1/tasks", content=body, headers=headers))["results"][0]["text"]
        == "A red box."
    )


def test_a_fine_tunes_own_token_has_its_locations_parsed(http):
    (result,) = ok(post(http, task="<TAGS>"))["results"]
    assert (result["text"], result["regions"][0]["box"]) == ("box", [0.3, 0.25, 0.7, 0.45])


def test_microsofts_format(http):
    assert ok(post(http, tasks=["detect", "<CAPTION>"], format="florence")) == {
        "<OD>": {"bboxes": [[20.1, 20.05, 100.1, 80.05]], "labels": ["red"]},
        "<CAPTION>": "A red box.",
    }


def test_a_cut_answer_says_so_and_invents_no_box(http):
    (result,) = ok(post(http, task="<OD>", max_tokens=4))["results"]
    assert (result["finish_reason"], result["partial"], result["regions"]) == ("length", True, [])


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"task": "captoin"}, 400, "Did you mean 'caption'?"),
        ({"task": "<CAPTOIN>"}, 400, "Did you mean '<CAPTION>'?"),
        ({"task": "layout", "model": "generated"}, 400, "Unknown task 'layout'"),
        ({"tasks": ["layout", "detect"]}, 400, "No one model"),
        ({"task": "ocr", "model": "doclin"}, 404, "Did you mean 'docling'?"),
        ({"task": "ocr", "tasks": ["ocr"]}, 400, "either `task`"),
        ({"task": "ocr", "regoin": [1, 2, 3, 4]}, 400, "Did you mean 'region'?"),
        ({"task": "find"}, 400, "needs `text`"),
        ({"task": "ocr_region", "region": [300, 0, 400, 50]}, 400, "200 x 100"),
        ({"task": "ocr_region", "region": [1, 2, 3]}, 400, "region"),
        ({"task": "find", "text": "x " * 2000}, 400, "holds 1024"),
        ({"tasks": ["ocr", "<OCR>"], "format": "florence"}, 400, "cannot be repeated"),
        ({"tasks": ["ocr"] * 33}, 413, "limits.tasks"),
        ({"task": "ocr", "image": "data:image/png,abc"}, 400, "`image`"),
        ({"task": "ocr", "image": "/etc/hostname"}, 400, "no local paths"),
        ({"task": "ocr", "image": data_url(b"not an image")}, 400, "Send JPEG"),
        ({"task": "ocr", "image": data_url(PAGE.read_bytes()[:3000])}, 400, "damaged"),
        ({"task": "ocr", "image": "x" * 20_000_000}, 413, "limits.request_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_fix_and_the_service_goes_on(http, body, status, words):
    assert words in refusal(post(http, **body), status)
    assert ok(post(http, task="caption"))["results"][0]["text"] == "A red box."


def test_health_models_and_docs(http):
    assert set(ok(http.get("/health"))["models"].values()) == {"ready"}
    florence, docling = ok(http.get("/v1/models"))["data"][:2]
    assert sum(bool(task["token"]) for task in florence["tasks"]) == 15
    assert len(docling["revision"]) == 40
    assert http.get("/docs").status_code == 200
    body = ok(http.get("/openapi.json"))["paths"]["/v1/tasks"]["post"]["requestBody"]
    assert "image" in body["content"]["multipart/form-data"]["schema"]["properties"]


@pytest.mark.parametrize("at_once", [False, True])
def test_all_cases(http, data, at_once):
    check_cases(http, data, "tiny", at_once)


def test_geometry_is_microsofts_and_labels_are_whole(http, data):
    for case in load_cases(data):
        reply = http.post(
            "/v1/tasks", json=request_for(data, case, "tiny") | {"format": "florence"}
        )
        ours, reference = ok(reply)[case["task"]], case["reference"]
        if isinstance(reference, str):
            assert ours == reference.strip()
            continue
        assert ours.keys() == reference.keys()
        for key, value in reference.items():
            if key.endswith("labels"):
                assert len(ours[key]) == len(value)
                assert all(label == "" or f"{label}<" in case["raw"] for label in ours[key])
            else:
                assert same_numbers(ours[key], value)
