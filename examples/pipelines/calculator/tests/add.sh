. ./calculator.sh
[ "$(add 2 3)" = 5 ] || { echo "add 2 3 should be 5" >&2; exit 1; }
