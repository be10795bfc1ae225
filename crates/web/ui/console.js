// The console of `skep hub serve`.

import { hub, redeem } from "./api.js";
import { show } from "./frame.js";
import { swarm } from "./hub/agents.js";
import { contacts } from "./hub/contacts.js";
import { credentials } from "./hub/credentials.js";
import { holds, judge } from "./hub/judge.js";
import { machines } from "./hub/machines.js";

/** @type {Map<string, View<any, Overview>>} */
const VIEWS = new Map(Object.entries({ machines, swarm, contacts, holds, judge, credentials }));

show({
  name: "skep hub",
  navigation: {
    machines: "Machines",
    swarm: "Swarm",
    contacts: "Contacts",
    holds: "Held",
    judge: "Judge",
    credentials: "Credentials",
  },
  locate: ({ path: [name = "machines"] }) => ({ section: name, view: VIEWS.get(name) }),
  shell: () => /** @type {Promise<Overview>} */ (hub("overview")),
  counts: (shell) => ({ contacts: shell.invitations, holds: shell.holds }),
  waiting: (shell) => shell.invitations + shell.holds,
  entrance: {
    advice: "This prints one, where the hub runs. It works once.",
    command: "skep hub console",
  },
  enter: (code) => redeem("v1/account/enter", code),
  leave: () => hub("sign_out"),
});
