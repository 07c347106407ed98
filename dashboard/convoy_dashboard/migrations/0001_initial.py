import django.contrib.auth.models
import django.contrib.auth.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.CreateModel(
            name="DataSet",
            fields=[
                ("id", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("location", models.TextField()),
                ("name", models.TextField()),
                ("fingerprint", models.CharField(max_length=64)),
                ("classes", models.IntegerField()),
                ("splits", models.JSONField()),
                ("size", models.BigIntegerField()),
                ("skipped", models.IntegerField()),
                ("short_side", models.IntegerField(null=True)),
                ("balance", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.CharField(max_length=80, primary_key=True, serialize=False)),
                ("stamp", models.CharField(max_length=100)),
                ("kind", models.CharField(max_length=20)),
                ("name", models.TextField()),
                ("status", models.CharField(db_index=True, max_length=20)),
                ("reason", models.TextField()),
                ("created", models.DateTimeField(db_index=True)),
                ("queued_at", models.FloatField()),
                ("model", models.TextField()),
                ("recipe", models.TextField()),
                ("changes", models.IntegerField()),
                ("preset", models.CharField(max_length=20)),
                ("seed", models.BigIntegerField(null=True)),
                ("data", models.TextField()),
                ("fingerprint", models.CharField(max_length=64)),
                ("sources", models.TextField()),
                ("step", models.BigIntegerField(null=True)),
                ("top1_error", models.FloatField(null=True)),
                ("top5_error", models.FloatField(null=True)),
                ("protocol", models.TextField()),
                ("device_hours", models.FloatField(null=True)),
                ("on_gpu", models.BooleanField()),
                ("images_per_worker_second", models.FloatField(null=True)),
                ("progress", models.JSONField(null=True)),
                ("comparison", models.JSONField(null=True)),
                ("summary", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                (
                    "is_superuser",
                    models.BooleanField(
                        default=False,
                        help_text="Designates that this user has all permissions without explicitly assigning them.",
                        verbose_name="superuser status",
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        error_messages={"unique": "A user with that username already exists."},
                        help_text="Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.",
                        max_length=150,
                        unique=True,
                        validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
                        verbose_name="username",
                    ),
                ),
                ("first_name", models.CharField(blank=True, max_length=150, verbose_name="first name")),
                ("last_name", models.CharField(blank=True, max_length=150, verbose_name="last name")),
                ("email", models.EmailField(blank=True, max_length=254, verbose_name="email address")),
                (
                    "is_staff",
                    models.BooleanField(
                        default=False,
                        help_text="Designates whether the user can log into this admin site.",
                        verbose_name="staff status",
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True,
                        help_text="Designates whether this user should be treated as active. Unselect this instead of deleting accounts.",
                        verbose_name="active",
                    ),
                ),
                ("date_joined", models.DateTimeField(default=django.utils.timezone.now, verbose_name="date joined")),
                (
                    "role",
                    models.CharField(
                        choices=[("viewer", "Viewer"), ("submitter", "Submitter"), ("admin", "Admin")],
                        default="viewer",
                        max_length=20,
                    ),
                ),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="The groups this user belongs to. A user will get all permissions granted to each of their groups.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.group",
                        verbose_name="groups",
                    ),
                ),
                (
                    "user_permissions",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Specific permissions for this user.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.permission",
                        verbose_name="user permissions",
                    ),
                ),
            ],
            options={
                "verbose_name": "user",
                "verbose_name_plural": "users",
                "abstract": False,
            },
            managers=[
                ("objects", django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="convoy_dashboard.run",
                    ),
                ),
                ("created", models.DateTimeField()),
                ("board", models.CharField(db_index=True, max_length=200)),
                ("board_name", models.TextField()),
                ("entry", models.CharField(max_length=64)),
                ("cell", models.TextField()),
                ("fingerprint", models.CharField(max_length=64)),
                ("preset", models.CharField(max_length=20)),
                ("name", models.TextField()),
                ("model", models.TextField()),
                ("method", models.TextField()),
                ("protocol", models.TextField()),
                ("top1_error", models.FloatField()),
                ("top5_error", models.FloatField()),
                ("margin", models.FloatField()),
                ("why_not_comparable", models.TextField()),
                ("depth", models.IntegerField(null=True)),
                ("parameters", models.BigIntegerField(null=True)),
                ("device_hours", models.FloatField(null=True)),
                ("on_gpu", models.BooleanField()),
            ],
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("is_link", models.BooleanField()),
                ("label", models.CharField(blank=True, max_length=100)),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="secrets", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=64, unique=True)),
                ("run_id", models.CharField(blank=True, db_index=True, max_length=80)),
                (
                    "user",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
    ]
