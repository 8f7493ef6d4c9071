"""Runs in the frameworks' environment: `drive.py CLIENT URL KEY FOLDER FIRST LONG SECOND`.

The client speaks FIRST, is interrupted at the first sound of LONG, and speaks SECOND. What it got for each is left in
FOLDER as 0.pcm, 1.pcm and 2.pcm, at 24 kHz.
"""

import asyncio
import sys
from pathlib import Path


async def pipecat(protocol, url, key, texts):
    from pipecat.frames import frames
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineWorker
    from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
    from pipecat.services.deepgram.tts import DeepgramTTSService
    from pipecat.services.openai.tts import OpenAITTSService
    from pipecat.workers.runner import WorkerRunner

    if protocol == "openai":
        tts = OpenAITTSService(base_url=f"{url}/v1", api_key=key)
    else:
        tts = DeepgramTTSService(base_url=url.replace("http", "ws"), api_key=key)
    arrived = asyncio.Queue()

    class Speaker(FrameProcessor):
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            arrived.put_nowait(frame)
            await self.push_frame(frame, direction)
            if isinstance(frame, frames.TTSStoppedFrame):  # as a transport does, once it has played the audio
                await self.push_frame(frames.BotStoppedSpeakingFrame(), FrameDirection.UPSTREAM)

    async def audio_until(kind):
        audio = b""
        while True:
            frame = await arrived.get()
            audio += frame.audio if isinstance(frame, frames.TTSAudioRawFrame) else b""
            if isinstance(frame, kind):
                return audio

    async def reply(text):
        words = [frames.LLMTextFrame(f"{word} ") for word in text.split()]
        await worker.queue_frames([frames.LLMFullResponseStartFrame(), *words, frames.LLMFullResponseEndFrame()])
        return await audio_until(frames.TTSStoppedFrame)

    worker, runner = PipelineWorker(Pipeline([tts, Speaker()]), enable_rtvi=False), WorkerRunner()
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await audio_until(frames.StartFrame)
    first = await reply(texts[0])
    await worker.queue_frame(frames.TTSSpeakFrame(texts[1]))
    cut = await audio_until(frames.TTSAudioRawFrame)
    await worker.queue_frame(frames.InterruptionFrame())
    cut += await audio_until(frames.InterruptionFrame)
    await asyncio.sleep(1)  # the user speaks
    second = await reply(texts[2])
    await worker.queue_frame(frames.EndFrame())
    await running
    return first, cut, second


async def livekit(protocol, url, key, texts):
    import aiohttp
    from livekit.agents import APIConnectOptions
    from livekit.plugins import deepgram, openai

    once = APIConnectOptions(max_retry=0, timeout=60)

    async def hear(text, interrupt=False):
        if protocol == "deepgram":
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
                if interrupt:
                    break
        return audio

    async with aiohttp.ClientSession() as session:
        if protocol == "openai":
            tts = openai.TTS(base_url=f"{url}/v1", api_key=key)
        else:
            tts = deepgram.TTS(base_url=f"{url}/v1/speak", api_key=key, http_session=session)
        heard = await hear(texts[0]), await hear(texts[1], interrupt=True), await hear(texts[2])
        await tts.aclose()
    return heard


if __name__ == "__main__":
    client, url, key, folder, *texts = sys.argv[1:]
    framework, protocol = client.split("-", 1)
    heard = asyncio.run({"pipecat": pipecat, "livekit": livekit}[framework](protocol, url, key, texts))
    for number, audio in enumerate(heard):
        (Path(folder) / f"{number}.pcm").write_bytes(audio)
