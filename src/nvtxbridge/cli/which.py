import argparse
import itertools
import sys

from nvtxbridge._messages import printable, warn
from nvtxbridge.cli import common
from nvtxbridge.nsight import discovery, layouts


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "which", run, "find nsys, ncu or their GUIs")
    parser.add_argument("tool", metavar="TOOL", choices=layouts.TOOLS, help=", ".join(layouts.TOOLS))
    parser.add_argument("--all", action="store_true", help="list each install, its version and how it was found")


def run(options: argparse.Namespace) -> int:
    search = discovery.Search(options.tool)
    installs = list(itertools.islice(search.installs(), None if options.all else 1))
    if not installs:
        miss = search.miss()
        warn(f"{miss.summary}. {miss.remedy}. Looked in:")
        print("\n".join(f"  {printable(place)}" for place in miss.looked), file=sys.stderr)
        return 1
    for install in installs:
        print(f"{install.path}\t{install.version or '-'}\t{install.found_by}" if options.all else install.path)
    for reason in search.rejected:
        warn(f"skipped: {reason}")
    return 0
