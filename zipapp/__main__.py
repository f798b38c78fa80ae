# The archive's entry. It keeps to syntax that any Python can read, so an old one gets a clear line.
import os
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("afclaude needs Python 3.9 or later, and this is " + sys.version.split()[0] + ".")

from afclaude_gateway.system.archive import ArchiveImporter

sys.meta_path.insert(0, ArchiveImporter(os.path.dirname(os.path.abspath(__file__))))

from afclaude import main  # noqa: E402

sys.exit(main())
