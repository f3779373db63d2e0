#!/usr/bin/env bash
# The first process of one host, in namespaces of its own: host.sh NAME ADDRESS. Its home is /mnt.
set -euo pipefail
name=$1 address=$2 own=$WORK/$1

until ip link show "$name" &>/dev/null; do sleep 0.1; done
ip link set lo up
ip address add "$address/24" dev "$name"
ip link set "$name" up
# Ray finds its own address by the default route. That ends at the bridge, which leads nowhere.
ip route add default via 192.0.2.1
ip route add unreachable 169.254.0.0/16
hostname "$name"

mkdir -p "$own"/{tmp,etc}
sed -E 's|^(root:.*:)[^:]*:[^:]*$|\1/mnt:/bin/bash|' /etc/passwd >"$own/etc/passwd"
printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$name" >"$own/etc/hosts" # as Debian has it
touch "$own/etc/resolv.conf"
cp "$WORK/key.pub" "$own/etc/authorized_keys"
ssh-keygen -q -t ed25519 -N '' -f "$own/etc/host_key"
{
    declare -p "${!AWS_@}" HF_HUB_CACHE HF_HUB_OFFLINE
    # Offline, pip has only the borrowed versions. The two hosts share this machine's cores.
    echo 'export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 MGSCALE_CONSTRAINTS=/dev/null MGSCALE_WAIT_MINUTES=3 TERM=dumb'
    echo "export RAY_OVERRIDE_RESOURCES='{\"CPU\": 1}'"
} >"$own/.bashrc"

mount --bind "$own" /mnt
for file in passwd hosts resolv.conf; do mount --bind "/mnt/etc/$file" "/etc/$file"; done
for other in head worker laptop; do mount -t tmpfs none "$WORK/$other"; done
for folder in /dev/shm /run /var/log; do mount -t tmpfs none $folder; done
mkdir /run/sshd
touch /var/log/lastlog
prefix=$(python -c 'import sys; print(sys.prefix)')
[[ $prefix != /tmp/* ]] || mount --mkdir --bind "$prefix" "/mnt$prefix"
mount --rbind /mnt/tmp /tmp

"$(command -v sshd)" -D -e -f /dev/null -h /mnt/etc/host_key -o UsePAM=yes -o StrictModes=no \
    -o AuthorizedKeysFile=/mnt/etc/authorized_keys -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no &
wait
