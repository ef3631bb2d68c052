"""What all readers of files share, and the formats that belong to no scheduler."""

from jobfit.registry import Capability, HistoryFormat

CAPABILITY = Capability(
    formats=(
        HistoryFormat("a Nextflow trace", "nextflow:read"),
        HistoryFormat("SWF", "swf:read"),
    ),
)
