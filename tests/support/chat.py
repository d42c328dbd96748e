"""What every family's chat must do, checked with the real openai SDK."""

from openai import OpenAI


def client_of(http):
    return OpenAI(base_url=f"{http.base_url}/v1", api_key="any", max_retries=0)


def whole_and_streamed(client, **request):
    """The unstreamed reply, once the stream has been found to say the same."""
    request = {"logprobs": True, "top_logprobs": 2, "seed": 1} | request
    whole = client.chat.completions.create(**request)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**request, **options)
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        parts = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [
            choice.finish_reason
        ]
        tokens = choice.logprobs.content
        assert [t.bytes for part in parts for t in part.logprobs.content] == [
            t.bytes for t in tokens
        ]
        assert (
            b"".join(bytes(t.bytes) for t in tokens).decode(errors="replace")
            == choice.message.content
        )
        for token in tokens:
            assert len(token.top_logprobs) == 2
            for shown in (token, *token.top_logprobs):
                assert shown.token == bytes(shown.bytes).decode(errors="backslashreplace")
    return whole
