# This is the start of the script that runs on a board. It needs a POSIX sh, /proc, cat, mkdir, rm and sleep.
# $1 is the time limit of each step. Lines that begin with the mark are for the host.

mark=@modelmake
limit=$1
here=$PWD
locks=${here%/*}/modelmake-locks
boot=boot child= watcher=
[ -r /proc/sys/kernel/random/boot_id ] && read -r boot < /proc/sys/kernel/random/boot_id

say() { echo "$mark $*"; }

alive() { kill -0 "$1" 2> /dev/null || [ -d "/proc/$1" ]; }

children_of() {
    for status in /proc/[0-9]*/status; do
        while read -r key value; do
            [ "$key" = PPid: ] || continue
            status=${status#/proc/}
            [ "$value" = "$1" ] && echo "${status%/status}"
            break
        done < "$status"
    done 2> /dev/null
}

# Without a terminal, a small shell gives a job no process group of its own.
end_tree() {
    kill -s STOP "$1" 2> /dev/null || return 0
    for each in $(children_of "$1"); do
        end_tree "$each"
    done
    kill -s KILL "$1" 2> /dev/null
}

# Each job leaves a file and then looks for others' files, so at most one goes on. A dead job's file does no harm.
take_the_board() {
    mkdir -m 1777 "$locks" 2> /dev/null
    true > "$locks/$boot.$$" || exit
    for name in "$locks/$boot".*; do
        [ "${name##*.}" = $$ ] && continue
        if alive "${name##*.}"; then
            rm -f "$locks/$boot.$$"
            say busy "${name##*.}"
            exit
        fi
        rm -f "$name" 2> /dev/null
    done
}

# We send KILL, since a shell that has only just forked may still trap TERM.
end_watch() {
    [ -z "$watcher" ] || { kill -s KILL "$watcher" && wait "$watcher"; } 2> /dev/null
    watcher=
}

leave() {
    trap '' HUP INT TERM PIPE
    end_watch
    if [ -n "$child" ]; then
        end_tree "$child"
        sleep 1
        alive "$child" || rm -f "$locks/$boot.$child"
    fi
    rm -f "$locks/$boot.$$"
}

# The connection has closed, so nobody is left to fetch the results.
abandon() {
    leave
    rm -rf "$here"
    exit 1
}

# A line that cannot be written is the only sign of a closed connection that ssh and adb both give.
watch_over() {
    trap '' HUP PIPE
    left=$limit
    while [ "$left" -gt 0 ]; do
        sleep 1 > /dev/null 2>&1
        if ! say alive 2> /dev/null; then
            kill -s HUP $$ 2> /dev/null || end_tree "$child"
            exit
        fi
        left=$((left - 1))
    done
    say timeout
    end_tree "$child"
    sleep 5 > /dev/null 2>&1
    say stuck "$child"
    kill -s USR1 $$
}

# Steps are tried in turn, until one has saved outputs. The statuses 126 and 127 mean that a program did not start.
step() {
    say step "$1"
    shift
    "$@" < /dev/null 2>&1 &
    child=$!
    true > "$locks/$boot.$child" # if it cannot be killed, the board stays taken
    watch_over &
    watcher=$!
    wait "$child" 2> /dev/null
    ended=$?
    end_watch
    alive "$child" || rm -f "$locks/$boot.$child"
    child=
    say status $ended
    case $ended in 0 | 126 | 127) ;; *) finish ;; esac
    if cat output*.bin > outputs 2> /dev/null && [ -s outputs ]; then
        say outputs
        finish
    fi
}

finish() {
    leave
    say done
    exit 0
}

trap abandon HUP INT TERM PIPE
trap : USR1
take_the_board
