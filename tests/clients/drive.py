"""Runs in the frameworks' environment: `drive.py CLIENT URL KEY FOLDER FIRST LONG SECOND`.

The client speaks FIRST, is interrupted at the first sound of LONG, and speaks SECOND. What it got for each is left in
FOLDER as 0.pcm, 1.pcm and 2.pcm, at 24 kHz, and the words that it learned, each with its start, in words.json.
"""

import asyncio
import json
import sys
from pathlib import Path


async def pipecat(protocol, url, key, texts, session, words):
    from pipecat.frames import frames
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineWorker
    from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
    from pipecat.services.deepgram.tts import DeepgramTTSService
    from pipecat.services.elevenlabs.tts import ElevenLabsHttpTTSService, ElevenLabsTTSService
    from pipecat.services.openai.tts import OpenAITTSService
    from pipecat.workers.runner import WorkerRunner

    if protocol == "openai":
        tts = OpenAITTSService(base_url=f"{url}/v1", api_key=key)
    elif protocol == "elevenlabs":
        settings = ElevenLabsTTSService.Settings(voice="john")
        tts = ElevenLabsTTSService(url=url.replace("http", "ws"), api_key=key, settings=settings)
    elif protocol == "elevenlabs-post":
        settings = ElevenLabsHttpTTSService.Settings(voice="john")
        tts = ElevenLabsHttpTTSService(base_url=url, api_key=key, settings=settings, aiohttp_session=session)
    else:
        tts = DeepgramTTSService(base_url=url.replace("http", "ws"), api_key=key)
    arrived, began = asyncio.Queue(), []

    def begin():
        began.clear()
        words.append([])

    class Speaker(FrameProcessor):
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            frame.metadata["came"] = self.get_clock().get_time()
            arrived.put_nowait(frame)
            await self.push_frame(frame, direction)
            if isinstance(frame, frames.TTSStoppedFrame):  # as a transport does, once it has played the audio
                await self.push_frame(frames.BotStoppedSpeakingFrame(), FrameDirection.UPSTREAM)

    async def audio_until(kind):
        audio = b""
        while True:
            frame = await arrived.get()
            if isinstance(frame, frames.TTSAudioRawFrame) and not began:
                began.append(frame.metadata["came"])
            if isinstance(frame, frames.TTSTextFrame) and frame.pts:
                words[-1].append((frame.text, (frame.pts - began[0]) / 1e9))
            audio += frame.audio if isinstance(frame, frames.TTSAudioRawFrame) else b""
            if isinstance(frame, kind):
                return audio

    async def reply(text):
        begin()
        tokens = [frames.LLMTextFrame(f"{word} ") for word in text.split()]
        await worker.queue_frames([frames.LLMFullResponseStartFrame(), *tokens, frames.LLMFullResponseEndFrame()])
        return await audio_until(frames.TTSStoppedFrame)

    worker, runner = PipelineWorker(Pipeline([tts, Speaker()]), enable_rtvi=False), WorkerRunner()
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await audio_until(frames.StartFrame)
    first = await reply(texts[0])
    if words[-1]:  # pipecat times the next words from when these have been played
        await asyncio.sleep(len(first) / 48000)
    begin()
    await worker.queue_frame(frames.TTSSpeakFrame(texts[1]))
    cut = await audio_until(frames.TTSAudioRawFrame)
    while "elevenlabs" in protocol and len(words[-1]) < 3:
        cut += await audio_until(frames.TTSTextFrame)
    await worker.queue_frame(frames.InterruptionFrame())
    cut += await audio_until(frames.InterruptionFrame)
    await asyncio.sleep(1)  # the user speaks
    second = await reply(texts[2])
    await worker.queue_frame(frames.EndFrame())
    await running
    return first, cut, second


async def livekit(protocol, url, key, texts, session, words):
    from livekit.agents import APIConnectOptions
    from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
    from livekit.plugins import deepgram, elevenlabs, openai

    once = APIConnectOptions(max_retry=0, timeout=60)

    async def hear(text, interrupt=False):
        words.append([])
        if protocol in ("deepgram", "elevenlabs"):
            stream = tts.stream(conn_options=once)
            for word in text.split():
                stream.push_text(f"{word} ")
            stream.end_input()
        else:
            stream = tts.synthesize(text, conn_options=once)
        audio = b""
        async with stream:  # leaving it is how an agent's session interrupts
            async for event in stream:
                audio += event.frame.data.tobytes()
                timed = event.frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, [])
                words[-1] += [(word.strip(), word.start_time) for word in timed]
                if interrupt and (protocol != "elevenlabs" or len(words[-1]) >= 3):
                    break
        return audio

    if protocol == "openai":
        tts = openai.TTS(base_url=f"{url}/v1", api_key=key)
    elif "elevenlabs" in protocol:  # with its own default voice, and mp3
        tts = elevenlabs.TTS(base_url=f"{url}/v1", api_key=key, http_session=session, encoding="mp3_24000_48")
        assert "john" in [voice.name for voice in await tts.list_voices()]
    else:
        tts = deepgram.TTS(base_url=f"{url}/v1/speak", api_key=key, http_session=session)
    heard = await hear(texts[0]), await hear(texts[1], interrupt=True), await hear(texts[2])
    await tts.aclose()
    return heard


async def main(client, url, key, folder, *texts):
    import aiohttp

    (framework, protocol), words = client.split("-", 1), []
    async with aiohttp.ClientSession() as session:
        heard = await {"pipecat": pipecat, "livekit": livekit}[framework](protocol, url, key, texts, session, words)
    for number, audio in enumerate(heard):
        (Path(folder) / f"{number}.pcm").write_bytes(audio)
    (Path(folder) / "words.json").write_text(json.dumps(words))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
