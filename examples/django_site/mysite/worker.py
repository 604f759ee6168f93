"""What wsgi.py is to the web server: `aioqueue work --app mysite.worker:app`."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
django.setup()

from shop.tasks import app as app  # noqa: E402
