"""Label Studio's Django settings, plus the middleware that adds `review_page.js` to its pages."""

import os

# Label Studio's module reads its own settings through Django while it is being imported.
os.environ["DJANGO_SETTINGS_MODULE"] = "label_studio.core.settings.label_studio"

from label_studio.core.settings.label_studio import *  # noqa: F403
from label_studio.core.settings.label_studio import MIDDLEWARE

MIDDLEWARE.append("review_middleware.inject_script")
