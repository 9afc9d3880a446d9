. ./calculator.sh
[ "$(double 4)" = 8 ] || { echo "double 4 should be 8" >&2; exit 1; }
