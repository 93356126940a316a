"""One module for each subcommand of `manage.py cadence`, which lists them."""
