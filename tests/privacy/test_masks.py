"""Masks and keys on small arrays."""

import numpy as np
import pytest
from nvflare.lighter.utils import serialize_cert, serialize_pri_key
from scipy.stats import chisquare

from in_process import identity
from ocufed.updates.codec import Question
from ocufed.updates.keys import Credentials, KeyRing, UntrustedKey
from ocufed.updates.masks import Masks
from ocufed.updates.weighting import weighted_sum

STUDY = bytes(32)


def ring(name, issuer="project", study=STUDY, as_site=None):
    key, certificate = identity(name, issuer)
    root = serialize_cert(identity("project", "project")[1])
    return KeyRing(
        as_site or name, study, Credentials(serialize_pri_key(key), serialize_cert(certificate), root, "hub")
    )


def codecs(count, bits):
    rings = [KeyRing(f"s{i}", STUDY, None) for i in range(count)]
    roster = {each.site: each.public for each in rings}
    return {each.site: Masks(bits, each.site, each.secrets(roster, list(roster))) for each in rings}


def question(model, images, text=b"round 1"):
    layout = {name: (array.shape, array.dtype.name) for name, array in model.items()}
    return Question(text, {"weights": model}, {"weights": layout}, ["w"], images)


def summed(sites, asked, updates, sizes):
    sent = {site: sites[site].encode(asked, "weights", updates[site], sizes[site]) for site in updates}
    server = Masks(next(iter(sites.values())).bits)
    return sent, server.decode(asked, "weights", server.combine(sent, sizes), sum(sizes.values()))


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("count", [2, 3, 12, 20])
def test_the_sum_is_the_plain_one_and_each_part_is_uniform(count, bits):
    rng = np.random.default_rng(count)
    model = {
        "w": np.float32(rng.normal(size=(64, 64))),
        "variance": np.float32([1, 90]),
        "steps": np.array(7),
    }
    sites = codecs(count, bits)
    sizes = {site: int(rng.integers(10, 5000)) for site in sites}
    updates = {
        site: {name: np.asarray(a + rng.uniform(0, 9, a.shape)).astype(a.dtype) for name, a in model.items()}
        for site in sites
    }
    sent, mean = summed(sites, question(model, sum(sizes.values())), updates, sizes)
    for name, plain in weighted_sum(updates, sizes).items():
        assert (mean[name].shape, mean[name].dtype) == (plain.shape, plain.dtype)
        np.testing.assert_allclose(mean[name], plain, atol=1e-5, rtol=0)
    # One site's bytes, and the sum of all but one site's.
    for seen in (sent["s0"]["w"], sum(sent[site]["w"] for site in list(sites)[1:])):
        assert chisquare(np.bincount(seen.view(np.uint8).ravel(), minlength=256)).pvalue > 1e-9


def test_a_change_beyond_the_range_is_cut_and_counted():
    sites, model = codecs(2, 32), {"w": np.float32([0, 0])}
    updates = {"s0": {"w": np.float32([1e9, 1])}, "s1": {"w": np.float32([0, 1])}}
    _, mean = summed(sites, question(model, 2), updates, {"s0": 1, "s1": 1})
    assert mean["w"].tolist() == [32, 1] and [each.clipped for each in sites.values()] == [1, 0]


@pytest.mark.parametrize("other", [{"text": b"round 2"}, {"model": {"w": np.ones(99, np.float32)}}])
def test_sites_that_are_asked_different_things_add_up_to_noise(other):
    sites, model = codecs(2, 32), {"w": np.zeros(99, np.float32)}
    asked = {"s0": question(model, 2), "s1": question(**{"model": model, "images": 2} | other)}
    sent = {site: sites[site].encode(asked[site], "weights", model, 1) for site in sites}
    server = Masks(32)
    assert np.abs(server.decode(asked["s0"], "weights", server.combine(sent, {}), 2)["w"]).mean() > 10


def test_no_mask_hides_two_values():
    site, model = codecs(2, 32)["s0"], {"w": np.zeros(9, np.float32)}
    first, again = (site.encode(question(model, 2), "weights", model, 1) for _ in range(2))
    np.testing.assert_equal(first, again)
    with pytest.raises(UntrustedKey, match="same masks"):
        site.encode(question(model, 2), "weights", {"w": model["w"] + 1}, 1)


def test_signed_keys_give_both_sites_one_secret():
    north, south = ring("north"), ring("south")
    roster = {"north": north.public, "south": south.public}
    assert north.secrets(roster, list(roster))["south"] == south.secrets(roster, list(roster))["north"]


SWAPS = {
    "unsigned": lambda: KeyRing("south", STUDY, None).public,
    "under the true signature": lambda: ring("south").public.model_copy(
        update={"key": ring("south").public.key}
    ),
    "of another root": lambda: ring("south", issuer="elsewhere").public,
    "of the server": lambda: ring("hub", as_site="south").public,
    "of another site": lambda: ring("coast", as_site="south").public,
    "of another study": lambda: ring("south", study=b"\1" * 32).public,
}


@pytest.mark.parametrize("swap", SWAPS)
def test_a_key_that_the_server_swaps_in_is_refused(swap):
    north = ring("north")
    with pytest.raises(UntrustedKey, match="not that site's"):
        north.secrets({"north": north.public, "south": SWAPS[swap]()}, ["north", "south"])


def test_the_server_is_no_peer_and_may_leave_out_none():
    north, south = ring("north"), ring("south")
    with pytest.raises(UntrustedKey):
        north.secrets({"north": north.public, "hub": ring("hub").public}, ["north", "hub"])
    with pytest.raises(UntrustedKey):
        north.secrets({"north": north.public, "south": south.public}, ["north", "south", "coast"])
