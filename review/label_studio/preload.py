"""Imports the modules that a review needs, including those that httpx and the SDK import lazily.

A worker's fork server imports this module once, so that its flow runs start faster.
"""

# ruff: noqa: F401

import httpcore
import label_studio_sdk.annotations.client
import label_studio_sdk.tokens.client_ext
import label_studio_sdk.users.client

import review.label_studio.reviewer
