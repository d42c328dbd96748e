import json
import shutil
from importlib import resources

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from tests.support import mistral, model_at, qwen
from vlmserve.processors.messages import Token, text_of
from vlmserve.processors.tokens.decoding import Transcript, readable

SENTENCEPIECE = resources.files("mistral_common") / "data/tokenizer.model.v1"
TEXT = st.text("ab \n。，猫访蜿蜒한국어똠😊🦩👩‍🔬é", max_size=30)


class Kinds(dict):
    def _repr_pretty_(self, printer, cycle):  # or hypothesis prints whole vocabularies
        printer.text("kinds")


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """Each real vocabulary as we read it, with its own library's encode and decode."""
    folders = {
        name: tmp_path_factory.mktemp(name)
        for name in ("bpe", "pieces", "tekken_240911", "tekken_240718")
    }
    qwen.write_json(folders["bpe"], config={"eos_token_id": 151645})
    qwen.tokenizer().save(str(folders["bpe"] / "tokenizer.json"))
    llama = {"tokenizer_class": "LlamaTokenizer"}
    qwen.write_json(
        folders["pieces"], config={"model_type": "llama", "eos_token_id": 2}, tokenizer_config=llama
    )
    shutil.copy(SENTENCEPIECE, folders["pieces"] / "tokenizer.model")
    found = Kinds()
    for name in ("bpe", "pieces"):
        model = model_at(folders[name])
        found[name] = (
            model.spec.vocabulary,
            lambda text, model=model: (
                model.spec.tokenizer.encode(text, add_special_tokens=False).ids
            ),
            lambda ids, model=model: model.spec.tokenizer.decode(ids, skip_special_tokens=False),
        )
    for file in (mistral.PIXTRAL_TEKKEN, mistral.NEMO_TEKKEN):
        qwen.write_json(folders[file.stem], params={})
        tekken = Tekkenizer.from_file(shutil.copy(file, folders[file.stem] / "tekken.json"))
        found[file.stem] = (
            model_at(folders[file.stem]).spec.vocabulary,
            lambda text, tekken=tekken: tekken.encode(text, False, False),
            lambda ids, tekken=tekken: tekken.decode(ids, SpecialTokenPolicy.KEEP),
        )
    return found


def stream(vocabulary, ids, **options):
    """The deltas of feeding one token at a time, and the whole text."""
    transcript, deltas = Transcript(vocabulary, **options), []
    for id_ in ids:
        transcript.add(Token(id_, vocabulary[id_]))
        if transcript.stopped:
            break
        deltas.append(text_of(transcript.release(final=False)))
    deltas.append(text_of(transcript.release(final=True)))
    assert "".join(deltas) == text_of(transcript.tokens)
    return deltas


KINDS = st.sampled_from(["bpe", "pieces", "tekken_240911"])


@given(KINDS, TEXT)
def test_text_streams_in_whole_characters(kinds, kind, text):
    vocabulary, encode, decode = kinds[kind]
    ids = encode(text)
    deltas = stream(vocabulary, ids)
    assert "".join(deltas) == decode(ids) == vocabulary.decode(ids)
    assert "\ufffd" not in "".join(deltas + [readable(vocabulary[id_]) for id_ in ids])


@given(KINDS, st.data())
def test_random_ids_decode_as_the_tokenizer_does(kinds, kind, data):
    vocabulary, _, decode = kinds[kind]
    anywhere = st.integers(0, len(vocabulary.pieces) - 1)
    ids = data.draw(
        st.lists(anywhere | st.integers(90, 260) | st.integers(1120, 1255), max_size=20)
    )
    shown = [id_ for id_ in ids if id_ not in vocabulary.hidden]
    ours = "".join(stream(vocabulary, ids))
    if kind == "pieces" and "\ufffd" in ours:
        # Its libraries disagree on bytes that are no character. We keep all that is one.
        assert set(decode(shown)) <= set(ours)
    else:
        assert ours == decode(shown)


@given(KINDS, TEXT, st.lists(TEXT.map(lambda text: text[:3]).filter(bool), max_size=2))
def test_a_stop_string_is_never_sent(kinds, kind, text, stops):
    vocabulary, encode, decode = kinds[kind]
    whole = decode(ids := encode(text))
    first = min(
        ((whole.find(s) + len(s), whole.find(s)) for s in stops if s in whole), default=(0, None)
    )
    assert "".join(stream(vocabulary, ids, stops=stops)) == whole[: first[1]]


def test_parts_of_a_character(kinds):
    tekken = kinds["tekken_240718"][0]
    assert stream(tekken, [5538, 1191, 130282]) == ["", "访", "CY", ""]
    assert [readable(tekken[id_]) for id_ in (5538, 1191, 1492)] == [
        "\\xe8\\xae",
        "\\xbf",
        " \\xc3",
    ]


def test_no_id_raises(kinds):
    for vocabulary, _, _ in kinds.values():
        assert all(isinstance(readable(vocabulary[id_]), str) for id_ in range(152_064))


def test_real_outputs(kinds, data):
    vectors = json.loads((data / "vectors.json").read_text())
    for case in vectors["tekken"]:
        assert (
            "".join(stream(kinds[case["tokenizer"].removesuffix(".json")][0], case["ids"]))
            == case["text"]
        )
    case = vectors["qwen_logprob_tokens"]
    assert [readable(kinds["bpe"][0][id_]) for id_ in case["ids"]] == case["tokens"]
