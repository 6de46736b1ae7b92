import json

import numpy as np
import pytest
from helpers import SAMPLES, needs_samples
from unity_player import floats, pngs, record

from rl_pipeline import ActionSpec, UserError
from rl_pipeline.envs.unity.decoding import (
    decode_action_spec,
    decode_masks,
    decode_observations,
    sensors_of,
)
from rl_pipeline.envs.unity.package import message_type, mlagents

RECORDINGS = ["3dball_22_episodes", "basic_discrete", "gridworld_masks_first12", "spot_continuous"]
RECORDINGS += ["visual_chw_png_hybrid", "visual_hwc_png_multibranch"]


def received(*arguments, **fields):
    """Written by the package's own class, and read by ours."""
    theirs = mlagents("communicator_objects.agent_info_pb2").AgentInfoProto
    data = theirs(**record(0, *arguments, **fields)).SerializeToString()
    return message_type("AgentInfoProto").FromString(data)


def decoded(observation):
    one = received(observation)
    return decode_observations(sensors_of(one), [one])["obs_0"][0]


def delimited(data, start):
    """Length-prefixed messages, end to end."""
    while True:
        length = shift = 0
        while True:
            length |= (data[start] & 127) << shift
            start, shift = start + 1, shift + 7
            if data[start - 1] < 128:
                break
        yield data[start : start + length]
        start += length


@needs_samples
@pytest.mark.parametrize("name", RECORDINGS)
def test_real_recordings_decode_to_the_expected_values(name):
    expected = json.loads((SAMPLES / "demos/expected.json").read_text())[f"{name}.demo"]
    messages = delimited((SAMPLES / f"demos/{name}.demo").read_bytes(), start=33)
    action = decode_action_spec(message_type("BrainParametersProto").FromString(next(messages)))
    pair = message_type("AgentInfoActionPairProto")
    records = [pair.FromString(next(messages)).agent_info for _ in range(expected["records"])]

    spec = expected["action_spec"]
    assert action == ActionSpec(spec["continuous_size"], tuple(spec["discrete_branches"]))
    assert sum(each.reward for each in records) == pytest.approx(expected["reward_sum"], abs=0.01)
    mask = decode_masks(action, records)
    assert (0 if mask is None else (~mask).sum()) == expected["masked_entries"]
    parts = decode_observations(sensors_of(records[0]), records).values()
    for part, sensor in zip(parts, expected["observations"], strict=True):
        values = part / 255 if part.dtype == np.uint8 else part.astype(float)
        shape = sensor["shape"]
        shape = [shape[2], *shape[:2]] if sensor.get("layout") == "HWC" else shape
        assert list(values.shape[1:]) == shape
        assert values.sum() == pytest.approx(sensor["sum_all_records"], rel=1e-6, abs=1e-3)
        if "layout" in sensor:
            means = values[0].mean(axis=(1, 2))
            assert means == pytest.approx(sensor["first_record_channel_means"], abs=1e-5)


ONE, TWO = np.full((1, 2, 3), [10, 20, 60]), np.full((1, 2, 3), [1, 2, 3])


@pytest.mark.parametrize(
    ("pictures", "mapping", "channels"),
    [
        ([ONE], [], [30]),
        ([ONE, TWO], [], [10, 20, 60, 1]),
        ([ONE, TWO], [0, 0, 0, 1, 1, 1], [30, 2]),
        ([ONE, TWO], [0, 1, -1, 2, 3, -1], [10, 20, 1, 2]),
    ],
)
def test_joined_pngs_and_channel_mappings(pictures, mapping, channels):
    image = pngs(*pictures, shape=[1, 2, len(channels)], compressed_channel_mapping=mapping)
    assert decoded(image)[:, 0, 1].tolist() == channels


def test_uncompressed_images_come_out_channels_first_either_way():
    image = np.arange(24).reshape(2, 3, 4)
    assert np.array_equal(decoded(floats(image, dimension_properties=[1, 2, 2])), image)
    last = floats(image.transpose(1, 2, 0), dimension_properties=[2, 2, 1])
    assert np.array_equal(decoded(last), image)


def test_a_batch_may_mix_agents_with_and_without_masks():
    records = [received(0), received(0, action_mask=[True, False, False])]
    assert decode_masks(ActionSpec(0, (3,)), records).tolist() == [[1, 1, 1], [0, 1, 1]]


@pytest.mark.parametrize("wrong", [floats([1, 2]) | {"shape": [3]}, pngs(ONE, shape=[5, 5, 3])])
def test_data_that_does_not_fit_its_shape_is_refused_by_name(wrong):
    with pytest.raises(UserError, match="'Eyes' sent data that does not fit"):
        decoded(wrong | {"name": "Eyes"})
