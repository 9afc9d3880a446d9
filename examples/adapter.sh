#!/bin/sh
# A whole subprocess adapter (docs/adapters.md). Its agent repeats the prompt, and logs the turn.
set -eu

while [ $# -gt 0 ]; do
    case $1 in
    --help) echo "usage: $0 --session-id ID [--append-system-prompt-file FILE]... -- PROMPT"; exit ;;
    --session-id) session=$2; shift ;;
    --append-system-prompt-file) shift ;; # An agent with a model would pass this file's text on.
    --) prompt=$2; break ;;
    esac
    shift
done

# Its argument as a JSON string.
json() {
    printf '"'
    printf '%s\n' "$1" | tr '\001-\011\013-\037' '[ *]' | sed -e 's/[\\"]/\\&/g' -e '$!s/$/\\n/' | tr -d '\n'
    printf '"'
}

action=$(json "echo $session >>turns.log")
printf '{"type":"step","number":1,"thought":"I will log this turn.","code":%s}\n' "$action"
printf '{"type":"permission_request","tool":"log","effect":"edits","what":%s}\n' "$action"
read -r verdict reason <"$ADAPTER_ANSWERS"

case $verdict in
allow)
    echo "$session" >>turns.log
    printf '{"type":"observation","content":"logged"}\n'
    answer="Turn $(grep -cF "$session" turns.log): $prompt"
    ;;
deny) answer="Not logged. $reason" ;;
later) exit ;;
esac

printf '{"type":"final_answer","text":%s}\n' "$(json "$answer")"
printf '{"type":"result","is_error":false,"total_cost_usd":0}\n'
