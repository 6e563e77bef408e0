git='git -c user.name=test -c user.email=test@example.com -c core.fsync=all'
faultfs run "$@" --model ext4 \
    --setup "git init -q --template= && touch f && git add f && $git commit -qm first" \
    --workload "echo 1 >> f && $git commit -am second" --ack '^\[.*\] second' \
    --read 'git fsck >&2 && git log --format=%s'
