"""Accounts, one-time links and API tokens. No account has a password until its user sets one."""

import hashlib
import secrets
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from convoy_dashboard.models import Role, Secret, User
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import Location, locate

OWNER = "owner"
LINK_LIFE = timedelta(hours=24)


def address_file() -> Location:
    """Where the dashboard last listened."""
    return locate(settings.HOME / "dashboard-address")


def owner() -> User:
    """The account of whoever can run commands here."""
    return account(OWNER, Role.ADMIN)


def account(name: str, role: str | None) -> User:
    """With a role, the account is made or changed to have it."""
    if role not in (None, *Role.values):
        raise ConvoyError(f"There is no role '{role}'. Choose from: {', '.join(Role.values)}.")
    user = User.objects.filter(username__iexact=name).first()
    if user is None:
        if role is None:
            raise ConvoyError(f"There is no account '{name}'. Give a role to make one.")
        user = User(username=name)
        user.set_unusable_password()
    user.role = role or user.role
    try:
        user.full_clean()
    except ValidationError as error:
        raise ConvoyError(" ".join(error.messages)) from error
    user.save()
    return user


def login_link(user: User, address: str) -> str:
    Secret.objects.filter(is_link=True, created__lt=timezone.now() - LINK_LIFE).delete()
    return address + reverse("login-link", args=[_new_secret(user, is_link=True)])


def find_link(secret: str) -> Secret | None:
    return Secret.objects.filter(digest=_digest(secret), is_link=True, created__gt=timezone.now() - LINK_LIFE).first()


def new_token(user: User, label: str) -> str:
    return _new_secret(user, is_link=False, label=label)


def user_of_token(token: str) -> User | None:
    return User.objects.filter(is_active=True, secrets__digest=_digest(token), secrets__is_link=False).first()


def _new_secret(user: User, is_link: bool, label: str = "") -> str:
    secret = secrets.token_hex(24)
    Secret.objects.create(user=user, digest=_digest(secret), is_link=is_link, label=label)
    return secret


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
