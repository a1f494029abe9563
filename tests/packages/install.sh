#!/bin/bash
# On 6.1: installs the packages, starts a file, upgrades cokern, and installs 6.12.
set -euxo pipefail
cd /mnt
export DEBIAN_FRONTEND=noninteractive

apt_install() {
	apt-get install -y -q --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@"
}

apt_install ./cokern_*.deb ./cokern-dkms_*.deb ./libcokern*.deb
cokern check
[[ $(cokern run -- uname -r) == "$(uname -r)" ]]
zgrep -q cpuset /usr/share/man/man1/cokern-run.1.gz
bash -ec '. /usr/share/bash-completion/completions/cokern; complete -p cokern'
ls /usr/include/cokern.h /usr/share/zsh/vendor-completions/_cokern
[[ $(ldconfig -p) == *libcokern.so.1* ]]

mkdir /mnt/notes
cat >/etc/cokern/cokern.toml <<'END'
[shm.ring]
size = "1M"

[guests.service]
net = "nat"
shm = "ring"
restart = "always"
volume = "/mnt/notes:/notes"
command = ["sh", "-c", """
trap 'getent hosts host && uname -r >>/notes/stopped; exit' TERM
while :; do sleep 1; done"""]
END
systemctl enable --now cokern

boot=$(cokern exec service -- cat /proc/sys/kernel/random/boot_id)
apt_install ./later/cokern_*.deb
[[ $(cokern exec service -- cat /proc/sys/kernel/random/boot_id) == "$boot" ]]
cokern stats --json service | grep '"memory_used": [1-9]'
cokern restart service

apt_install ./upgrade/*.deb
[[ $(dkms status | grep -c installed) == 2 ]]
echo "all passed"
