import sys

from treadle.app.loops import firing

sys.modules[__name__] = firing
