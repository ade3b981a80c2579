"""django-oscar, a shop of forms and redirects. The writing job places an order."""

import hashlib
import os
import secrets

from tests.proof.apps.application import INSTALLED, PASSWORD, Application
from tests.proof.apps.processes import run, serving
from tests.support.network.loopback import listens

DJANGO = [INSTALLED / "oscar/bin/python", "-m", "django"]
SETTINGS = """
import oscar
from oscar.defaults import *

SECRET_KEY, ALLOWED_HOSTS, SITE_ID, USE_TZ = "loopback", ["*"], 1, True
ROOT_URLCONF, STATIC_URL, MEDIA_URL, MEDIA_ROOT = "urls", "/static/", "/media/", "media"
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
INSTALLED_APPS = [*oscar.INSTALLED_APPS, "sorl.thumbnail"]
DATABASES = {"default": {
    "ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db", "ATOMIC_REQUESTS": True,
    "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 60},
}}
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "oscar.apps.basket.middleware.BasketMiddleware",
]
TEMPLATES = [{
    "BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True, "DIRS": ["templates"],
    "OPTIONS": {"context_processors": [
        "django.template.context_processors.request",
        "django.template.context_processors.i18n",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
        "oscar.apps.search.context_processors.search_form",
        "oscar.apps.checkout.context_processors.checkout",
        "oscar.core.context_processors.metadata",
    ]},
}]
AUTHENTICATION_BACKENDS = ["oscar.apps.customer.auth_backends.EmailBackend"]
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


class NoMigrations(dict):  # making the tables from the models takes a tenth of the time
    def __contains__(self, app):
        return True

    def __missing__(self, app):
        return None


MIGRATION_MODULES = NoMigrations()
"""
URLS = """
from django.apps import apps
from django.urls import include, path
from django.views.static import serve

urlpatterns = [
    path("i18n/", include("django.conf.urls.i18n")),
    path("media/<path:path>", serve, {"document_root": "media"}),
    path("", include(apps.get_app_config("oscar").urls[0])),
]
"""
WITHOUT_THE_CDN = """{% extends "oscar/base.html" %}{% load static %}
{% block cdn_scripts %}<script src="{% static 'oscar/js/jquery/jquery.min.js' %}"></script>{% endblock %}
"""
STOCK = f"""
from django.contrib.auth.models import User
from django.core.management import call_command
from oscar.core.loading import get_model

def create(model, **fields):
    return get_model(*model.split(".")).objects.create(**fields)

call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
User.objects.create_user("buyer", "buyer@example.com", "{PASSWORD}")
create("address.Country", iso_3166_1_a2="GB", printable_name="United Kingdom", is_shipping_country=True)
goods = create("catalogue.ProductClass", name="Goods", track_stock=False)
coffee = create("catalogue.Product", title="Coffee", product_class=goods)
create("partner.StockRecord", product=coffee, partner=create("partner.Partner"), partner_sku="1", price=9)
"""


class Oscar(Application):
    name = "oscar"
    idle_pages = ("/catalogue/coffee_1/", "/basket/")
    action = b"action=place_order"
    preparation = r"POST \S*/(basket/add/\d+|checkout/shipping-address)/"
    private_page, logged_in, login_page = "/accounts/orders/", "#logout_link", "/accounts/login/"
    session_cookie = "sessionid"

    def serve(self):
        (self.folder / "settings.py").write_text(SETTINGS)
        (self.folder / "urls.py").write_text(URLS)
        (self.folder / "templates/oscar").mkdir(parents=True)
        (self.folder / "templates/oscar/base.html").write_text(WITHOUT_THE_CDN)
        self.options = {"cwd": self.folder, "env": os.environ | {"DJANGO_SETTINGS_MODULE": "settings"}}
        self.python(STOCK)
        command = [*DJANGO, "runserver", self.port, "--noreload", "--insecure", "--skip-checks"]
        return serving(command, self.folder / "oscar.log", lambda: listens(self.port), **self.options)

    def python(self, code):
        run(*DJANGO, "shell", "--no-imports", "--command", code, **self.options)

    def add_users(self, names):
        create = f"User.objects.create_user(name, name + '@example.com', '{PASSWORD}')"
        self.python(f"from django.contrib.auth.models import User\nfor name in {names}: {create}")

    def end_login(self, user):
        """Django ends the sessions that were made under another hash of the password."""
        salt = secrets.token_hex(12)
        stored = f"md5${salt}${hashlib.md5(f'{salt}{PASSWORD}'.encode()).hexdigest()}"
        self.ask_sqlite("shop.db", "UPDATE auth_user SET password = ? WHERE username = ?", stored, user)

    def times_done(self, ref):
        """Counts items, so that a basket that was filled twice shows too."""
        query = """SELECT total(quantity) FROM order_line
            JOIN order_order ON order_order.id = order_id
            JOIN order_shippingaddress AS address ON address.id = shipping_address_id WHERE last_name = ?"""
        return int(self.ask_sqlite("shop.db", query, ref)[0][0])

    def undo_preparation(self):
        self.ask_sqlite("shop.db", "DELETE FROM basket_line")

    def log_in(self, page, user="buyer"):
        page.goto("/accounts/login/")
        page.fill("#id_login-username", f"{user}@example.com")
        page.fill("#id_login-password", PASSWORD)
        page.click("[name=login_submit]")
        page.wait_for_selector("#logout_link", state="attached")

    def read(self, page):
        page.goto("/catalogue/coffee_1/")
        page.wait_for_selector(".product_main .price_color")
        page.goto("/accounts/orders/")
        page.wait_for_selector("h1:text('Order History')")

    def prepare(self, page, ref, repeatable):
        page.goto("/catalogue/coffee_1/")
        if not (repeatable and page.locator(".basket-mini-item >> text=Coffee").count()):
            page.click("#add_to_basket_form [type=submit]")
            page.wait_for_selector(".basket-mini-item >> text=Coffee", state="attached")
        page.goto("/checkout/shipping-address/")
        address = {
            "first_name": "A",
            "last_name": ref,
            "line1": "1 Road",
            "line4": "Town",
            "postcode": "N1 9GU",
        }
        for field, value in address.items():
            page.fill(f"#id_{field}", value)
        page.click("#new_shipping_address [type=submit]")
        page.wait_for_url("**/checkout/payment-details/")

    def fill_in(self, page, ref):
        page.goto("/checkout/preview/")

    def press(self, page):
        page.click("#place-order")

    def reload_and_press(self, page, ref):
        """The error page is the form's answer, so a reload alone sends the order again."""
        page.get_by_text("Failed").wait_for()
        page.evaluate("location.reload()")

    def wait_for_confirmation(self, page, ref):
        page.wait_for_url("**/checkout/thank-you/")

    def went_through(self, page, ref):
        page.goto("/accounts/orders/")
        orders = page.locator("table a[href^='/accounts/orders/']")
        orders.or_(page.get_by_text("You haven't placed any orders.")).first.wait_for()
        if not orders.count():
            return False
        orders.first.click()  # the newest: nobody else has had the account since
        return ref in page.locator("table", has_text="1 Road").inner_text()
