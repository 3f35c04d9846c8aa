"""Names the machine, without torch."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from pitfalls.probes.commands import output_of


def cpu_name() -> str:
    with suppress(OSError, KeyError):
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        fields = {key.strip(): text.strip() for key, _, text in (x.partition(":") for x in lines)}
        name = fields["model name"]
        # Virtual machines often hide the model number; the family still tells the generation.
        vague = not any(character.isdigit() for character in name)
        return f"{name} (family {fields['cpu family']})" if vague else name
    return output_of("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def installed_version(package: str) -> str | None:
    """None for one that is only on the path, as a checkout can be."""
    with suppress(PackageNotFoundError):
        return version(package)
    return None


def system_name() -> str:
    return " ".join((platform.system(), platform.machine(), *platform.libc_ver())).strip()
