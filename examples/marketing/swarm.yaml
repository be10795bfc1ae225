name: marketing
description: Studies the market, and drafts a campaign for each region until a person approves it.

inputs:
  product: { type: string, default: Trail Bottle }
  regions: { type: array, items: { type: string }, default: [Iberia, Nordics] }

triggers:
  weekly: { cron: "0 8 * * MON", timezone: Europe/Lisbon }

agents:
  source:
    description: Reads trends, competitors or reviews. Only one call a day is allowed for trends.
    worker: [python3, source.py]
  writer:
    description: Writes the text of one advertisement, and heeds `feedback`.
    worker: [python3, writer.py]
  editor:
    description: Has a draft written and revised until a person approves it.
    worker: [python3, editor.py]
    tools: [writer]

steps:
  trends:
    agent: source
    args: { name: trends }
    reads: ["shared:quota/*"]
    writes: ["shared:quota/*"]
    fallback: [{ cached: true }]
  competitors: { agent: source, args: { name: competitors } }
  reviews: { agent: source, args: { name: reviews } }
  drafts:
    for_each: ${{ inputs.regions }}
    agent: editor
    args:
      product: ${{ inputs.product }}
      region: ${{ item }}
      trend: ${{ steps.trends.rows[item] | default('everyday use') }}
      rival_price: ${{ steps.competitors.rows[item] | default(none) }}
      praise: ${{ steps.reviews.rows[item] | default('well made') }}

result:
  trends_from: ${{ steps.trends.fetched }}
  campaign: ${{ steps.drafts }}
