# Keeps a session's overlays mounted while they are in use. $1 is its folder, and $2 a period in
# seconds. Commands announce themselves as they do to holder.sh.
#
# The folder's name is in each overlay's options, so it shows among the mounts of every user.
folder=$1 period=$2
echo "mounted $$."
while sleep "$period"; do
    set --
    for mounts in /proc/[0-9]*/mountinfo; do
        [ "$mounts" = /proc/$$/mountinfo ] || set -- "$@" "$mounts"
    done
    grep -qsF "${folder##*/}" "$@" && continue
    rm "$folder/lease/wanted" 2>/dev/null && continue
    rmdir "$folder/lease" 2>/dev/null
    [ -d "$folder/lease" ] || exit 0
done
