"""The manual's import path for the settings, which `gtc_k2.config` defines."""

from gtc_k2.config import Config, SearchConfig, load_config

__all__ = ["Config", "SearchConfig", "load_config"]
