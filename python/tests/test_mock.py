"""The `openai` package against `ttft mock`. One test watches the wall clock, so it needs a quiet machine."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest

GUIDE = (Path(__file__).parents[2] / "docs/guides/time-the-first-token.md").read_text("utf-8")
QUESTION = {"model": "any", "messages": [{"role": "user", "content": "word" * 40}]}
FLEET = """
timing.step = "1ms"
engine = { block_size = 16, max_model_len = 100000 }
workload = { rate = 1, requests = 1, prompt_tokens = 1, reasoning_tokens = 4, answer_tokens = 3 }
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@pytest.fixture
def start():
    """Starts `ttft` with these arguments, and returns the first line that it prints."""
    with ExitStack() as stack:

        def started(*arguments):
            command = [sys.executable, "-m", "ttft", *arguments]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            return server.stdout.readline().strip()

        yield started


@pytest.fixture
def client(start):
    def of(more=""):
        Path("fleet.toml").write_text(FLEET + more)
        return openai.OpenAI(base_url=start("mock", "fleet.toml", "--port", "0"), api_key="unused", max_retries=0)

    return of


def test_the_guides_commands_give_its_figures(start):
    for file in blocks("toml") + blocks("python"):
        Path(file.splitlines()[0].removeprefix("# ")).write_text(file)
    servers, ask = blocks("sh")
    for line in servers.splitlines():
        port = re.search(r"--port (\d+)", line)[1]
        ask = ask.replace(f"http://127.0.0.1:{port}/v1", start(*shlex.split(line.replace(port, "0"))[1:]))
    printed = subprocess.run([sys.executable, *shlex.split(ask)[1:]], capture_output=True, text=True, check=True).stdout
    got, due = ([float(seconds) for seconds in re.findall(r"[\d.]+", text)] for text in (printed, blocks("text")[0]))
    # A token is never early. A busy machine may make it late.
    assert all(want <= seconds <= want + 0.4 for seconds, want in zip(got, due, strict=True)), printed


def test_a_response_is_the_same_in_one_piece_and_in_a_stream(client):
    chat = client().chat.completions
    whole = chat.create(**QUESTION)
    *chunks, last = chat.create(**QUESTION, stream=True, stream_options={"include_usage": True})
    message, deltas = whole.choices[0].message, [chunk.choices[0].delta for chunk in chunks]
    assert (len(message.reasoning_content.split()), len(message.content.split())) == (4, 3)
    assert [bool(delta.content) for delta in deltas] == [False] * 4 + [True] * 3 + [False]
    assert message.role == deltas[0].role == "assistant"
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "stop"
    for usage, cached in [(whole.usage, 0), (last.usage, 32)]:
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (40, 7, 47)
        assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens_details.reasoning_tokens) == (
            cached,
            4,
        )


def test_models_and_plain_completions(client):
    api = client()
    [model] = api.models.list()
    completion = api.completions.create(
        model=model.id, prompt=[1, 2, 3], max_tokens=20, extra_body={"ignore_eos": True}
    )
    assert (model.id, completion.usage.prompt_tokens, len(completion.choices[0].text.split())) == ("fleet", 3, 20)


def test_refusals_and_a_broken_stream_raise_the_packages_errors(client):
    chat = client("limits.requests_per_minute = 1\nincident = { start = '5s', duration = '1h', down = true }").chat
    with pytest.raises(openai.BadRequestError) as too_long:
        chat.completions.create(**QUESTION, max_tokens=100_000)
    assert too_long.value.code == "context_length_exceeded"
    stream = chat.completions.create(**QUESTION, stream=True, max_tokens=50_000, extra_body={"ignore_eos": True})
    with pytest.raises(openai.RateLimitError):
        chat.completions.create(**QUESTION)
    with pytest.raises(openai.APIError, match="down"):
        list(stream)
