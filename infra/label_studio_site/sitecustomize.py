"""Patches for which Label Studio has no setting. Its interpreter imports this at startup."""

import importlib.util
import logging
import pkgutil

# The request log would contain the invitation link, which lets anyone sign up.
logging.getLogger("django.server").addFilter(lambda record: record.levelno >= logging.WARNING)

# Label Studio pins django-environ 0.10, which uses pkgutil.find_loader, removed in Python 3.14.
vars(pkgutil).setdefault("find_loader", importlib.util.find_spec)
