"""`python -m manyhot`."""

from manyhot._cli import main

main()
