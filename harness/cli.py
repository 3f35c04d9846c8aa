"""The `pitfalls` command's entry. It imports next to nothing, so that an early Ctrl-C is quiet."""


def main(arguments: list[str] | None = None) -> int:
    try:
        from pitfalls.signals import exiting_on_ctrl_c

        with exiting_on_ctrl_c():
            from pitfalls.commands import execute

        return execute(arguments)
    except KeyboardInterrupt:
        return 130
