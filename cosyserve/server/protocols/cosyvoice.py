"""The form routes of CosyVoice's own server. They answer with 16-bit PCM at 24 kHz."""

from typing import Annotated, Any

from fastapi import APIRouter, File, Form, Response, UploadFile

from cosyserve.audio.encode import ENCODERS
from cosyserve.engine.admission import Ticket
from cosyserve.engine.interface import BaseEngine
from cosyserve.server.settings import ServerSettings
from cosyserve.server.web.admission import Admitted, AdmittedRoute
from cosyserve.server.web.schemas import engine_options
from cosyserve.server.web.streaming import AudioResponse, audio_answer

MARKER = "<|endofprompt|>"
SYSTEM = "You are a helpful assistant."
FIELDS = {
    "text": "tts_text",
    "voice": "spk_id",
    "ref_audio": "prompt_wav",
    "ref_text": "prompt_text",
    "instructions": "instruct_text",
}

Text = Annotated[str, Form(description="The text to speak.", examples=["Hello there."])]
Speaker = Annotated[str, Form(examples=["john"])]
Clip = Annotated[UploadFile, File(description="The clip to clone.")]


def routes(engine: BaseEngine, _settings: ServerSettings) -> APIRouter:
    router = APIRouter(tags=["CosyVoice's server"], default_response_class=Response, route_class=AdmittedRoute)

    def answer(ticket: Ticket, text: str, voice: str | None = None, instruction: str = "", **options: Any) -> Response:
        # Upstream's callers may write an instruction in front of the text.
        prefix, _, text = text.rpartition(MARKER)
        instruction = (instruction or prefix).replace(MARKER, "").strip().removeprefix(SYSTEM).strip()
        options = engine_options("pcm", instructions=instruction, **options)
        return AudioResponse(
            engine.astream(text, voice, ticket=ticket, **options), ENCODERS["pcm"], options["sample_rate"], FIELDS
        )

    async def inference_sft(ticket: Admitted, tts_text: Text, spk_id: Speaker) -> Response:
        """Speaks in a built-in or stored voice."""
        return answer(ticket, tts_text, spk_id)

    async def inference_zero_shot(
        ticket: Admitted, tts_text: Text, prompt_text: Annotated[str, Form()], prompt_wav: Clip
    ) -> Response:
        """Clones a clip, given its words."""
        return answer(ticket, tts_text, ref_audio=await prompt_wav.read(), ref_text=prompt_text)

    async def inference_cross_lingual(ticket: Admitted, tts_text: Text, prompt_wav: Clip) -> Response:
        """Clones a clip without its words."""
        return answer(ticket, tts_text, ref_audio=await prompt_wav.read())

    async def inference_instruct(
        ticket: Admitted, tts_text: Text, spk_id: Speaker, instruct_text: Annotated[str, Form()]
    ) -> Response:
        """Speaks in a built-in or stored voice and follows an instruction."""
        return answer(ticket, tts_text, spk_id, instruct_text)

    async def inference_instruct2(
        ticket: Admitted, tts_text: Text, instruct_text: Annotated[str, Form()], prompt_wav: Clip
    ) -> Response:
        """Clones a clip and follows an instruction."""
        return answer(ticket, tts_text, instruction=instruct_text, ref_audio=await prompt_wav.read())

    for route in (inference_sft, inference_zero_shot, inference_cross_lingual, inference_instruct, inference_instruct2):
        router.post(f"/{route.__name__}", responses=audio_answer("pcm"))(route)
        router.get(f"/{route.__name__}", include_in_schema=False)(route)  # with a body, which OpenAPI can't describe
    return router
