# Keeps a network namespace alive while it is in use. $1 is its folder, and $2 a period in seconds.
#
# Whoever wants the namespace makes a file in the folder first. Either that fails or the rmdir
# does, so the holder never leaves just as a command is about to join.
echo $$
while sleep "$2"; do
    for process in /proc/[0-9]*; do
        if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ]; then
            true >"$1/wanted"
        fi
    done
    rmdir "$1" 2>/dev/null
    [ -d "$1" ] || exit 0
    rm -f "$1/wanted"
done
