from tests.support import dots as generated
from tests.support import offline, qwen
from vlmserve.processors.families.dots.family import LAYOUT


def test_pages_of_mixed_sizes_in_one_batch_after_memory_profiling(dots, tmp_path):
    red, blue = generated.page("red"), generated.page("blue")
    prompts = [(red, LAYOUT), (blue.resize((300, 200)), LAYOUT), (blue, LAYOUT)]
    first, _, third = offline.generate(tmp_path, dots, prompts, 400, max_model_len=8192).ids
    tokenizer = qwen.tokenizer(generated.SPECIAL)
    assert first == tokenizer.encode(generated.ANSWERS["red", LAYOUT]).ids
    assert third == tokenizer.encode(generated.ANSWERS["blue", LAYOUT]).ids
