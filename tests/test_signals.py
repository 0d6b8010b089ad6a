"""Signals that arrive during a call."""

import manyhot as mh
import pytest
from child import linux_only, printed

pytestmark = [linux_only, pytest.mark.slow]


@pytest.mark.parametrize("model", ["FTRL(bits=16, interactions='pairs')", "FM()", "CountEncoder()"])
def test_a_handler_can_save_and_predict_during_partial_fit(model, tmp_path):
    code = f"""
        model = mh.{model}
        log = pa.concat_tables([wide_log(20_000, 30)] * 50)

        def save_and_leave(*_):
            output(model, log[:5])
            model.save("last.mh")
            print(model.rows_seen_, flush=True)
            os._exit(0)

        signal.signal(signal.SIGTERM, save_and_leave)
        signal_soon(signal.SIGTERM)
        while True:
            model.partial_fit(log, "click")
    """
    rows = int(printed(code, tmp_path))
    assert mh.load(tmp_path / "last.mh").rows_seen_ == rows


def test_ctrl_c_stops_a_read_whose_where_keeps_few_rows(tmp_path):
    (tmp_path / "a.csv").write_text("id,n\n" + "1,2\n" * 200_000)
    code = """
        mh.read("a.csv", where="id > 5")
        signal_soon(signal.SIGINT)
        try:
            mh.read(["a.csv"] * 20_000, where="id > 5")
        except KeyboardInterrupt:
            print("stopped")
    """
    assert printed(code, tmp_path) == "stopped"


def test_ctrl_c_stops_a_wide_partial_fit_within_its_one_table():
    code = """
        log = wide_log(250_000, 120)
        model = mh.FFM(threads=1).partial_fit(log[:100], "click")
        signal_soon(signal.SIGINT)
        try:
            model.partial_fit(log, "click")
        except KeyboardInterrupt:
            print(model.rows_seen_)
    """
    assert 100 <= int(printed(code)) < 250_100
