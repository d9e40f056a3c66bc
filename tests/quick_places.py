"""A place's suites at quick effort, for tests of what they find there."""

from dataclasses import replace

from opproof.harness.api.places import search_on
from opproof.harness.core.catalogue import AUTOCAST_SUITE, catalogue
from opproof.harness.known.lists import known_from, read_lists
from opproof.harness.running.selection import Selection
from opproof.impl import ops as impl_ops


def quick(place, name, dtype="float32", **options):
    return search_on(place, name, dtype, effort="quick", seed=0, huge=False, **options)


def messages(result):
    return "\n\n".join(failure.message for failure in result.failures)


def impl_lacks(name):
    """test_public_names.py sees to it that no op which impl had comes to be one of these."""
    return name in catalogue() and name not in impl_ops.__all__


def one_dtype_each(dtypes, ops=()):
    """By op and suite: the dtypes take turns, but autocast needs a half type."""
    return {
        name: "bfloat16" if name == AUTOCAST_SUITE else dtypes[position % len(dtypes)]
        for position, name in enumerate(Selection.of([], ops, []).ops)
    }


def load_known(paths, *, bundled):
    return replace(known_from(read_lists(map(str, paths)), no_known=False), bundled=bundled)
