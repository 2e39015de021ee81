"""Generated code, as somebody sees it who reads a traceback."""

import gc
import linecache
import traceback

import pytest

from models.expressions import define


def test_a_traceback_shows_the_generated_line_until_the_code_is_gone():
    share = define("share", "n", ["return 100 / n"], {})
    file = share.__code__.co_filename
    with pytest.raises(ZeroDivisionError) as raised:
        share(0)
    assert "return 100 / n" in "".join(traceback.format_exception(raised.value))
    del share, raised
    gc.collect()
    assert file not in linecache.cache
