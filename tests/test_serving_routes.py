"""What `serve` says of a real model, against TensorFlow Serving's own messages and the SavedModel's signatures."""

from base64 import b64encode

import numpy as np
import pytest
from fastapi.testclient import TestClient
from google.protobuf import json_format
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, model_pb2

from offnorm.base import files
from offnorm.runtime.line import server
from offnorm.runtime.line.inspector import Inspector
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.model import card
from offnorm.runtime.model.options import Options
from tests import released


def forms(tensors):
    return {name: (one.dtype, tuple(dim.size for dim in one.tensor_shape.dim)) for name, one in tensors.items()}


@pytest.mark.parametrize("name", ["learned", "products"])
def test_the_metadata_are_those_of_the_saved_model(name, once):
    old = released.shared(once)
    client = TestClient(server.create_app(Inspector(Latest(str(old / "onnx" / name), Options())), server.Limits()))
    reply = client.get("/v1/models/line2/metadata").json()
    part = old / "fresh/000.png"
    spec = json_format.ParseDict(reply["model_spec"], model_pb2.ModelSpec())
    assert (spec.name, spec.version.value) == ("line2", 1)
    ours = json_format.ParseDict(reply["metadata"]["signature_def"], get_model_metadata_pb2.SignatureDefMap())
    saved = files.read(files.join(card.find(str(old / name)), card.GRAPH_FILE))
    (graph,) = saved_model_pb2.SavedModel.FromString(saved).meta_graphs
    assert set(ours.signature_def) == set(graph.signature_def) - {"__saved_model_init_op"}
    known = {name: form for one in graph.signature_def.values() for name, form in forms(one.outputs).items()}
    for signature, said in ours.signature_def.items():
        real = graph.signature_def[signature]
        assert forms(said.inputs) == forms(real.inputs) and said.method_name == real.method_name
        image = (
            np.asarray(Image.open(part)).tolist()
            if signature == "pixels"
            else {"b64": b64encode(part.read_bytes()).decode()}
        )
        call = {"signature_name": signature, "inputs": [image]}
        outputs = client.post("/v1/models/line2:predict", json=call).json()["outputs"]
        assert set(said.outputs) == set(outputs) - {"error", "note"}
        assert forms(said.outputs).items() <= known.items()
    status = json_format.Parse(client.get("/v1/models/line2").text, get_model_status_pb2.GetModelStatusResponse())
    assert status.model_version_status[0].state == get_model_status_pb2.ModelVersionStatus.AVAILABLE
