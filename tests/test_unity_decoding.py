import json
from contextlib import closing

import numpy as np
import pytest
from helpers import SAMPLES, needs_samples
from unity_player import floats, pngs, record

from rl_pipeline import ActionSpec, UserError
from rl_pipeline.envs.unity.decoding import (
    Dialect,
    decode_action_spec,
    decode_masks,
    decode_observations,
    sensors_of,
)
from rl_pipeline.envs.unity.package import message_type, mlagents
from rl_pipeline.utils.thread_pool import ThreadPool

RECORDINGS = ["3dball_22_episodes", "basic_discrete", "gridworld_masks_first12", "spot_continuous"]
RECORDINGS += ["visual_chw_png_hybrid", "visual_hwc_png_multibranch"]


def received(*arguments, **fields):
    """Written by the package's own class, and read by ours."""
    theirs = mlagents("communicator_objects.agent_info_pb2").AgentInfoProto
    data = theirs(**record(0, *arguments, **fields)).SerializeToString()
    return message_type("AgentInfoProto").FromString(data)


def decoded(observation, package=None, is_legacy=False):
    one = received(observation)
    return decode_observations(sensors_of(one, Dialect(package, is_legacy)), [one])["obs_0"][0]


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
    parts = decode_observations(sensors_of(records[0], Dialect()), records).values()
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


IMAGE = np.arange(24).reshape(2, 3, 4)  # channels, height, width


def interleaved(shape, properties):
    """Each float at h * W * C + w * C + c, as every package before 4.0.1 writes it."""
    data = np.zeros(24)
    for (channel, row, column), value in np.ndenumerate(IMAGE):
        data[row * 4 * 2 + column * 2 + channel] = value
    return floats(data, dimension_properties=properties) | {"shape": shape}


@pytest.mark.parametrize(
    ("package", "sent"),
    [
        ("2.0.1", interleaved([3, 4, 2], [2, 2, 1])),
        ("1.9.0-preview", interleaved([3, 4, 2], [])),
        ("3.0.0-exp.1", interleaved([2, 3, 4], [1, 2, 2])),
        ("3.0.0", interleaved([2, 3, 4], [1, 2, 2])),
        ("3.0.0", interleaved([2, 3, 4], [0, 0, 0])),
        ("4.0.0", interleaved([2, 3, 4], [1, 2, 2])),
        (None, interleaved([2, 3, 4], [1, 2, 2])),
        ("4.0.1", floats(IMAGE, dimension_properties=[1, 2, 2])),
        ("10.0.0", floats(IMAGE, dimension_properties=[1, 2, 2])),
    ],
)
def test_uncompressed_images_come_out_as_the_game_feeds_its_model(package, sent):
    assert np.array_equal(decoded(sent, package), IMAGE)


def test_a_stored_policy_goes_on_seeing_them_scrambled():
    sent = interleaved([2, 3, 4], [1, 2, 2])
    assert decoded(sent, "3.0.0", is_legacy=True).ravel()[:4].tolist() == [0, 12, 1, 13]


RED = np.full((1, 2, 3), [90, 0, 0])


@pytest.mark.parametrize(
    ("name", "pictures", "mapping", "channels"),
    [
        ("GridSensor-OneHot", [RED], [], [90]),
        ("StackingSensor_size2_Radar", [0 * RED, RED], [0, 0, 0, 1, 1, 1], [0, 90]),
        ("CameraSensor", [RED], [], [30]),
    ],
)
def test_a_grid_of_one_channel_is_its_red_plane_and_a_cameras_is_the_mean(
    name, pictures, mapping, channels
):
    shape = [1, 2, len(channels)]
    image = pngs(*pictures, shape=shape, compressed_channel_mapping=mapping, name=name)
    assert decoded(image)[:, 0, 1].tolist() == channels


def test_a_sensor_that_has_shown_colour_stays_a_camera():
    records = [received(pngs(picture, shape=[1, 2, 1], name="Eyes")) for picture in (ONE, RED)]
    seen = decode_observations(sensors_of(records[0], Dialect()), records)["obs_0"]
    assert seen[:, 0, 0, 0].tolist() == [30, 30]


def test_threads_leave_each_picture_with_its_agent():
    pictures = np.random.default_rng(0).integers(256, size=(30, 20, 20, 3), dtype=np.uint8)
    records = [received(pngs(picture, shape=[20, 20, 3])) for picture in pictures]
    with closing(ThreadPool(3)) as pool:
        seen = decode_observations(sensors_of(records[0], Dialect()), records, pool)["obs_0"]
    assert np.array_equal(seen, pictures.transpose(0, 3, 1, 2))


def test_a_stacked_grids_first_frames_are_one_black_png_each():
    mapping = [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1, 8, 9, 10, 11, -1, -1]
    image = pngs(0 * ONE, 0 * ONE, ONE, TWO, shape=[1, 2, 12], compressed_channel_mapping=mapping)
    assert decoded(image)[:, 0, 1].tolist() == [0] * 8 + [10, 20, 60, 1]


def test_a_batch_may_mix_agents_with_and_without_masks():
    records = [received(0), received(0, action_mask=[True, False, False])]
    assert decode_masks(ActionSpec(0, (3,)), records).tolist() == [[1, 1, 1], [0, 1, 1]]


@pytest.mark.parametrize("wrong", [floats([1, 2]) | {"shape": [3]}, pngs(ONE, shape=[5, 5, 3])])
def test_data_that_does_not_fit_its_shape_is_refused_by_name(wrong):
    with pytest.raises(UserError, match="'Eyes' sent data that does not fit"):
        decoded(wrong | {"name": "Eyes"})
