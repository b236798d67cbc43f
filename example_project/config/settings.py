import json
import os
from pathlib import Path

import django

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = os.environ.get("SECRET_KEY", "for development only")
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "config.urls"
STATIC_URL = "static/"
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "celery_webhook_batch.contrib.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("DATABASE_FILE", BASE_DIR / "shop.sqlite3"),
        "CONN_MAX_AGE": 60,
        "OPTIONS": {"timeout": 20},
    }
}
if django.VERSION >= (5, 1):
    DATABASES["default"]["OPTIONS"]["transaction_mode"] = "IMMEDIATE"
    DATABASES["default"]["OPTIONS"]["init_command"] = (
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
    )
if "DATABASE_JSON" in os.environ:  # Another database, as an entry for DATABASES.
    DATABASES["default"] = json.loads(os.environ["DATABASE_JSON"])
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8000")
WEBHOOK_URL = os.environ.get("WEBHOOK_URL", "http://127.0.0.1:9000")
WEBHOOK_SECRET = os.environ.get("WEBHOOK_SECRET", "whsec_Zm9yIGRldmVsb3BtZW50IG9ubHkgLi4u")

CELERY_BROKER_URL = os.environ.get("REDIS_URL", "redis://localhost:6379/0")
CELERY_IMPORTS = ["celery_webhook_batch"]
CELERY_WEBHOOK_BATCH_ENDPOINTS = {
    "warehouse": {"url": f"{WEBHOOK_URL}/warehouse", "secret": WEBHOOK_SECRET},
}
CELERY_WEBHOOK_BATCH_EVENT_TYPES = {
    "order.placed": {
        "description": "A customer has placed an order.",
        "example": {"id": 1042, "total": "19.90"},
    },
    "order.shipped": {"description": "An order has left the warehouse.", "example": {"id": 1042}},
}
CELERY_WEBHOOK_BATCH_PRODUCT_NAME = "The Shop"
CELERY_WEBHOOK_BATCH_PORTAL_URL = f"{SHOP_URL}/webhooks/"
CELERY_WEBHOOK_BATCH_API_URL = f"{SHOP_URL}/api/"
CELERY_WEBHOOK_BATCH_API_TENANT = "shop.views.api_tenant"
CELERY_WEBHOOK_BATCH_API_AUTH = "Authorization: Bearer"
CELERY_WEBHOOK_BATCH_API_KEYS_URL = f"{SHOP_URL}/keys"
CELERY_WEBHOOK_BATCH_PORTAL_FRAME_ANCESTORS = os.environ.get("FRAME_ANCESTORS")
CELERY_WEBHOOK_BATCH_CA_BUNDLE = os.environ.get("WEBHOOK_CA_BUNDLE")

# Leave these out in production: they allow a local receiver, and shorten the wait after a crash.
CELERY_WEBHOOK_BATCH_ALLOWED_NETWORKS = ["127.0.0.0/8"]
CELERY_WEBHOOK_BATCH_TIMEOUT = 2
CELERY_WEBHOOK_BATCH_CLAIM_TIMEOUT = 3
CELERY_WEBHOOK_BATCH_LOCK_TIMEOUT = 2
CELERY_WEBHOOK_BATCH_RECOVERY_INTERVAL = 1
