"""`make run`: the shop, up for browsing until Ctrl-C."""

import math
import sys

from django.conf import settings
from django.contrib.auth import get_user_model

from project.secret import stored_secret
from project.stack import Failed, Stack, Stopped

USERNAME = "shopkeeper"


def admit_shopkeeper() -> str:
    """Make sure that there is a superuser, and return its password."""
    password = stored_secret(settings.VAR_DIR / "admin_password", size=12)
    rights = {"is_staff": True, "is_superuser": True}
    user, _ = get_user_model().objects.get_or_create(username=USERNAME, defaults=rights)
    if not user.check_password(password):  # Setting it again would end its sessions.
        user.set_password(password)
        user.save()
    return password


def main() -> int:
    try:
        with Stack() as stack:
            print("Starting the web server, a worker and beat...")
            stack.start()
            print(
                f"\nShop      {stack.url}/"
                f"\nAdmin     {stack.url}/admin/cadence_app/delayedcall/"
                f"\nUsername  {USERNAME}"
                f"\nPassword  {admit_shopkeeper()}"
                f"\nLogs      {settings.VAR_DIR} (mail is in worker.log)"
                "\n\nCtrl-C stops everything."
            )
            stack.wait_for(lambda: False, "Ctrl-C", timeout=math.inf)
    except Stopped:
        print("Everything is stopped.")
    except Failed as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
