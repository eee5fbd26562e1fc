"""The public names of the plug-in registry. It is in `base/`, because every layer uses it."""

from ..base.plugins import (
    PluginError as PluginError,
    get_plugin as get_plugin,
    list_plugin_names as list_plugin_names,
    register_plugin as register_plugin,
    unregister_plugin as unregister_plugin,
)
