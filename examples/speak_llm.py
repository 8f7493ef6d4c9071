"""Speaks a chat model's reply while it is still being written.

    python examples/speak_llm.py                  # a scripted reply, into reply.wav
    python examples/speak_llm.py "Tell me a joke." --url http://127.0.0.1:8080/v1 --llm NAME
    python examples/speak_llm.py -o - | ffplay -nodisp -autoexit -f s16le -ar 24000 -

--url takes any OpenAI-style chat endpoint. It needs `pip install openai`, and reads OPENAI_API_KEY if that is set.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterable, Iterator

import numpy as np

from cosyserve import Engine, Speech

SCRIPTED = "Good evening! Your table for **2** will be ready soon. Please take a seat by the window."


def scripted_reply() -> Iterator[str]:
    """Stands in for a chat model: a few characters at a time, with no regard for words."""
    for start in range(0, len(SCRIPTED), 4):
        time.sleep(0.05)
        yield SCRIPTED[start : start + 4]


def chat_reply(url: str, llm: str, prompt: str) -> Iterator[str]:
    from openai import OpenAI

    client = OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    with client.chat.completions.create(
        model=llm, messages=[{"role": "user", "content": prompt}], stream=True
    ) as reply:
        for event in reply:
            if event.choices and event.choices[0].delta.content:
                yield event.choices[0].delta.content


def shown(fragments: Iterable[str]) -> Iterator[str]:
    for fragment in fragments:
        print(fragment, end="", file=sys.stderr, flush=True)
        yield fragment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Greet a guest at a restaurant in two sentences.")
    parser.add_argument("--url", help="the chat endpoint's base URL")
    parser.add_argument("--llm", default="default", help="the chat model's name")
    parser.add_argument("--model", default="starter", help="the speech model (%(default)s)")
    parser.add_argument("-o", "--output", default="reply.wav", help="a file, or - for live 16-bit samples")
    args = parser.parse_args()

    reply = chat_reply(args.url, args.llm, args.prompt) if args.url else scripted_reply()
    chunks = []
    with Engine(args.model) as engine:
        for chunk in engine.stream(shown(reply)):  # speech starts with the first sentence or clause
            chunks.append(chunk.samples)
            if args.output == "-":
                sys.stdout.buffer.write((chunk.samples * 32767).astype("<i2").tobytes())
                sys.stdout.buffer.flush()
    speech = Speech(np.concatenate(chunks), engine.sample_rate, tokens=[])
    if args.output != "-":
        speech.save(args.output)
    print(f"\n[{speech.duration:.1f} s of speech in {len(chunks)} chunks]", file=sys.stderr)


if __name__ == "__main__":
    main()
