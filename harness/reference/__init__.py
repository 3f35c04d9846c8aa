"""The committed reference runs, one for each kind of hardware, and the pages built on them."""
