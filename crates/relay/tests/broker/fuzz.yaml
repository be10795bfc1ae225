# Well-formed parameters of each method, for fuzz.rs to mangle.
broker:
  send: { to: [b, kid, "group:g", "tree:children", me/], body: hi, kind: request, require_reply: true, ttl_s: 60, thread: t, client_id: c }
  send 2: { to: me/a, body: { text: hi, mime: text/plain }, kind: reply, reply_to: last, live: true, attachments: [{ type: path, path: /w/f }] }
  send 3: { to: build/tester, body: hi, ttl_s: 1 }
  ask: { to: b, body: q, wait_s: 30, ttl_s: 5 }
  ask_wait: { id: last, wait_s: 5 }
  inbox: { offer: true, wait_s: 10, after: 1, limit: 9 }
  ack: { seqs: [1, 2] }
  message: { id: last }
  receipts: { id: last }
  inject: { wait_s: 5, hold_unread: true, count: false, budget: 900 }
  injected: { seqs: [1], read: [1], nudged: [2], restated: [1], hold: 1, stop: true }
  stop_wait: { wait_s: 50, prompts: 0 }
  prompted: { tldr_every: 2 }
  event: { kind: tool, tool: Bash, summary: ls, agent: sub, source: resume }
  status: { state: blocked, note: busy }
  title: { text: my task }
  title_infer: { from: prompt, text: "Fix the parser. Then test" }
  subagent_title: { id: ab12cd, title: Find the bug }
  rename: { endpoint: b, handle: old, take_over: true }
  adopt: { endpoint: b }
  unlink: { endpoint: kid }
  grant: { name: w, title: Fix, labels: { role: fixer }, scope: parent, groups: [g], peek: local, prompt: Do it, ttl_s: 5 }
  grant 2: { spawn: true, supervised: true, bind_process: "pid:7:x", allow: ["ep:b"], on_behalf_of: build/tester }
  spawn_end: { endpoint: kid }
  group: { action: create, name: h, rules: ["group:self"] }
  group 2: { action: add, name: g, endpoint: b }
  admin: { action: grant, subject: a, tree: b }
  rules_set: { endpoint: kid, in: ["tree:ancestors:2", "label:role=x*", "handle:a*"], out: ["fleet:a", "machine:build", "acct:south"] }
  rules_widen: { endpoint: kid, out: ["ep:b", "harness:test", "kind:agent", "tree:descendants:1"] }
  rules_lift: { endpoint: kid, cap: "inherited:out" }
  why: { from: kid, to: north/laptop/b }
  policy_check: { from: a, to: b }
  peek: { endpoint: kid, turns: 2 }
  peek_set: { endpoint: kid, level: "off" }
  peek_turn: { role: user, text: hello }
  hibernate: { wake: vm, ref: vm-7, eta_s: 20 }
  wake: { via: claude-rewake }
  wake_wait: { wait_s: 50 }
  list: { all: true, kind: agent, presence: online }
  log: { limit: 100, scope: true, after: 1 }
  hello: { protocol: scp/1, claim: { handle: n, harness: x, cwd: /w, parent: a, labels: { a: b }, session: s, process: "pid:9:x", lineage: ["pid:101"], groups: [g], scope: tree, subagent: { id: s1, type: t } } }
  hello 2: { protocol: scp/1, human: true, lineage: ["pid:101:x"], self: ["pid:3"], join: { handle: j, under: a }, resume: r }
bridge:
  mirror: { full: true, sync: { id: s, part: 0, parts: 1 }, endpoints: [{ address: me/a, kind: agent, presence: online, depth: 0, labels: { a: b }, title: t, rules: { in: ["*"] } }] }
  mirror 2: { endpoints: [{ address: me/c, kind: agent, presence: hibernated, wake: "hook:vm", depth: 1, parent: me/a }, { address: me/b, kind: agent, presence: online, depth: 2, parent: me/c }] }
  forward: { from: a, hop_floor: 0, tty: true, params: { to: [build/x, south/desk/x], body: hi, ttl_s: 60, client_id: c } }
  forward 2: { from: a, hop_floor: 1, params: { to: build/x, body: hi, kind: request, require_reply: true, thread: t } }
  subscribe: { after: 0 }
  ack: { seqs: [1] }
  reject: { seq: 1, code: inbox_full }
  machine_wake: { url: "https://provider/wake", secret: sixteen-characters }
  list: { all: true }
console:
  credential_create: { name: desk, power: machine, days: 30 }
  contact_invite: { url: "https://west:8/x", note: hi }
  contact_update: { account: south, limits: { per_minute: 2, per_day: 3 }, allow: [{ machine: "*", sel: "tree:root" }, { machine: laptop, sel: "ep:laptop/a" }] }
  judge_set: { mode: enforce, model: openai/m }
peer:
  deliver: { id: msg_1, client_id: c, from: desk/x, to: laptop/a, harness: h, tty: false, kind: message, body: b, thread: t, require_reply: false, live: false, ttl_s: 60, hop: 0, limits: { per_minute: 5 } }
  bounce: { id: msg_1, to: desk/x }
  invite: { url: "https://south", note: hi }
hub:
  deliver:
    seq: 1
    endpoint: a
    message:
      { id: m, thread: t, kind: message, to: x, hop: 0, body: { text: hi, mime: m }, data_class: public, attachments: [],
        from: { address: north/build/tester, endpoint: e, user: north, auth: account+bridge, claims: {} },
        created_at: "2026-01-01T00:00:00Z", expires_at: "2026-01-08T00:00:00Z" }
