#!/bin/sh
# Gives each role a random token in its own volume, unless it has one. The server's volume gets the list of them all.
# Only this script's user and group can read the files.
set -eu
umask 027
cd /tokens
for role in actor learner monitor admin; do
  [ -s "$role/token" ] || head -c 24 /dev/urandom | basenc --base16 >"$role/token"
  chgrp "$(id -g)" "$role/token"  # A token that was already there may have other permissions.
  chmod 640 "$role/token"
  echo "$role: $(cat "$role/token")"
done >admin/all.new
mv admin/all.new admin/all
