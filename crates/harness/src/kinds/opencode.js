// Puts opencode on skep's relay. `skep hooks install` writes this file, and `uninstall` removes it.

import { execFile } from "node:child_process"

const SERVER = [/* the MCP server's command */]
const HEADLESS = process.argv.includes("run")
// skep itself reads a worker's output. An `opencode run` in that worker's shell inherits the variable.
const WORKER = HEADLESS && process.env.SKEP_SPAWN && process.argv.includes("json")

// A hook that fails has said nothing.
function hook(event, payload, variables) {
  return new Promise((resolve) => {
    const options = { env: { ...process.env, ...variables } }
    const child = execFile(SERVER[0], ["hook", "opencode", event], options, (_, output) => {
      try {
        resolve(JSON.parse(output))
      } catch {
        resolve({})
      }
    })
    child.stdin?.on("error", () => {}).end(JSON.stringify(payload))
  })
}

export const Skep = async ({ client, directory }) => {
  const places = new Map()
  // The session that the person last prompted, with its model and its agent.
  let current

  // What a hook is told of a session. A subagent has one of its own.
  async function place(id) {
    if (!places.has(id)) {
      const parent = (await client.session.get({ path: { id } })).data?.parentID
      const own = parent ? { ...(await place(parent)), agent_id: id } : { session_id: id }
      places.set(id, { cwd: directory, ...own })
    }
    return places.get(id)
  }

  function say(text, noReply) {
    const { id, model, agent } = current
    const request = { path: { id }, body: { model, agent, noReply, parts: [{ type: "text", text }] } }
    return noReply ? client.session.prompt(request) : client.session.promptAsync(request)
  }

  return {
    async config(config) {
      config.mcp = { ...config.mcp, skep: { type: "local", command: SERVER } }
      // Otherwise a denied call ends the run, with no answer.
      if (WORKER) config.experimental = { continue_loop_on_deny: true, ...config.experimental }
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      const session = await place(sessionID)
      if (!session.agent_id) {
        const isNew = current?.id !== sessionID
        current = { id: sessionID, model: message.model, agent: message.agent }
        if (isNew) await hook("start", session)
      }
      const first = parts.find((part) => part.type === "text")
      const { additionalContext: text } = await hook("prompt", { ...session, prompt: first?.text })
      if (text) parts.push({ ...first, id: `${parts.at(-1).id}s`, text, synthetic: true })
    },

    async "tool.execute.after"({ sessionID, tool, args }, result) {
      const call = { ...(await place(sessionID)), tool_name: tool, tool_input: args }
      const { additionalContext: text } = await hook("tool", call)
      if (text && Array.isArray(result.content)) result.content.push({ type: "text", text })
      else if (text) result.output += `\n\n${text}`
    },

    // `opencode run` exits before an idle session can be prompted, so there the end of a text stands
    // for the stop. Tool calls may still follow it, so it waits for no worker.
    async "experimental.text.complete"({ sessionID }, { text }) {
      if (!HEADLESS || sessionID !== current?.id) return
      const stop = { ...(await place(sessionID)), last_assistant_message: text }
      const { reason } = await hook("stop", stop, { SCP_PUSH_WAIT: "0" })
      if (reason) await say(reason, true)
    },

    async event({ event }) {
      const { part } = event.properties ?? {}
      // The output has only the main session's steps, and so none of its subagents' tokens.
      if (WORKER && part?.type === "step-finish" && (await place(part.sessionID)).agent_id) {
        process.stdout.write(`${JSON.stringify({ type: "subagent_step_finish", part })}\n`)
      }
      if (event.type !== "session.idle") return
      const session = await place(event.properties.sessionID)
      if (session.agent_id) return void (await hook("stop", session))
      if (HEADLESS || session.session_id !== current?.id) return
      hook("wait", session).then(({ additionalContext: text }) => text && say(text))
      const { reason } = await hook("stop", session)
      if (reason) await say(reason)
    },
  }
}
