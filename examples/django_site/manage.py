"""A shop that bills each order in a worker process. From this directory:

export PGDATABASE=shop  # and PGHOST, PGUSER and so on
python manage.py migrate
python manage.py runserver
aioqueue work --app mysite.worker:app
curl localhost:8000/orders -d product=tea -d cents=450
python manage.py test
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
    execute_from_command_line()
