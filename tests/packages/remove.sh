#!/bin/bash
# On 6.12: the file's guest is up, either kernel runs, and removal leaves nothing.
set -euxo pipefail
shopt -s nullglob

[[ $(uname -r) == 6.12.* && $(cokern exec service -- uname -r) == "$(uname -r)" ]]
[[ $(cokern run --kernel 6.1 -- uname -r) == 6.1.* ]]
# DKMS has built every module, and cokern none.
built=(/var/cache/cokern/v1/module-*)
((${#built[@]} == 0))

cokern run -d --name by-hand
mv /etc/cokern/cokern.toml /tmp
apt-get remove -y -q cokern cokern-dkms libcokern1 libcokern-dev
[[ $(nproc) == "$(nproc --all)" && ! -d /sys/module/cokern ]]
[[ -z $(nft list ruleset) ]]
dpkg --purge cokern
[[ -z $(find / /run /dev -xdev -iname '*cokern*' -not -path '/tmp/*' | tee /dev/stderr) ]]
echo "all passed"
