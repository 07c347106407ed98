"""Driven by the environment. An https CONVOY_URL turns on what production needs."""

import hashlib
import os
import secrets
from importlib.resources import files
from urllib.parse import urlsplit

import dj_database_url
from filelock import FileLock

from convoy_platform import environment
from convoy_workers.errors import ConvoyError

HOME = environment.home()
PUBLIC_URL = os.environ.get("CONVOY_URL", "").strip().rstrip("/")
_public = urlsplit(PUBLIC_URL)
if PUBLIC_URL and (_public.scheme not in ("http", "https") or not _public.hostname or _public.path):
    raise ConvoyError(f"CONVOY_URL is '{PUBLIC_URL}'. Give a scheme and a host, as in https://convoy.example.org.")
IS_HTTPS = _public.scheme == "https"


def _secret_key() -> str:
    if given := os.environ.get("CONVOY_SECRET_KEY"):
        if len(given) < 50:
            raise ConvoyError("CONVOY_SECRET_KEY should be 50 or more random characters.")
        return given
    file = HOME / "secret-key"
    with FileLock(HOME / "dashboard.lock"):
        file.touch(mode=0o600)
        if not file.stat().st_size:
            file.write_text(secrets.token_urlsafe(48))
    return file.read_text()


SECRET_KEY = _secret_key()
DEBUG = False
_other_hosts = os.environ.get("CONVOY_OTHER_HOSTS", "").replace(",", " ").split()
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *filter(None, [_public.hostname]), *_other_hosts]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = IS_HTTPS
SECURE_HSTS_SECONDS = 30 * 24 * 3600 if IS_HTTPS else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = IS_HTTPS
# Cookies ignore ports, so two dashboards on one machine would log each other out.
SESSION_COOKIE_NAME = f"convoy-{hashlib.sha256(SECRET_KEY.encode()).hexdigest()[:8]}"
CSRF_COOKIE_NAME = f"{SESSION_COOKIE_NAME}-csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "convoy_dashboard.views.errors.stale_form"

if _url := environment.database_url():
    _database = dict(dj_database_url.parse(_url))
else:
    (HOME / "dashboard.db").touch(mode=0o600)
    _database = {"ENGINE": "django.db.backends.sqlite3", "NAME": HOME / "dashboard.db"}
if "sqlite" in str(_database["ENGINE"]):
    _pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
    _database["OPTIONS"] = {"timeout": 30, "transaction_mode": "IMMEDIATE", "init_command": _pragmas}
DATABASES = {"default": _database | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "convoy_dashboard",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "ninja",
]
MIDDLEWARE = [
    "convoy_dashboard.probe.answer_probes",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "convoy_dashboard.access.AccessMiddleware",
]
ROOT_URLCONF = "convoy_dashboard.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": [
                "django.templatetags.static",
                "django.contrib.humanize.templatetags.humanize",
                "convoy_dashboard.filters",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "convoy_dashboard.views.shell.context",
            ],
        },
    }
]

AUTH_USER_MODEL = "convoy_dashboard.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "runs"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"

STATIC_URL = "/static/"
STATICFILES_DIRS = [("plotly", str(files("plotly") / "package_data"))]
WHITENOISE_USE_FINDERS = True  # straight from the installed packages, so there is nothing to collect

USE_TZ, TIME_ZONE, USE_I18N = True, "UTC", False
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django.request": {"level": "ERROR"},
        "waitress.queue": {"level": "ERROR"},
        "django.security.DisallowedHost": {"level": "CRITICAL"},
    },
}
