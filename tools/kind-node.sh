#!/usr/bin/env bash
# The default E2E_NODE_CONTROL. Usage: kind-node.sh NODE off|on|reboot|cut|mend
set -euo pipefail
node=$1

case $2 in
  off) docker kill "$node" ;;
  on) docker start "$node" ;;
  # kind-up.sh gives the node a new boot ID on each start.
  reboot) docker restart --time 0 "$node" ;;
  # Not `docker network disconnect`, after which the node could get another address.
  cut) docker exec "$node" iptables --table raw --insert PREROUTING --in-interface eth0 --jump DROP ;;
  mend) docker exec "$node" iptables --table raw --flush PREROUTING || true ;;
  *) echo "unknown action: $2" >&2 && exit 2 ;;
esac
