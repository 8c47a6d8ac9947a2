import sys

from treadle.app.loops import keeping

sys.modules[__name__] = keeping
