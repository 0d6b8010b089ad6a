"""Saving, loading, and files that are damaged."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import manyhot as mh
import pytest
from child import linux_only
from mutants import try_model_mutants
from zoo import EVERY, each, fit, output, same

every_estimator = each(EVERY)


@every_estimator
def test_every_copy_is_whole(make, tmp_path):
    model = fit(make(seed=3))
    model.save(tmp_path / "model")
    for twin in (mh.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert repr(twin) == repr(model)
        same(output(twin), output(model))
        twin.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()
    assert repr(pickle.loads(pickle.dumps(make()))) == repr(make())


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "checksum does not match": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    "not a manyhot model": lambda data: pickle.dumps(list(range(100))),
    "newer format 9": lambda data: data.replace(b'"manyhot_format":"3"', b'"manyhot_format":"9"', 1),
}


@every_estimator
@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_saying_how(make, cause, tmp_path):
    path = tmp_path / "model.mh"
    fit(make()).save(path)
    path.write_bytes(DAMAGE[cause](path.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.mh.*{cause}"):
        mh.load(path)


@every_estimator
def test_damage_under_a_right_checksum_never_panics(make, tmp_path):
    assert try_model_mutants(make, range(150), tmp_path / "model") > 30


def test_a_save_that_cannot_work_names_the_path(tmp_path):
    with pytest.raises(OSError, match=rf"{tmp_path.name}.absent.*does not exist"):
        fit(mh.FTRL()).save(tmp_path / "absent" / "model")
    with pytest.raises(OSError, match=rf"{tmp_path.name}.*is a folder"):
        fit(mh.FTRL()).save(tmp_path)


@linux_only
def test_a_save_keeps_links_and_permissions(tmp_path):
    link, target, plain = (tmp_path / name for name in ("link", "target", "plain"))
    link.symlink_to("target")
    plain.touch()
    fit(mh.FTRL()).save(link)
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o440)
    fit(mh.FM()).save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o440)
    assert isinstance(mh.load(target), mh.FM)
    assert sorted(tmp_path.iterdir()) == [link, plain, target]


@linux_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    model = fit(mh.FTRL())
    with ThreadPoolExecutor() as pool:
        loaded = pool.submit(mh.load, tmp_path / "pipe")
        model.save(tmp_path / "pipe")
    same(output(loaded.result()), output(model))
    assert (tmp_path / "pipe").is_fifo()
