"""WordPress, whose heartbeat, reads and real actions share one URL. The writing job replies to a comment."""

import contextlib
import os
import subprocess
from pathlib import Path

from tests.proof.apps.application import PASSWORD, Application
from tests.proof.apps.processes import run, serving
from tests.support.network.loopback import listens

SOURCE = Path("/usr/share/wordpress")
CONFIG = """<?php
define('DB_NAME', 'blog');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_HOST', 'localhost:{socket}');
define('WP_HOME', '{url}');
define('WP_SITEURL', WP_HOME);
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
$table_prefix = 'wp_';
$_SERVER['HTTPS'] = 'on';
require ABSPATH . 'wp-settings.php';
add_filter('duplicate_comment_id', '__return_false');  // or it would hide a reply that came twice
"""
INSTALL = f"""
define('WP_INSTALLING', true);
function wp_mail() {{}}
require 'wp-load.php';
require 'wp-admin/includes/upgrade.php';
wp_install('Blog', 'admin', 'admin@example.com', false, '', '{PASSWORD}');
update_option('show_avatars', 0);
update_option('comments_notify', 0);
"""


class WordPress(Application):
    name = "wordpress"
    idle_pages = ("/wp-admin/edit.php", "/wp-admin/upload.php")
    action = b"action=replyto-comment"
    harmless = r"POST \S*/wp-admin/admin-ajax\.php\S* (heartbeat|query-attachments|wp-remove-post-lock)"
    private_page, logged_in, login_page = "/wp-admin/edit.php", "#wp-admin-bar-logout", "/wp-login.php"
    session_cookie = "wordpress_logged_in_"
    harmless_operations = (
        ("/wp-admin/admin-ajax.php", "heartbeat"),
        ("/wp-admin/admin-ajax.php", "wp-remove-post-lock"),
    )

    @contextlib.contextmanager
    def serve(self):
        self.socket, self.site = self.folder / "mariadb.sock", self.folder / "site"
        data = ["--no-defaults", f"--datadir={self.folder}/mariadb", "--innodb-log-file-size=4M"]
        data += ["--user=root"] * (os.geteuid() == 0)
        run("mariadb-install-db", *data, "--skip-test-db")
        database = ["/usr/sbin/mariadbd", *data, f"--socket={self.socket}", "--skip-networking"]
        with serving([*database, "--skip-grant-tables"], self.folder / "mariadb.log", self._create_database):
            # Debian links to other packages, and to a few that are optional.
            subprocess.run(["cp", "-rL", SOURCE, self.site], capture_output=True)
            (self.site / "wp-config.php").write_text(CONFIG.format(socket=self.socket, url=self.url))
            run("php", "-r", INSTALL, cwd=self.site)
            php = ["php", "-d", "opcache.enable_cli=1", "-S", f"127.0.0.1:{self.port}"]
            options = {"cwd": self.site, "env": os.environ | {"PHP_CLI_SERVER_WORKERS": "4"}}
            with serving(php, self.folder / "php.log", lambda: listens(self.port), **options):
                yield

    def _create_database(self):
        command = ["mariadb", "--no-defaults", "-S", self.socket, "-e", "CREATE DATABASE blog"]
        return self.socket.exists() and subprocess.run(command, capture_output=True).returncode == 0

    def count(self, rows):
        query = f"SELECT count(*) FROM {rows}"
        return int(run("mariadb", "--no-defaults", "-S", self.socket, "-Ne", query, "blog"))

    def php(self, code):
        return run("php", "-r", f"require 'wp-load.php'; {code}", cwd=self.site)

    def add_users(self, names):
        fields = f"'user_pass' => '{PASSWORD}', 'role' => 'editor'"
        self.php("".join(f"wp_insert_user(['user_login' => '{name}', {fields}]);" for name in names))

    def end_login(self, user):
        self.php(f"WP_Session_Tokens::get_instance(username_exists('{user}'))->destroy_all();")

    def times_done(self, ref):
        return self.count(f"wp_comments WHERE comment_content LIKE '{ref} %'")

    def log_in(self, page, user="admin"):
        page.goto("/wp-login.php?redirect_to=/wp-admin/edit.php")
        page.wait_for_selector("#user_login:focus")  # the page moves the focus, late
        page.fill("#user_login", user)
        page.fill("#user_pass", PASSWORD)
        page.check("#rememberme")
        page.click("#wp-submit")
        page.wait_for_selector("#the-list")

    def read(self, page):
        with page.expect_response(lambda answer: "heartbeat" in (answer.request.post_data or "")):
            page.goto("/wp-admin/edit.php")
        with page.expect_response(lambda answer: "query-attachments" in (answer.request.post_data or "")):
            page.goto("/wp-admin/upload.php")
        page.wait_for_selector(".no-media")

    def prepare(self, page, ref, repeatable):
        page.goto("/wp-admin/edit.php")
        page.wait_for_selector("text=Hello world!")

    def fill_in(self, page, ref):
        page.goto("/wp-admin/edit-comments.php?s=moderating")
        page.hover("#comment-1")
        page.click("#comment-1 .reply button")
        page.fill("#replycontent", f"{ref} is my reply")

    def press(self, page):
        page.click("#replysubmit .save")

    press_again = press

    def wait_for_confirmation(self, page, ref):
        page.wait_for_selector(f"#the-comment-list .comment p:has-text('{ref}')")

    def went_through(self, page, ref):
        page.goto(f"/wp-admin/edit-comments.php?s={ref}")
        found = page.locator("#the-comment-list tr.comment")
        found.or_(page.locator("#the-comment-list .no-items")).first.wait_for()
        return found.count() > 0
