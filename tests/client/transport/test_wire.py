"""The client's own gRPC messages, and the codes that carry errors through Triton."""

import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import serialize_byte_tensor

from wayra.protocol import error_codes, errors
from wayra.transport import messages, wire


def test_nvidias_messages_read_our_requests():
    inputs = {"text": [b"a", b""], "stride": 2**40, "tokens": True, "threshold": 0.25}
    request = wire.encode("nli", inputs, ["logits"], interactive=True)
    request.id = "one"
    theirs = service_pb2.ModelInferRequest.FromString(request.SerializeToString())
    text, stride, tokens, threshold = (each.contents for each in theirs.inputs)
    assert (theirs.model_name, theirs.id, theirs.outputs[0].name) == ("nli", "one", "logits")
    assert theirs.parameters["priority"].uint64_param == 1
    assert (text.bytes_contents, stride.int64_contents) == ([b"a", b""], [2**40])
    assert (tokens.bool_contents, threshold.fp32_contents) == ([True], [0.25])


def test_we_read_nvidias_responses():
    strings, numbers = np.array([b"", "ñ".encode() * 200], object), np.eye(2, dtype=np.float32)
    theirs = service_pb2.ModelInferResponse(model_name="nli", model_version="1")
    theirs.outputs.add(name="error", datatype="BYTES", shape=[2])
    theirs.outputs.add(name="logits", datatype="FP32", shape=[2, 2])
    theirs.raw_output_contents.extend([serialize_byte_tensor(strings).item(), numbers.tobytes()])
    found = wire.decode(messages.ModelInferResponse.FromString(theirs.SerializeToString()))
    assert found["error"].tolist() == strings.tolist() and (found["logits"] == numbers).all()


@pytest.mark.parametrize(
    "error",
    [
        errors.InputError("no index"),
        errors.InputError("index 7: it quotes [code: overloaded] and\na line", 0),
        errors.InputError("it ends with a caller's [code: not_finite 1]"),
        errors.RequestTooLargeError("too much"),
        errors.StageInputError("broken"),
        errors.NotFiniteError("overflow"),
        errors.NotFiniteError("overflow", [0, 12]),
        errors.RestartingError("down"),
        errors.OverloadedError("full"),
        errors.ServerError("internal"),
    ],
    ids=repr,
)
def test_an_error_arrives_as_it_was_raised(error):
    found = error_codes.decode(error_codes.encode(error))
    assert (type(found), str(found), vars(found)) == (type(error), str(error), vars(error))


def test_tritons_own_messages_have_no_code():
    assert error_codes.decode("Exceeds maximum queue size") is None


def test_every_error_has_a_code_of_its_own():
    kinds = [kind for kind in vars(errors).values() if hasattr(kind, "code")]
    assert len({kind.code for kind in kinds}) == len(kinds) > 10
