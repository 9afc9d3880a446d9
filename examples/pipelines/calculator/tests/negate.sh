. ./calculator.sh
[ "$(negate 2)" = -2 ] || { echo "negate 2 should be -2" >&2; exit 1; }
