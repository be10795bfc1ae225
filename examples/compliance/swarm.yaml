name: compliance
description: Screens a transaction, and alerts a person if it looks suspicious.

inputs:
  transaction:
    type: object
    required: [id, account, amount, counterparty, country]
    properties:
      id: { type: string }
      account: { type: string }
      amount: { type: number }
      counterparty: { type: string }
      country: { type: string, minLength: 2 }
    default: { id: tx-0, account: acct-1, amount: 120, counterparty: Corner Bakery, country: PT }

triggers:
  transactions:
    topic: transactions
    id: ${{ event.id }}
    # One account's transactions go in order, so each sees the history before it.
    key: ${{ event.account }}
    inputs: { transaction: "${{ event }}" }
    concurrency: 256

redact: [counterparty]

agents:
  kyc:
    description: Checks that the account's holder has been identified.
    worker: [python3, checks.py, kyc]
  pattern:
    description: Compares a transaction with its account's history.
    worker: [python3, checks.py, pattern]
    # Its tasks mostly wait for the disk.
    concurrency: 128
  sanctions:
    description: Looks the counterparty and its country up in the sanctions list.
    worker: [python3, checks.py, sanctions]
  analyst:
    description: Weighs the flags of one transaction against each other.
    worker: [python3, checks.py, analyst]

steps:
  kyc: { agent: kyc, args: "${{ inputs.transaction }}", retry: 2 }
  pattern:
    agent: pattern
    args: ${{ inputs.transaction }}
    reads: ["shared:history/*"]
    writes: ["shared:history/*"]
    retry: 2
  sanctions: { agent: sanctions, args: "${{ inputs.transaction }}", retry: 2 }
  analysis:
    when: ${{ (steps.kyc + steps.pattern + steps.sanctions) | length > 0 }}
    agent: analyst
    args: { flags: "${{ steps.kyc + steps.pattern + steps.sanctions }}" }
    save: shared:why/${{ inputs.transaction.id }}
    retry: 2
  alert:
    when: ${{ steps.analysis.suspicious | default(false) }}
    ask: >-
      Let ${{ inputs.transaction.id }} (${{ inputs.transaction.amount }} from
      ${{ inputs.transaction.account }}) through? ${{ steps.analysis.reasons | join('; ') }}.

result:
  id: ${{ inputs.transaction.id }}
  risk: ${{ steps.analysis.risk | default(0) }}
  decision: ${{ 'cleared' if steps.alert.approved | default(true) else 'blocked' }}
