import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soxr

from trtwave.audio.delivery import parallel
from trtwave.audio.delivery.converter import Converter
from trtwave.audio.delivery.format import Format
from trtwave.core.shutdown import NATIVE_CODE


def test_once_the_pool_takes_no_work_the_exit_still_waits_for_all_resampling(monkeypatch):
    """A daemon thread that was inside soxr as the interpreter ended would abort the process."""
    pool, guarded, resample = ThreadPoolExecutor(1), [], soxr.resample
    pool.shutdown()

    def watched(*arguments):
        guarded.append(threading.get_ident() in NATIVE_CODE._inside)
        return resample(*arguments)

    monkeypatch.setattr(parallel, "_pool", lambda: pool)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr(soxr, "resample", watched)
    audios, converter = [np.zeros(1 << 16, np.float32)] * 6, Converter(Format(22050, 8000, "float32"))
    converter.begin(dict(enumerate(audios[:2])))
    converter.many(audios)
    assert guarded == [True] * 6
