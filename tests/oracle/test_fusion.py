import os
import subprocess
import sys

import numpy as np
import pytest

from opproof.harness.dtypes import FORMATS
from opproof.harness.oracle.verdict import Expected, excess

PROGRAM = """
import numpy as np
from opproof.harness.dtypes import FORMATS
from opproof.harness.oracle.model import ErrorModel
print(*ErrorModel(FORMATS["float32"]).tensor(np.array([0, 2.0**24]), stored=True).error)
"""


def test_processes_that_compile_a_rule_at_once_leave_a_cache_that_works(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}

    def start(prelude=""):
        command = [sys.executable, "-c", prelude + PROGRAM]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    # A process that has compiled something else gives the rule's machine code another name.
    together = [start(), start("import numba; numba.njit(lambda: 0)()")]
    printed = [process.communicate()[0] for process in together] + [start().communicate()[0]]
    assert printed == ["0.0 1.0\n"] * 3
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_with_no_slack_the_allowed_error_is_the_formats_half_ulp(form):
    values = np.array([0, form.smallest_normal / 2, 0.75, -1, 1.5, 1024, form.largest, np.inf, np.nan])
    _, allowed, _ = excess(values.astype(form.dtype), Expected(values, np.zeros(values.shape)))
    np.testing.assert_array_equal(allowed, form.half_ulp(values))
