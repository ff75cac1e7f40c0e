from . import comparison as comparison
from . import evaluation as evaluation
from . import files as files
from . import formats as formats
from . import layout as layout
from . import rankings as rankings
from . import tables as tables
