import copy

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import timm
import torch
from sklearn.model_selection import GroupKFold, cross_val_score

from mgscale.datasets.discover import load_catalog
from mgscale.masses.backbones import Backbones, Pooler, view_of
from mgscale.masses.cases import find_masses
from mgscale.masses.crops import cut_task, plan_tasks
from mgscale.masses.embedding import collect
from mgscale.masses.estimators import DeepRVFL
from mgscale.masses.head import Head
from mgscale.masses.settings import ExtractorSettings, MassSettings
from mgscale.masses.training import Task, Workspace, train_extractors

CPU = torch.device("cpu")
SMALL = {"name": "resnet18.tv_in1k", "px": 32, "stages": [1]}


def features_of(folder, inputs, malignant, extractors, settings, state=None, checkpoint=lambda state: None):
    files, widths = Workspace(folder), [inputs.shape[1]]
    folder.mkdir()
    np.save(files.inputs, inputs)
    if settings.extractor.fine_tune:
        backbones = Backbones(settings.extractor, pretrained=True)
        safetensors.torch.save_file(backbones.state_dict(), files.backbones)
        widths = backbones.widths
    train_extractors(Task(files, extractors, malignant, widths, settings), CPU, state, checkpoint)
    return safetensors.numpy.load_file(files.features(len(extractors) - 1))


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("vgg19.tv_in1k", 4096),
        ("resnet101.tv_in1k", 2048),
        ("inception_v3.tv_in1k", 2048),
        ("densenet201.tv_in1k", 1920),
        ("inception_resnet_v2.tf_in1k", 1536),
        ("convnext_tiny.fb_in22k_ft_in1k", 768),
        ("vit_small_patch14_dinov2.lvd142m", 384),
    ],
)
def test_each_architecture_fits_under_the_papers_head(name, width):
    settings = ExtractorSettings(backbones=[{"name": name}], fine_tune=True)
    with torch.device("meta"):  # shapes alone, without weights
        backbones = Backbones(settings)
        head = Head(backbones.widths, settings)
    layers = [(layer.in_features, layer.out_features) for layer in head.modules() if isinstance(layer, torch.nn.Linear)]
    assert layers == [(width, 1000), (1000, 64), (64, 24), (24, 2)]


def test_a_backbone_gives_what_timm_does_for_a_grey_picture(weights):
    crops = torch.randint(256, (2, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    reference = timm.create_model("resnet18", num_classes=0).eval()
    reference.load_state_dict({name: torch.tensor(value) for name, value in weights.items()}, strict=False)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    x = (crops[:, None] / 255 - mean) / std
    both = [{"name": "resnet18.tv_in1k", "px": 64, "stages": stages} for stages in ([], [3])]
    stage = reference.forward_intermediates(x, indices=[3], intermediates_only=True)[0]
    expected = torch.cat([reference(x), stage[:, :, 1:3, 1:3].mean((2, 3))], 1)
    torch.testing.assert_close(Backbones(ExtractorSettings(backbones=both), True)(crops), expected, atol=1e-4, rtol=0)


def test_the_eight_views_all_differ():
    assert len({tuple(view_of(torch.arange(4).view(1, 2, 2), view).flatten().tolist()) for view in range(8)}) == 8


def test_nothing_of_the_held_out_masses_reaches_an_extractor(tmp_path):
    inputs, malignant = np.random.default_rng(0).standard_normal((90, 200), np.float32), np.arange(90) % 2 == 0
    other_inputs, other_labels = inputs.copy(), malignant.copy()
    other_inputs[60:89], other_labels[60:] = 5, ~malignant[60:]
    settings, rows = MassSettings(train={"epochs": 30}), [np.arange(60)]
    first = features_of(tmp_path / "a", inputs, malignant, rows, settings)
    second = features_of(tmp_path / "b", other_inputs, other_labels, rows, settings)
    assert [first[name].shape[1] for name in ("fea24", "fea64", "fea88")] == [24, 64, 88]
    for name, values in first.items():
        np.testing.assert_array_equal(values[[*range(60), 89]], second[name][[*range(60), 89]])
    # The inputs are noise, and the head still learns them by heart: a leak would be seen.
    assert ((first["logit"] > 0) == malignant)[:60].all()


def test_fine_tuning_moves_the_backbone_learns_and_resumes_to_the_same_result(tmp_path, weights):
    rng, malignant = np.random.default_rng(0), np.arange(48) % 2 == 0
    crops = rng.integers(0, 100, (48, 32, 32), np.uint8)
    crops[malignant, 12:20, 12:20] += 150
    extractor = {"backbones": [SMALL], "fine_tune": True, "views": 1}
    settings, states = MassSettings(extractor=extractor, train={"epochs": 3, "batch_size": 8}), []
    arguments = crops, malignant, [np.arange(32)], settings
    whole = features_of(tmp_path / "a", *arguments, checkpoint=lambda state: states.append(copy.deepcopy(state)))
    assert whole["logit"][32::2].min() > whole["logit"][33::2].max()
    tuned = safetensors.numpy.load_file(Workspace(tmp_path / "a").tuned_backbones)
    assert not np.array_equal(tuned["members.0.network.conv1.weight"], weights["conv1.weight"])
    np.testing.assert_allclose(features_of(tmp_path / "b", *arguments, states[0])["fea88"], whole["fea88"], atol=1e-4)


def test_a_small_frozen_backbone_tells_real_masses_apart(real_data, weights):
    masses = [mass for mass in find_masses(load_catalog(real_data / "cbis-mass")) if mass.pathology][:500]
    settings = ExtractorSettings(backbones=[SMALL | {"px": 128, "stages": [3]}], views=1)
    crops = collect((cut_task(2, 128, task) for task in plan_tasks(masses)), len(masses)).values
    pooled = Pooler(Backbones(settings, pretrained=True), CPU)(crops)
    x, y = (pooled - pooled.mean(0)) / (pooled.std(0) + 1e-6), [mass.pathology == "malignant" for mass in masses]
    folds = GroupKFold().split(x, groups=[mass.image.patient for mass in masses])
    assert cross_val_score(DeepRVFL(ridge=500, random_state=0), x, y, cv=folds, scoring="roc_auc").mean() > 0.7
