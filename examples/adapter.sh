#!/bin/sh
# A whole subprocess adapter (docs/adapters.md). Its agent files each prompt in notes.txt.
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

printf '{"type":"step","number":1,"thought":"I will file that.","code":"append to notes.txt"}\n'
printf '{"type":"permission_request","tool":"note","effect":"edits","what":%s}\n' \
    "$(json "Append to notes.txt: $prompt")"
read -r verdict reason <"$ADAPTER_ANSWERS"

case $verdict in
allow)
    printf '%s %s\n' "$session" "$prompt" >>notes.txt
    printf '{"type":"observation","content":"appended"}\n'
    answer="Filed as note $(grep -cF "$session" notes.txt) of this session."
    ;;
deny) answer="Not filed. $reason" ;;
later) exit ;;
esac

printf '{"type":"final_answer","text":%s}\n' "$(json "$answer")"
printf '{"type":"result","is_error":false,"total_cost_usd":0}\n'
