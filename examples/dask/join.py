#!/usr/bin/env python3
"""join.py SCHEDULER: lends it a guest of this machine, until that scheduler ends."""

import sys
import time

from cokern.dask import CokernCluster

with CokernCluster(n_workers=1, memory="512M", scheduler=sys.argv[1]) as cluster:
    while cluster.workers:
        time.sleep(1)
