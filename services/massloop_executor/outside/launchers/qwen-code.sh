# qwen-code, with the task on standard input. The prompt is added to its own system prompt.
if command -v qwen >/dev/null; then
    set -- qwen "$@"
elif [ -n "$MASSLOOP_PACKAGES" ]; then
    set -- "$MASSLOOP_RUNTIME" "$MASSLOOP_PACKAGES" "$@"
else
    echo "qwen-code is not installed. Run this here, or in the task's image:" \
        "npm install -g @qwen-code/qwen-code" >&2
    exit 127
fi
# Its system prompt names this folder, and a random one would spoil a prefix cache.
QWEN_HOME="${TMPDIR:-/tmp}/qwen-code"
mkdir -p "$QWEN_HOME"
export QWEN_HOME QWEN_CODE_SYSTEM_SETTINGS_PATH="$QWEN_HOME/system.json"
export QWEN_CODE_NO_RELAUNCH=1 QWEN_CODE_DISABLE_PRECONNECT=1 QWEN_DISABLE_AUTO_TITLE=1
export QWEN_TELEMETRY_ENABLED=false QWEN_SANDBOX=false NO_COLOR=1
# These win over a workspace's. The episode's own time limit stands in for its timeout.
cat >"$QWEN_CODE_SYSTEM_SETTINGS_PATH" <<END
{
  "general": {"enableAutoUpdate": false},
  "privacy": {"usageStatisticsEnabled": false},
  "telemetry": {"enabled": false},
  "memory": {"enableManagedAutoMemory": false},
  "model": {"generationConfig": {"timeout": 86400000, "contextWindowSize": $MASSLOOP_CONTEXT_TOKENS}}
}
END
exec "$@" --yolo --auth-type openai --no-chat-recording --append-system-prompt="$MASSLOOP_PROMPT"
