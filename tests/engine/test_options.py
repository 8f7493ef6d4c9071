"""An engine's option is one field, which gives Engine's argument, the flag and the check."""

import argparse
import inspect
import pydoc
from dataclasses import fields

import pytest

from cosyserve import ConfigurationError, Engine
from cosyserve.cli.commands import serve
from cosyserve.cli.options import engine_arguments
from cosyserve.options import EngineOptions


def served_with(*flags):
    serve.add_flags(parser := argparse.ArgumentParser())
    return engine_arguments(parser.parse_args(flags))


def test_each_field_is_an_argument_that_help_shows_and_a_flag():
    names, parameters = [field.name for field in fields(EngineOptions)], inspect.signature(Engine).parameters
    assert list(parameters) == list(served_with()) == names
    assert [name for name in names if parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY] == ["model"]
    assert "cache_gb: float | None = None" in pydoc.plain(pydoc.render_doc(Engine))


def test_flags_are_parsed_by_their_fields_types():
    flags = "--eager", "--no-fuse", "--cache-gb=0.5", "--flow-steps=3", "--drain-timeout=2.5"
    chosen = {"eager": True, "fuse": False, "cache_gb": 0.5, "flow_steps": 3, "drain_timeout": 2.5}
    servers = {"max_queue": 64, "step_timeout": 180, "voice_aliases": {}}
    assert EngineOptions(**served_with(*flags)) == EngineOptions(**chosen, **servers)


def test_a_wrong_argument_is_a_type_error():
    with pytest.raises(TypeError, match="cache_mb"):
        Engine(cache_mb=1)
    with pytest.raises(TypeError, match="positional"):
        Engine("starter", "cpu")


@pytest.mark.parametrize(
    "options", [{"cache_gb": "1"}, {"max_queue": 0}, {"flow_backend": "jax"}, {"voice_aliases": {"alloy": 1}}]
)
def test_a_bad_value_is_named(options):
    with pytest.raises(ConfigurationError, match=f"{next(iter(options))} must be"):
        Engine(**options)
