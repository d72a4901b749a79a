# mini-swe-agent, through mini.py: its own command is for a person at a terminal.
if program=$(command -v mini-swe-agent); then
    python=$(dirname "$(readlink -f "$program")")/python3
    [ -x "$python" ] || python=python3
    set -- "$python" -I -B "$MASSLOOP_LAUNCHERS/mini.py" "" "$@"
elif [ -n "$MASSLOOP_PACKAGES" ]; then
    set -- "$MASSLOOP_RUNTIME" -I -B -S "$MASSLOOP_LAUNCHERS/mini.py" "$MASSLOOP_PACKAGES" "$@"
else
    echo "mini-swe-agent is not installed. Run this here, or in the task's image:" \
        "pipx install mini-swe-agent" >&2
    exit 127
fi
MSWEA_GLOBAL_CONFIG_DIR=$(mktemp -d)
export MSWEA_GLOBAL_CONFIG_DIR MSWEA_SILENT_STARTUP=1
# LiteLLM would download its list of prices.
export LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True
# The proxy waits out an outage, so what it refuses is not worth asking again.
export MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT=1 LITELLM_MODE=PRODUCTION
exec "$@"
