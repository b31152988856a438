"""Finds plugins, validates their parameters, and fingerprints their code."""

from tanbench.registry.config import PluginConfig, create_plugin_config, resolve_plugin, validate_params
from tanbench.registry.fingerprints import CodeFingerprint, compute_code_fingerprint
from tanbench.registry.manager import BUILTIN_PACKAGE, KINDS, Plugin, Registry, get_hook_name
from tanbench.registry.validation import format_validation_error

__all__ = [
    "BUILTIN_PACKAGE", "KINDS", "CodeFingerprint", "Plugin", "PluginConfig", "Registry",
    "compute_code_fingerprint", "create_plugin_config", "format_validation_error", "get_hook_name",
    "resolve_plugin", "validate_params",
]  # fmt: skip
