# The example shop. docker-compose.yml runs each of its processes from this image.
FROM python:3.15-slim

ENV PYTHONUNBUFFERED=1 VAR_DIR=/home/shop/var
RUN useradd --create-home --uid 1000 shop
WORKDIR /app

COPY pyproject.toml README.md ./
COPY cadence_app cadence_app
# Compose runs django-celery-beat's scheduler, so the image has that extra, and Django 6.0.
RUN pip install --no-cache-dir '.[beat,example,mongodb,postgres]'

COPY manage.py ./
COPY orders orders
COPY project project
# Whatever the umask of the checkout was.
RUN chmod -R a+rX .

USER shop
EXPOSE 8000
CMD ["gunicorn", "project.wsgi", "--bind=0.0.0.0:8000", "--workers=2", "--threads=4"]
