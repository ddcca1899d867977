"""`python -m msaf_camhsa`."""

from .cli.app import main

main()
