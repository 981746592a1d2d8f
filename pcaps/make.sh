#!/bin/sh
# Makes the sample captures and their list. Usage: make.sh BLOOMGATE DIRECTORY
set -eu
bloomgate=$1
to=$2
generate() { "$bloomgate" generate --test-addresses --entries 200 --seed 1 "$@"; }

generate --list "$to/blocklist.txt"
generate -o "$to/ordinary.pcap" --packets 300 --flows 20 --pps 20 --frame-size imix --listed-share 0 --ipv6-share 0
generate -o "$to/scanners.pcap" --packets 1000 --flows 60 --pps 50 --listed-share 15%
generate -o "$to/ipv6.pcap" --packets 300 --flows 30 --pps 20 --listed-share 10% --ipv6-share 100%
generate -o "$to/flood.pcap" --packets 3000 --flows 60 --pps 50 --listed-share 15% --flood spoofed --flood-pps 600
