# Two of these are wrong.

add() {
  echo $(($1 - $2))
}

negate() {
  echo $((0 - $1))
}

double() {
  echo $(($1 * 3))
}
