import pytest

from models.faults import ConfigError
from tests.support.onnx_models import save
from tests.support.routing import Routing

FIELDS = "fields: {a: float, b: float, c: float, kind: str, xs: list, photo: str, blob: bytes}"


@pytest.fixture
def routing(tmp_path):
    """A feed whose step `m` has this model. With `input: content`, its messages are pictures."""

    def build(model, step, more="", **options):
        if model is not None:
            save(model, tmp_path)
        decoding = "format: raw" if "input: content" in step else FIELDS
        enrich = f"enrich: {{m: {{model: m.onnx, {step}}}}}"
        return Routing(
            f"feeds: {{f: {{from: line, {decoding}, {enrich}, {more}}}}}", tmp_path, **options
        )

    return build


@pytest.fixture
def ask(routing):
    def answers(model, step, *payloads):
        outcome = routing(model, step).send(*payloads)
        assert len(outcome.readings) == len(payloads)
        return [each["m"] for each in outcome.data]

    return answers


@pytest.fixture
def refusal(routing):
    def fault(model, step, more=""):
        with pytest.raises(ConfigError) as raised:
            routing(model, step, more)
        return str(raised.value)

    return fault
