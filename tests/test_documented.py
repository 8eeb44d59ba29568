"""What the docs promise to programs. Remove or change an entry only together with an upgrade step in the changelog."""

import ast
import inspect
import pkgutil
import shlex

import pytest
from tfx.types import Channel, standard_artifacts

from offnorm import components, engine
from offnorm.pipeline import cli
from offnorm.runtime import cli as runtime_cli
from offnorm.runtime.line import server
from offnorm.runtime.line.inspector import Inspector
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.model.options import Options
from tests import red_model

LOAD_OPTIONS = "false_alarm_rate=None, threshold=None, min_area=0, check_rate=None"
HOOKS = "on_start on_stage_start on_steps on_validation on_epoch_end on_stage_end on_checkpoint on_end"
# Below `offnorm.`. The classes that users get only as results have no promised path.
MODEL, PREDICTION = "export.saved_model.model.Model", "runtime.model.prediction.Prediction"
CALLS = f"""
load(model, *, {LOAD_OPTIONS})
runtime.model.onnx_model.load(model, *, {LOAD_OPTIONS}, threads=None, device="auto")
{MODEL}.predict(self, images, *, bgr=False)
{MODEL}.stream(self, images, *, bgr=False)
{MODEL}.run(self, signature, batch)
pipeline.load_config(preset=None, file=None, assignments=(), *, data=None, root=None)
pipeline.create_pipeline(config)
config.Config()
config.scoring.SlideSettings()
config.training.NetworkSettings()
components.DataPrep(data, config, after=None, fingerprint=None)
components.StatisticsGen(properties)
components.SchemaGen(statistics, config)
components.Chooser(examples, config)
components.ReconstructionTrainer(examples, config, anomalies=None, schema=None, properties=None, vertex_job=None, \
choices=None)
components.ErrorDistributionTrainer(examples, reconstructor, config)
components.ThresholdTrainer(examples, reconstructor, distribution, config, labelled=None)
components.Exporter(reconstructor, distribution, thresholds, properties, config)
components.Adapter(model, normals, config, fingerprint=None)
components.Learner(model, verdicts, config, examples=None, fingerprint=None)
components.Evaluator(model, examples, config, reconstructor=None, anomalies=None, schema=None, properties=None, \
baseline=None)
components.Pusher(model, blessing, config, examples=None)
components.BatchScorer(model, images, maps=False, overlays=False, fingerprint=None)
components.SlideScorer(model, slides, settings=None, annotations=None, fingerprint=None)
reconstructors.Reconstructor(context)
reconstructors.Reconstructor.stride_for(settings)
reconstructors.Reconstructor.reconstruct(self, tiles)
reconstructors.Reconstructor.networks(self)
reconstructors.Reconstructor.stages(self, data)
reconstructors.Reconstructor.learned(self)
reconstructors.Reconstructor.finish(self)
reconstructors.Reconstructor.reconstruct_held_out(self, tiles, fold)
reconstructors.Reconstructor.generate(self, latents)
reconstructors.Reconstruction(errors, diffuse=None, image=None, latent=None)
reconstructors.TrainingData.cached(self, name, dataset)
backbones.Backbone(settings, depth)
backbones.Backbone.patch(settings)
backbones.Backbone.width(self, block)
backbones.Backbone.__call__(self, images, blocks)
engine.Network(name, parts, settings)
engine.Stage(name, data, size, batch_size, turns, epochs=1, max_steps=None, shuffle=True, review=None)
engine.Turn(networks, losses, every=1)
engine.Loss(networks, terms)
data.synthetic.write_set(folder, train=80, test=6, side=160, seed=0)
slides.synthetic.tissue_disc(side, seed=0)
slides.synthetic.write_array(path, pixels, mpp=0.5)
"""
ATTRIBUTES = {
    "OffnormError": "args",
    PREDICTION: "path score p_value is_anomaly product answer anomaly_map regions size extras properties note error",
    "runtime.model.regions.Region": "x y width height area peak",
    "runtime.model.card.Card": "id kind frame thresholds",
    "reconstructors.Reconstructor": "stride flexible needs_colour distance one_pass training_format",
    "reconstructors.Context": "settings frame seed images classes",
    "reconstructors.TrainingData": "tiles validation tile_count records",
    "engine.Step": "uniform normal permutation",
    "engine.Position": "stage step epoch run_step",
    "engine.Callback": HOOKS,
}
VERDICT_FLAGS = "--false-alarm-rate 0.01 --threshold 4.5 --min-area 50 --check-rate 0.2"
TRAINING_FLAGS = "--preset fast --config a.yaml --set seed=1"
COMMANDS = f"""
demo --out RUN
train DATA --out RUN {TRAINING_FLAGS} --runner beam
predict MODEL A B --out DIR --maps --overlays --beam-arg=--direct_num_workers=4 {VERDICT_FLAGS}
evaluate MODEL DATA --out DIR --set seed=1
adapt MODEL NORMALS --out DIR --set seed=1 --confirmed
recalibrate MODEL DATA --out DIR --set seed=1 --confirmed
review MODEL A B --out DIR --port 0 --no-browser
learn MODEL VERDICTS --out DIR --set seed=1
slide MODEL A B --out DIR --annotations PATH --set mpp=1 --beam-arg=--direct_num_workers=4
export MODEL --check A B --out DIR --format litert --quantise
export MODEL --check A B --out DIR --format onnx --precision int8
compile DATA --out FILE {TRAINING_FLAGS} --pipeline-root URI --image NAME --spec-version 2.0
submit FILE --host URL --namespace NAME --data DATA --no-fingerprint
submit FILE --project NAME --region NAME --endpoint URL --service-account NAME
info RUN
prune RUN --keep 3
"""
RUNTIME_COMMANDS = f"""
predict DIR A B --out OUT --maps --overlays --threads 1 --device cuda {VERDICT_FLAGS}
serve DIR --port 0 --host HOST --token T --open --max-body 1 --queue 1 --keep K --quota 1 --threads 1 {VERDICT_FLAGS}
watch DIR FOLDER --out OUT --maps --overlays --settle 1 --patience 1 --keep K --quota 1 --threads 1 {VERDICT_FLAGS}
"""
ROUTES = {"POST /predict", "POST /v1/models/{model_name}:predict", "GET /v1/models/{model_name}"}
ROUTES |= {"GET /health", "GET /metrics"}


