"""The plug-in registry, its guard, and the copy to other processes."""

import importlib
import pickle
import subprocess
import sys
import threading

import pytest

from gen2emu.base import plugins
from gen2emu.base.errors import InputError, PeerLostError
from gen2emu.base.plugin_guard import TIMEOUT_VARIABLE, PluginGuard
from gen2emu.base.plugin_transfer import export_plugins
from gen2emu.phy.commands import COMMAND_KINDS_BY_NAME
from gen2emu.protocols import (
    PluginError,
    get_plugin,
    list_plugin_names,
    register_plugin,
    unregister_plugin,
)
from gen2emu.protocols.catalog import BUILTIN_PLUGINS
from gen2emu.reader.q_policy.setup import Q_POLICIES


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    def write_metadata(package_name, *entry_points):
        directory = tmp_path / f"{package_name}-1.0.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Name: {package_name}\nVersion: 1.0\n")
        lines = ["[gen2emu.protocol]", *entry_points]
        (directory / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(tmp_path)
        plugins._find_entry_points.cache_clear()

    yield write_metadata
    plugins._find_entry_points.cache_clear()


def test_register_plugin_same_name_in_other_case_replaces_plugin():
    register_plugin("protocol", "Mine", min)
    register_plugin("protocol", "mine", max)
    assert get_plugin("protocol", "MINE") is max
    unregister_plugin("protocol", "Mine")
    assert "mine" not in list_plugin_names("protocol")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("protocols", "mine"),
        ("protocol", "os:system"),
        ("protocol", "ALOHA"),
        *(("q_policy", name) for name in Q_POLICIES),
        *(("tag_command", name) for name in COMMAND_KINDS_BY_NAME),
    ],
)
def test_register_plugin_invalid_or_builtin_name_raises(kind, name):
    with pytest.raises(InputError):
        register_plugin(kind, name, min)


def test_get_plugin_loads_every_builtin():
    for kind, targets in BUILTIN_PLUGINS.items():
        assert all(get_plugin(kind, name) is not None for name in targets)


def test_get_plugin_import_path_is_not_resolved():
    with pytest.raises(InputError, match="there is no protocol 'os:getcwd'"):
        get_plugin("protocol", "os:getcwd")


def test_get_plugin_entry_points_load_individually(install_package):
    install_package("first", "good = math:sqrt", "broken = no_such_module:x", "twice = math:sin")
    install_package("second", "Twice = math:cos")
    assert get_plugin("protocol", "good")(9) == 3
    with pytest.raises(PluginError, match="'broken' cannot be loaded from no_such_module:x"):
        get_plugin("protocol", "broken")
    with pytest.raises(PluginError, match="Uninstall one"):
        get_plugin("protocol", "twice")


def test_export_plugins_local_module_loads_without_its_file(tmp_path, monkeypatch):
    (tmp_path / "local_helper.py").write_text("import numba\ndouble = numba.njit(lambda x: 2 * x)")
    (tmp_path / "local_plugin.py").write_text("import local_helper as h\nf = lambda: h.double(21)")
    monkeypatch.syspath_prepend(tmp_path)
    register_plugin("protocol", "mine", importlib.import_module("local_plugin").f)
    program = (
        "from gen2emu.base import plugins, plugin_transfer\n"
        "plugin_transfer.import_plugins(input())\n"
        "print(plugins.get_plugin('protocol', 'mine')())"
    )
    command = [sys.executable, "-P", "-c", program]
    assert subprocess.check_output(command, input=export_plugins(), text=True) == "42\n"


def test_export_plugins_unpicklable_object_names_plugin():
    register_plugin("protocol", "mine", threading.Lock())
    with pytest.raises(PluginError, match="'mine' cannot be copied"):
        export_plugins()


def test_plugin_guard_exception_names_plugin_and_line():
    with pytest.raises(PluginError) as error_info, PluginGuard("q_policy", "mine"):
        (lambda: 1 / 0)()
    message = str(pickle.loads(pickle.dumps(error_info.value)))
    assert message.startswith(
        "the Q policy plug-in 'mine' raised ZeroDivisionError at test_plugins"
    )


def test_plugin_guard_lost_peer_propagates():
    with pytest.raises(PeerLostError), PluginGuard("protocol", "mine"):
        raise PeerLostError


def test_plugin_guard_endless_loop_times_out(monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "0.1")
    with pytest.raises(PluginError, match="did not return"), PluginGuard("protocol", "mine"):
        while True:
            pass


DIGEST_PROGRAM = """
import sys
from gen2emu.base import plugins, plugin_transfer
class Policy:
    names = {"a", "b", "c", "d"}
    def choose(self, name): return name in {"x", "y", "z"} and LIMIT
LIMIT = int(sys.argv[1])
plugins.register_plugin("q_policy", "mine", Policy)
print(plugin_transfer.compute_plugin_digest("q_policy", "mine"))
"""


def test_compute_plugin_digest_depends_on_code_but_not_on_process():
    first, second, changed = (
        subprocess.check_output([sys.executable, "-c", DIGEST_PROGRAM, limit]) for limit in "112"
    )
    assert first == second != changed
