#!/bin/sh
# Gives each role a random token in its own volume, unless it has one. The server's volume gets the list of them all.
set -eu
cd /tokens
for role in actor learner monitor admin; do
  [ -s "$role/token" ] || head -c 24 /dev/urandom | basenc --base16 >"$role/token"
  echo "$role: $(cat "$role/token")"
done >admin/all.new
mv admin/all.new admin/all