@pytest.mark.parametrize("call", CALLS.strip().splitlines(), ids=lambda call: call.partition("(")[0])
def test_a_name_takes_its_documented_arguments(call):
    name, _, arguments = call.partition("(")
    promised = ast.parse(f"def f({arguments}: pass").body[0].args
    found = inspect.signature(pkgutil.resolve_name(f"offnorm.{name}"))
    by_place, by_name = ([argument.arg for argument in some] for some in (promised.args, promised.kwonlyargs))
    assert list(found.parameters)[: len(by_place)] == by_place
    found.bind(*by_place, **dict.fromkeys(by_name))  # which fails if a further one is required
    defaults = [*zip(reversed(by_place), reversed(promised.defaults), strict=False)]
    for argument, default in [*defaults, *zip(by_name, promised.kw_defaults, strict=True)]:
        assert found.parameters[argument].default == ast.literal_eval(default), argument


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_class_has_its_documented_attributes(name):
    found = pkgutil.resolve_name(f"offnorm.{name}")
    assert set(ATTRIBUTES[name].split()) <= {*dir(found), *inspect.get_annotations(found)}


@pytest.mark.parametrize(
    ("program", "lines"), [(cli, COMMANDS), (runtime_cli, RUNTIME_COMMANDS)], ids=["full", "light"]
)
def test_each_command_takes_its_documented_flags(program, lines):
    for words in map(shlex.split, lines.strip().splitlines()):
        assert program.parser().parse_args(words).command == words[0]


def test_the_two_classes_whose_signatures_do_not_tell():
    """TFX wraps the first one's constructor, and the engine makes the second."""
    statistics, schema = Channel(type=standard_artifacts.ExampleStatistics), Channel(type=standard_artifacts.Schema)
    assert "anomalies" in components.ExampleValidator(statistics, schema=schema).outputs
    assert {"stage", "progress", "dtype"} <= set(vars(engine.Step(0.0, None, 1, "float32")))


def test_the_server_has_its_documented_routes(tmp_path):
    app = server.create_app(Inspector(Latest(str(red_model.write(tmp_path)), Options()), None), server.Limits())
    paths = app.openapi()["paths"]
    assert {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods} >= ROUTES
    assert {"map", "overlay", "name", "camera"} <= {one["name"] for one in paths["/predict"]["post"]["parameters"]}
    assert app.openapi_url == "/openapi.json"
