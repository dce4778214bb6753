"""The public names, which the package loads from here at their first use."""

from nvtxbridge import _isolated, _native
from nvtxbridge._bridge import Bridge as Bridge
from nvtxbridge._connector import Connector as Connector
from nvtxbridge._connector import hookimpl as hookimpl
from nvtxbridge._install import install as install
from nvtxbridge._install import register as register
from nvtxbridge._install import uninstall as uninstall
from nvtxbridge._messages import Error as Error
from nvtxbridge._origins import Origin as Origin
from nvtxbridge._profile import profile as profile
from nvtxbridge._region import mark as mark
from nvtxbridge._region import region as region

if _native.missing and _isolated.lender:  # the launcher was asked for ranges, and region() would give none
    _native.warn_of_missing()
