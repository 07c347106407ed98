"""Logging in, one's own password and tokens, and for admins, other people's accounts."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from convoy_dashboard import accounts
from convoy_dashboard.access import user_of, viewers_too
from convoy_dashboard.models import LoginTries, Role, User
from convoy_dashboard.views.errors import refusal
from convoy_workers.errors import ConvoyError

TRIES = 10
PAUSE = timedelta(minutes=10)


class PatientLogin(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        user = User.objects.filter(username=self.cleaned_data.get("username")).values_list("pk", flat=True).first()
        LoginTries.objects.filter(latest__lt=timezone.now() - PAUSE).delete()
        tries = LoginTries.objects.filter(pk=LoginTries.objects.get_or_create(pk=user or 0)[0].pk)
        if not tries.filter(count__lt=TRIES).update(count=F("count") + 1, latest=timezone.now()):
            raise ValidationError("Too many wrong passwords. Wait ten minutes, or ask an admin for a link.")
        cleaned = super().clean()
        if self.get_user():  # an empty password raises nothing here, and must not start the count again
            tries.delete()
        return cleaned


log_in = viewers_too(LoginView.as_view(form_class=PatientLogin, template_name="login.html"))


@login_not_required
@require_http_methods(["GET", "POST"])
@never_cache
def log_in_by_link(request: HttpRequest, secret: str) -> HttpResponse:
    link = accounts.find_link(secret)
    # The owner's comes from a terminal. Any other travels by mail or chat, whose previews would spend it.
    if link and request.method == "GET" and link.user.username != accounts.OWNER:
        return render(request, "invitation.html", {"invited": link.user})
    if link and (user := link.user) and link.delete()[0]:  # of two requests at once, only one deletes it
        login(request, user)
        request.session["came_by_link"] = True
    elif not request.user.is_authenticated:
        messages.error(request, "That link has been used, or is over a day old.")
        return redirect("login")
    return redirect("runs")


@viewers_too
@never_cache
def page(request: HttpRequest) -> HttpResponse:
    user, action, context = user_of(request), request.POST.get("action"), {}
    knows_password = user.has_usable_password() and not request.session.get("came_by_link")
    form_class: Any = PasswordChangeForm if knows_password else SetPasswordForm
    form = form_class(user, request.POST if action == "password" else None)
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        request.session.pop("came_by_link", None)
        messages.success(request, "Your password is set.")
        return redirect("account")
    if action == "token":
        context["token"] = accounts.new_token(user, request.POST.get("label", "").replace("\0", "").strip()[:100])
    elif action == "revoke":
        user.secrets.filter(digest=request.POST.get("digest", "").replace("\0", "")).delete()
        return redirect("account")
    return render(
        request,
        "account.html",
        {**context, "form": form, "tokens": user.secrets.filter(is_link=False).order_by("created")},
    )


@never_cache
def people(request: HttpRequest) -> HttpResponse:
    if user_of(request).role != Role.ADMIN:
        return refusal(request, 403, "Only an admin can manage accounts.")
    context: dict[str, Any] = {"roles": Role.values}
    if request.method == "POST":
        try:
            context |= _change_account(request, request.POST.get("name", "").replace("\0", "").strip())
        except ConvoyError as error:
            messages.error(request, str(error))
    return render(request, "people.html", context | {"people": User.objects.order_by("username")})


def _change_account(request: HttpRequest, name: str) -> dict[str, Any]:
    action = request.POST.get("action")
    if name.lower() in (user_of(request).username.lower(), accounts.OWNER):
        raise ConvoyError("Your own account and the owner's cannot be changed here.")
    if action == "add" and User.objects.filter(username__iexact=name).exists():
        raise ConvoyError(f"There is an account '{name}' already.")
    person = accounts.account(name, request.POST.get("role") if action in ("add", "role") else None)
    if action == "remove":
        person.delete()
    if action not in ("add", "link"):
        messages.success(request, f"Removed {name}." if action == "remove" else f"{name} is now a {person.role}.")
        return {}
    return {"invited": person, "link": accounts.login_link(person, request.build_absolute_uri("/").rstrip("/"))}
