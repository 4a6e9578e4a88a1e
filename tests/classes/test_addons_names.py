"""Every name of `tfa.optimizers` is here with its arguments, or says what to write instead."""

import inspect
import json
import re

import pytest
import tf_fused_optimizers as tfo
from places import DATA, ROOT
from tf_fused_optimizers import legacy

NAMES = json.loads((DATA / "addons" / "names.json").read_text())


@pytest.mark.parametrize("name", [name for name in NAMES if name in legacy.__all__])
def test_a_class_has_the_arguments_of_addons(name):
    parameters = inspect.signature(getattr(legacy, name)).parameters.values()
    shown = [p.replace(annotation=p.empty) for p in parameters if p.kind is not p.KEYWORD_ONLY]
    assert ", ".join(map(str, shown)) == NAMES[name]


@pytest.mark.parametrize(("module", "called"), [(tfo, "tfo"), (legacy, "tfo.legacy")])
def test_any_other_name_is_answered_with_one_that_exists(module, called):
    absent = NAMES.keys() - module.__all__
    assert "Yogi" in absent
    for name in absent:
        words = f"Addons' `{name}` is not in `{called}`. The nearest thing is "
        with pytest.raises(AttributeError, match=words) as caught:
            getattr(module, name)
        with pytest.raises(ImportError, match=words):
            exec(f"from {module.__name__} import {name}")
        for in_legacy, nearest in re.findall(r"`tfo(\.legacy)?\.([A-Z]\w+)", str(caught.value)):
            assert nearest in (legacy if in_legacy else tfo).__all__
    with pytest.raises(AttributeError, match="has no attribute 'Adom'"):
        module.Adom  # noqa: B018


def test_the_manual_has_a_row_for_every_class():
    rows = re.findall(r"^\| (.*?) \|", (ROOT / "docs" / "migration.md").read_text(), re.MULTILINE)
    listed = {name for row in rows for name in re.findall(r"`(\w+)", row)}
    assert {name for name, arguments in NAMES.items() if arguments} <= listed
