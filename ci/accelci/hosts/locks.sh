# The lock folder of a host. Needs only sh, coreutils and flock. ARCHITECTURE.md gives the layout.
#   hold KIND TAG PATIENCE BLOCK NOTE RESOURCE...   keep a record alive until told to release it
#   survey RUN                                      print the records, but not the leases and claims of that run
#   put KIND TAG NOTE                               write a record that has no holder
#   swap KIND TAG OLD NEW                           put NEW only if the note is OLD; an empty one means no record
#   forget KIND TAG                                 remove a record whose holder and processes are gone
#   drain NOTE                                      grant no lease until `forget leases drain`
#   add_to_run TAG NOTE                             add to a run's note, which only its user and root can
#   log_usage DAY NOTE...                           add to the log of card use
#   usage                                           print that log
set -eu
unset TMOUT # in bash, it would end the wait for a heartbeat
folder=${ACCELCI_LOCKS:-/var/tmp/accelci}
port_blocks=80

# Every user shares the folder. It is not sticky, since any of them may clear a dead one's record.
# The mode holds only for the folders that are named, not for those above them. systemd-tmpfiles removes empty ones.
for each in "$folder" "$folder/leases" "$folder/quarantine" "$folder/claims"; do
  [ -d "$each" ] || mkdir -p -m 777 "$each"
done
cd "$folder"
umask 022
set -C
[ -e format ] || echo 1 2>/dev/null >format || [ -e format ]
read -r format <format || format=1
if [ "$format" != 1 ]; then
  echo "$folder has format $format, and this accelci knows only 1: upgrade it"
  exit 1
fi

# A slice is CHIP/NEED/CAPACITY/NUMBER, where NEED and CAPACITY are MEMORY.CORES.CPUS.
has_room() {
  chip=${1%%/*}
  case $taken in *" $1 "* | *" $chip "*) return 1 ;; esac
  if [ "$chip" = "$1" ]; then
    case $taken in *" $chip/"*) return 1 ;; esac
    return 0
  fi
  capacity=${1#*/*/}
  IFS=. read -r memory cores cpus <<END
${capacity%/*}
END
  for other in $1 $taken; do
    case $other in "$chip"/*) need=${other#*/} need=${need%%/*} ;; *) continue ;; esac
    case $need in *[!0-9.]* | *.*.*.* | .* | *..* | *.) return 1 ;; *.*.*) ;; *) return 1 ;; esac
    middle=${need#*.}
    memory=$((memory - ${need%%.*})) cores=$((cores - ${middle%.*})) cpus=$((cpus - ${need##*.}))
  done
  [ $memory -ge 0 ] && [ $cores -ge 0 ] && [ $cpus -ge 0 ]
}

lock() {
  exec 8<format
  flock -w 20 8 || { echo "another process has kept $folder/format locked for 20 s"; exit 1; }
}

hold() {
  kind=$1 tag=$2 patience=$3 block=$4 note=$5
  shift 5
  resources=$*
  lock
  if [ "$kind" = leases ]; then
    taken=' '
    for record in leases/*; do
      if [ -f "$record" ] && { read -r line <"$record"; } 2>/dev/null; then taken="$taken$line "; fi
    done
    set -f
    if [ -e leases/drain ] && [ $# -gt 0 ]; then echo refused; exit; fi
    for resource; do
      has_room "$resource" || { echo refused; exit; }
    done
    tried=0
    while [ "$block" != - ]; do
      case $taken in *" ports:$block "*) ;; *) resources="$resources ports:$block"; break ;; esac
      block=$(((block + 1) % port_blocks)) tried=$((tried + 1))
      if [ $tried = $port_blocks ]; then echo refused; exit; fi
    done
  fi
  # Locked before it is visible, so that nobody takes a new record for a dead one.
  trap 'rm -f "$kind/.$tag"' EXIT
  exec 7>"$kind/.$tag" 7>>"$kind/.$tag" # `add_to_run` writes there too
  printf '%s\n%s\n' "$resources" "$note" >&7
  flock 7
  mv -T "$kind/.$tag" "$kind/$tag"
  trap - EXIT
  exec 8<&-
  echo "held $block"
  # Without `release`, the record stays: what ran under it may still be alive.
  while line=$(timeout "$patience" sh -c 'read -r line && printf %s "$line"' 7>&-); do
    case $line in
    release) rm -f "$kind/$tag"; exit ;;
    '{'*) printf '%s\n' "$line" >&7 || true ;;
    esac
  done
}

survey() {
  for record in leases/* claims/* quarantine/*; do
    case ${record#*/} in "$1"-*) continue ;; esac
    [ -f "$record" ] || continue
    {
      state=live
      if flock -s -n 0 && [ -e "$record" ]; then state=dead; fi
      printf '%s\t%s' "$record" "$state"
      while read -r line; do printf '\t%s' "$line"; done
      echo
    } 2>/dev/null <"$record" || true
  done
}

# KIND TAG NOTE [RESOURCES]. systemd-tmpfiles removes old files from /var/tmp, unless they have the sticky bit.
write() {
  {
    printf '%s\n%s\n' "${4:-$2}" "$3"
    chmod +t /dev/fd/1 2>/dev/null || true
  } >"$1/.$2.$$"
  mv -T "$1/.$2.$$" "$1/$2"
}

put() { lock; write "$@"; }

swap() {
  lock
  note=
  if [ -e "$1/$2" ]; then note=$({ read -r _ || true; cat; } <"$1/$2") note=${note:-unreadable}; fi
  [ "$note" = "$3" ] || { echo refused; exit; }
  if [ -n "$4" ]; then write "$1" "$2" "$4"; else rm -f "$1/$2"; fi
}

forget() {
  [ "$1" != quarantine ] || lock
  rm -f "$1/$2"
}

# It takes all the ports. So a release that knows no drain gets no lease either, and it never reaps a name like this.
drain() {
  lock
  ports='' block=0
  while [ $block -lt $port_blocks ]; do ports="$ports ports:$block" block=$((block + 1)); done
  write leases drain "$1" "$ports"
}

# Any user may put a link at the name. So it writes to the very file that it has opened and checked.
append() {
  file=$1
  shift
  exec 6<"$file"
  [ "$(stat -c %d:%i "$file")" = "$(stat -L -c %d:%i /dev/fd/6)" ] || { echo "$folder/$file is a link"; exit 1; }
  printf '%s\n' "$@" >>/dev/fd/6
}

add_to_run() {
  [ -f "leases/$1" ] || exit 0
  if [ -w "leases/$1" ]; then append "leases/$1" "$2"; else echo refused; fi
}

log_usage() {
  today=$1
  shift
  own=usage-$today-$(stat -L -c %u /proc/self)
  [ -e "$own" ] || true 2>/dev/null >"$own" || true
  if [ -f "$own" ]; then append "$own" "$@"; fi
  for log in usage-*-*; do
    day=${log#usage-} day=${day%%-*}
    case $day in '' | *[!0-9]*) ;; *) [ "$day" -gt $((today - 9)) ] || rm -f "$log" ;; esac
  done
}

usage() {
  for log in usage-*-*; do
    if [ -f "$log" ] && [ ! -L "$log" ]; then cat "$log" 2>/dev/null && echo; fi
  done
}

"$@"
