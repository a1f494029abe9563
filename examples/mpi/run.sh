#!/bin/bash
# Debian's Open MPI, unmodified, on three kernels that have only their links. It needs openmpi-bin
# and libopenmpi-dev. Run it as root, or in the lab:
#
#   cokern lab --timeout 600 -- examples/mpi/run.sh
set -euo pipefail

here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
guests=()
trap '((${#guests[@]} == 0)) || cokern rm -f "${guests[@]}" >/dev/null; rm -r "$work"' EXIT
mpicc -O2 -o "$work/pi" "$here/pi.c"
cp "$here/rsh.sh" "$work"

# Only a guest's peers can reach this shell, as it has no network.
for name in one two three; do
	cokern run -d --name $name --memory 256M "${guests[@]/#/--link=}" -- \
		socat -t 86400 TCP-LISTEN:514,fork EXEC:sh,stderr >/dev/null
	guests+=("$name")
done

# A guest has one address on all its links, so naming the first interface is enough.
cokern exec one -- mpirun --allow-run-as-root --host one,two.link,three.link \
	--mca plm_rsh_agent "$work/rsh.sh" --mca orte_keep_fqdn_hostnames 1 \
	--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include link0 --mca reachable weighted \
	"$work/pi"
